/* Typed stubs over <shunt/stub.h>, and the method descriptors that they name. */
#include "emit/emit.h"

#define ON_REPLY "void (*on_reply)(shunt_call *, shunt_status, const $R *, void *)"
#define ON_MESSAGE "void (*on_message)(shunt_call *, const $R *, void *)"
#define ON_DONE "void (*on_done)(shunt_call *, shunt_status, void *)"

static void emit_stub(struct text *out, const struct method *method, const char *comment,
                      const char *signature, const char *call)
{
    emit_wrapped(out, &method->decl,
                 "\n/** %s */\nstatic inline shunt_status %s\n{\n    return %s;\n}\n", comment,
                 signature, call);
}

/* A stub that gives a message back through its parameter `reply` or `request`. */
static void emit_getter(struct text *out, const struct method *method, const char *comment,
                        const char *signature, const char *call)
{
    bool is_reply = ends_with(signature, "reply)");

    emit_wrapped(out, &method->decl,
                 "\n/** %s */\nstatic inline shunt_status %s\n{\n"
                 "    const void *result = NULL;\n"
                 "    shunt_status status = %s;\n"
                 "    *%s = (const %s *)result;\n"
                 "    return status;\n}\n",
                 comment, signature, call, is_reply ? "reply" : "request", is_reply ? "$R" : "$Q");
}

static void emit_openers(struct text *out, const struct method *method)
{
    const char *parameter = method->request.streams ? "" : ", const $Q *request";
    const char *argument = method->request.streams ? "NULL" : "request";

    if (method->request.streams || method->reply.streams)
        emit_stub(out, method, "Client: opens the call, for use without callbacks.",
                  format("@open(shunt_call *call%s)", parameter),
                  format("shunt_stub_start(call, &@method, %s, NULL, NULL, NULL)", argument));
    else
        emit_getter(
            out, method,
            "Client: calls and waits. The reply is valid until the call is reused or freed.",
            "@(shunt_call *call, const $Q *request, const $R **reply)",
            "shunt_stub_call(call, &@method, request, &result)");
    if (method->reply.streams)
        emit_stub(
            out, method, "Client: starts the call. After SHUNT_OK `on_done` runs exactly once.",
            format("@start(shunt_call *call%s, " ON_MESSAGE ", " ON_DONE ", void *arg)", parameter),
            format("shunt_stub_start(call, &@method, %s, (shunt_fn)on_message, "
                   "(shunt_fn)on_done, arg)",
                   argument));
    else
        emit_stub(out, method,
                  "Client: starts the call. After SHUNT_OK `on_reply` runs exactly once.",
                  format("@start(shunt_call *call%s, " ON_REPLY ", void *arg)", parameter),
                  format("shunt_stub_start(call, &@method, %s, NULL, (shunt_fn)on_reply, arg)",
                         argument));
}

static void emit_client(struct text *out, const struct method *method)
{
    emit_openers(out, method);
    if (method->request.streams) {
        emit_stub(out, method, "Client: sends a message, or gives SHUNT_WOULD_BLOCK.",
                  "@send(shunt_call *call, const $Q *request)",
                  "shunt_stub_send(call, &@method, request, false)");
        emit_stub(out, method, "Client: sends a message, waiting while the server is behind.",
                  "@send_wait(shunt_call *call, const $Q *request)",
                  "shunt_stub_send(call, &@method, request, true)");
    }
    if (method->reply.streams)
        emit_getter(out, method,
                    "Client: waits for a message, valid until the next, or SHUNT_END_OF_STREAM.",
                    "@recv(shunt_call *call, const $R **reply)",
                    "shunt_stub_recv(call, &@method, &result)");
    else
        emit_getter(
            out, method,
            method->request.streams
                ? "Client: ends the stream and waits for the reply."
                : "Client: waits for the reply of a call that was started with no callback.",
            "@finish(shunt_call *call, const $R **reply)",
            "shunt_stub_finish(call, &@method, &result)");
}

static void emit_server(struct text *out, const struct method *method)
{
    if (method->request.streams) {
        emit_wrapped(out, &method->decl,
                     "\n/** Server: passes each message to `on_message`, and last of all NULL. */\n"
                     "static inline void @on_message(shunt_request *rq, "
                     "void (*on_message)(shunt_request *, const $Q *, void *), void *arg)\n"
                     "{\n    shunt_stub_on_message(rq, (shunt_fn)on_message, arg);\n}\n");
        emit_getter(out, method,
                    "Server, not on the worker's thread: waits for a message, or "
                    "SHUNT_END_OF_STREAM.",
                    "@read(shunt_request *rq, const $Q **request)",
                    "shunt_stub_read(rq, &@method, &result)");
    }
    if (!method->reply.streams) {
        emit_stub(out, method, "Server: ends the request with its reply, now or later. Any thread.",
                  "@reply(shunt_request *rq, const $R *reply)",
                  "shunt_stub_reply(rq, &@method, reply)");
        return;
    }
    emit_stub(
        out, method,
        "Server: sends a message, or gives SHUNT_WOULD_BLOCK. shunt_request_finish() ends it.",
        "@write(shunt_request *rq, const $R *reply)",
        "shunt_stub_write(rq, &@method, reply, false)");
    emit_stub(out, method, "Server, not on the worker's thread: sends, waiting for room.",
              "@write_wait(shunt_request *rq, const $R *reply)",
              "shunt_stub_write(rq, &@method, reply, true)");
}

