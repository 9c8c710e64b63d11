#include "fail.h"

#include <err.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static bool wants_json;
static json_object *outer_document;

void fail_with_json_too(void)
{
    wants_json = true;
}

void fail_within(json_object *document)
{
    outer_document = document;
}

static void print_json_error(shunt_status status, const char *why)
{
    static _Thread_local bool has_begun; /* running out of memory here leads back here */

    if (!wants_json || has_begun)
        return;
    has_begun = true;

    json_object *document = outer_document ? outer_document : must(json_object_new_object());
    json_object *error = must(json_object_new_object());

    json_set_count(error, "code", status);
    json_set_text(error, "status", shunt_status_name(status));
    json_set_text(error, "message", why);
    json_set(document, "error", error);
    flockfile(stdout); /* another thread may be printing a reply */
    json_print(document);
    funlockfile(stdout);
}

void fail_with_status(int exit_status, shunt_status status, const char *why)
{
    print_json_error(status, why);
    errx(exit_status, "%s: %s", shunt_status_name(status), why);
}

void fail(int exit_status, const char *format, ...)
{
    char why[8192];
    va_list args;

    va_start(args, format);
    vsnprintf(why, sizeof why, format, args);
    va_end(args);
    print_json_error(exit_status == EXIT_USAGE ? SHUNT_INVALID_ARGUMENT : SHUNT_UNKNOWN, why);
    errx(exit_status, "%s", why);
}

void fail_with_errno(int exit_status, const char *what, const char *path)
{
    fail(exit_status, "%s %s: %s", what, path, strerror(errno));
}
