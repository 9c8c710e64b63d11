/* A server that builds and runs as it is, with a handler to fill in for each method. */
#include "emit/emit.h"

static const char prologue[] = "#include <signal.h>\n"
                               "#include <stdio.h>\n"
                               "\n"
                               "static shunt_server *server;\n";

static const char main_head[] =
    "\nstatic void stop_server(int number)\n"
    "{\n"
    "    (void)number;\n"
    "    shunt_server_stop(server);\n"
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
    if (method->request.streams)
        emit(out, decl, "    /* Take the client's messages with @on_message(). */\n");
    emit(out, decl,
         method->reply.streams
             ? "    /* Send with @write(), then call shunt_request_finish(rq). */\n"
             : "    /* Answer with @reply(rq, &($R){ ... }). */\n");
    emit_wrapped(out, decl,
                 "    shunt_request_fail(rq, SHUNT_UNIMPLEMENTED, \"%%s has no handler yet\", "
                 "@method.name);\n}\n");
}

static void emit_registration(struct text *out, const struct service *service)
{
    if (!service->methods.count)
        return;
    emit(out, &service->decl, "    if (status == SHUNT_OK) {\n        @handlers handlers = {\n");
    list_for_each (method, service->methods)
        emit(out, &method->decl, "            .%s = @serve,\n", method->decl.c_member);
    emit(out, &service->decl,
         "        };\n\n        status = @register(server, &handlers, NULL);\n    }\n");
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
