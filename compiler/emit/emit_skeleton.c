/*
 * A server that builds and runs as it is, with a handler to fill in for each method. It and the
 * code in its comments are both C and C++. A name that it declares must be listed in reserved.c.
 */
#include "emit/emit.h"

static const char prologue[] = "#include <signal.h>\n"
                               "#include <stdio.h>\n"
                               "#include <string.h>\n"
                               "\n"
                               "static shunt_server *server;\n";

static const char main_head[] =
    "\n/* Clients are told to go elsewhere, and calls in flight get this long to finish. */\n"
    "static void stop_server(int number)\n"
    "{\n"
    "    (void)number;\n"
    "    shunt_server_drain(server, 10 * SHUNT_SECOND);\n"
    "}\n"
    "\nint main(int argc, char **argv)\n"
    "{\n"
    "    const char *address = argc > 1 ? argv[1] : \"127.0.0.1:7100\";\n"
    "    shunt_status status = shunt_server_new(NULL, &server);\n\n";

static const char main_tail[] =
    "    if (status == SHUNT_OK)\n"
    "        status = shunt_server_listen(server, address);\n"
    "    if (status == SHUNT_OK) {\n"
    "        signal(SIGINT, stop_server);\n"
    "        signal(SIGTERM, stop_server);\n"
    "        printf(\"listening on %s\\n\", shunt_server_address(server, 0));\n"
    "        fflush(stdout);\n"
    "        status = shunt_server_run(server);\n"
    "        signal(SIGINT, SIG_IGN);\n"
    "        signal(SIGTERM, SIG_IGN);\n"
    "    }\n"
    "    if (status != SHUNT_OK)\n"
    "        fprintf(stderr, \"%s: %s\\n\", argv[0], shunt_last_error());\n"
    "    shunt_server_free(server);\n"
    "    return status != SHUNT_OK;\n"
    "}\n";

static const char unary_hint[] = "    // @reply(rq, &reply);\n";

static const char server_stream_hint[] = "    // shunt_status status = @write_wait(rq, &reply);\n"
                                         "    // if (status == SHUNT_OK)\n"
                                         "    //     shunt_request_finish(rq);\n";

static const char client_stream_hint[] =
    "    // const $Q *request;\n"
    "    // shunt_status status;\n"
    "    // while ((status = @read(rq, &request)) == SHUNT_OK)\n"
    "    //     continue; /* use the request here */\n"
    "    // if (status == SHUNT_END_OF_STREAM)\n"
    "    //     @reply(rq, &reply);\n";

static const char two_way_hint[] =
    "    // const $Q *request;\n"
    "    // shunt_status status;\n"
    "    // while ((status = @read(rq, &request)) == SHUNT_OK)\n"
    "    //     if ((status = @write_wait(rq, &reply)) != SHUNT_OK)\n"
    "    //         break;\n"
    "    // if (status == SHUNT_END_OF_STREAM)\n"
    "    //     shunt_request_finish(rq);\n";

static bool has_stream(const struct method *method)
{
    return method->request.streams || method->reply.streams;
}

static void emit_hint(struct text *out, const struct method *method)
{
    static const char *const hints[2][2] = {{unary_hint, server_stream_hint},
                                            {client_stream_hint, two_way_hint}};

    emit(out, &method->decl,
         "    /* In place of the failure below: */\n"
         "    // $R reply;\n"
         "    // memset(&reply, 0, sizeof reply);\n");
    emit(out, &method->decl, "%s", hints[method->request.streams][method->reply.streams]);
    if (has_stream(method))
        text_add(out, "    // else\n"
                      "    //     shunt_request_fail(rq, status, \"%s\", shunt_last_error());\n");
}

static void emit_handler(struct text *out, const struct method *method)
{
    const struct decl *decl = &method->decl;

    text_add(out, "\n");
    emit_comment(out, decl, "");
    emit_wrapped(out, decl,
                 "static void @serve(shunt_request *rq, %svoid *state)\n{\n%s"
                 "    (void)state;\n",
                 method->request.streams ? "" : "const $Q *request, ",
                 method->request.streams ? "" : "    (void)request;\n");
    emit_hint(out, method);
    emit_wrapped(out, decl,
                 "    shunt_request_fail(rq, SHUNT_UNIMPLEMENTED, \"%%s has no handler yet\", "
                 "@method.name);\n}\n");
}

static void emit_threads(struct text *out, const struct service *service)
{
    const char *names = "";

    list_for_each (method, service->methods)
        if (has_stream(method))
            names = format("%s\n            \"%s/%s,\"", names, service->decl.full_name,
                           method->decl.name);
    if (*names)
        text_printf(out,
                    "    /* These block, and each call takes a thread. Add others that block. */\n"
                    "    if (status == SHUNT_OK)\n"
                    "        status = shunt_server_set_threads(\n            server,%s,\n"
                    "            16);\n",
                    names);
    else
        text_printf(out,
                    "    /* If the handlers block, give them threads: */\n"
                    "    // if (status == SHUNT_OK)\n"
                    "    //     status = shunt_server_set_threads(server, \"%s\", 16);\n",
                    service->decl.full_name);
}

static void emit_registration(struct text *out, const struct service *service)
{
    if (!service->methods.count)
        return;
    emit(out, &service->decl,
         "    if (status == SHUNT_OK) {\n        @handlers handlers;\n\n"
         "        memset(&handlers, 0, sizeof handlers);\n");
    list_for_each (method, service->methods)
        emit(out, &method->decl, "        handlers.%s = @serve;\n", method->decl.c_member);
    emit(out, &service->decl, "        status = @register(server, &handlers, NULL);\n    }\n");
    emit_threads(out, service);
}

void emit_skeleton(struct text *out, const struct file *file)
{
    const char *header = path_base(output_name(file, ".shunt.h"));

    emit_as_comment(out, format("A server for %s. It is yours to edit: shuntc never overwrites it.",
                                file->decl.name));
    text_printf(out, "#include \"%s\"\n\n%s", header, prologue);
    decl_for_each (decl, DECL_METHOD, file->decls)
        emit_handler(out, AS(method, decl));
    text_add(out, main_head);
    decl_for_each (decl, DECL_SERVICE, file->decls)
        emit_registration(out, AS(service, decl));
    text_add(out, main_tail);
}