static void emit_handlers(struct text *out, const struct service *service)
{
    text_add(out, "\n");
    emit_comment(out, &service->decl, "");
    emit(out, &service->decl, "typedef struct @handlers {\n");
    list_for_each (method, service->methods) {
        emit_comment(out, &method->decl, "    ");
        emit_wrapped(out, &method->decl, "    void (*%s)(shunt_request *rq, %svoid *state);\n",
                     method->decl.c_member, method->request.streams ? "" : "const $Q *request, ");
    }
    if (!service->methods.count)
        text_add(out, "    char none;\n");
    emit_wrapped(out, &service->decl,
                 "} @handlers;\n"
                 "\n/** Serves %s. The table is copied; a NULL handler answers UNIMPLEMENTED. */\n"
                 "shunt_status @register(shunt_server *server, const @handlers *handlers, "
                 "void *state);\n"
                 "\nextern const shunt_file *const @file;\n",
                 service->decl.full_name);
}

void emit_service_header(struct text *out, const struct service *service)
{
    emit_handlers(out, service);
    list_for_each (method, service->methods) {
        emit(out, &method->decl, "\n/* rpc %s(%s%s) returns (%s%s) */\n", method->decl.name,
             method->request.streams ? "stream " : "", method->request.type_name.text,
             method->reply.streams ? "stream " : "", method->reply.type_name.text);
        emit(out, &method->decl, "\nextern const shunt_method @method;\n");
        emit_client(out, method);
        emit_server(out, method);
    }
}

/* The runtime holds callbacks untyped. These call each through the type that it really has. */
static void emit_trampolines(struct text *out, const struct method *method)
{
    emit_wrapped(out, &method->decl,
                 "\nstatic void @run_handler(shunt_fn fn, shunt_request *rq, const void *request, "
                 "void *state)\n{\n%s\n}\n",
                 method->request.streams
                     ? "    (void)request;\n    ((void (*)(shunt_request *, void *))fn)(rq, state);"
                     : "    ((void (*)(shunt_request *, const $Q *, void *))fn)(rq, "
                       "(const $Q *)request, state);");
    emit_wrapped(out, &method->decl,
                 "\nstatic void @run_done(shunt_fn fn, shunt_call *call, shunt_status status, "
                 "const void *reply, void *arg)\n{\n%s\n}\n",
                 method->reply.streams
                     ? "    (void)reply;\n"
                       "    ((void (*)(shunt_call *, shunt_status, void *))fn)(call, status, arg);"
                     : "    ((void (*)(shunt_call *, shunt_status, const $R *, void *))fn)(call, "
                       "status, (const $R *)reply, arg);");
    if (method->reply.streams)
        emit_wrapped(out, &method->decl,
                     "\nstatic void @run_reply(shunt_fn fn, shunt_call *call, const void *reply, "
                     "void *arg)\n{\n    ((void (*)(shunt_call *, const $R *, void *))fn)(call, "
                     "(const $R *)reply, arg);\n}\n");
    if (method->request.streams)
        emit_wrapped(out, &method->decl,
                     "\nstatic void @run_request(shunt_fn fn, shunt_request *rq, "
                     "const void *request, void *arg)\n"
                     "{\n    ((void (*)(shunt_request *, const $Q *, void *))fn)(rq, "
                     "(const $Q *)request, arg);\n}\n");
}

static void emit_method(struct text *out, const struct method *method)
{
    const struct decl *decl = &method->decl;
    bool is_idempotent = decl_option_is(decl, "idempotency_level", "IDEMPOTENT") ||
                         decl_option_is(decl, "idempotency_level", "NO_SIDE_EFFECTS");
    const char *flags =
        format("%s%s%s", method->request.streams ? " | SHUNT_METHOD_CLIENT_STREAMS" : "",
               method->reply.streams ? " | SHUNT_METHOD_SERVER_STREAMS" : "",
               is_idempotent ? " | SHUNT_METHOD_IDEMPOTENT" : "");

    emit_trampolines(out, method);
    emit_wrapped(out, decl,
                 "\nconst shunt_method @method = {\n"
                 "    sizeof(shunt_method), %s, \"%s/%s\", &%s, &%s,\n"
                 "    @run_handler, @run_done, %s, %s,\n};\n",
                 *flags ? flags + strlen(" | ") : "0", decl->parent->full_name, decl->name,
                 names_helper(&method->request.message->decl, "type"),
                 names_helper(&method->reply.message->decl, "type"),
                 method->reply.streams ? "@run_reply" : "NULL",
                 method->request.streams ? "@run_request" : "NULL");
}

void emit_service_source(struct text *out, const struct service *service)
{
    list_for_each (method, service->methods)
        emit_method(out, method);
    emit_wrapped(out, &service->decl,
                 "\nconst shunt_file *const @file = &%s;\n"
                 "\nshunt_status @register(shunt_server *server, const @handlers *handlers, "
                 "void *state)\n{\n",
                 service->decl.file->decl.c_name);
    if (!service->methods.count) {
        text_add(out, "    (void)handlers;\n"
                      "    return shunt_stub_register(server, NULL, NULL, 0, state);\n}\n");
        return;
    }
    text_add(out, "    static const shunt_method *const methods[] = {\n");
    list_for_each (method, service->methods)
        emit(out, &method->decl, "        &@method,\n");
    text_add(out, "    };\n    const shunt_fn fns[] = {\n");
    list_for_each (method, service->methods)
        text_printf(out, "        (shunt_fn)handlers->%s,\n", method->decl.c_member);
    text_printf(out,
                "    };\n\n    return shunt_stub_register(server, methods, fns, %zu, state);\n}\n",
                service->methods.count);
}
