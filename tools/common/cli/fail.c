#include "common/cli/fail.h"

#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool wants_json;
static json_object *outer_document;
static _Atomic int settled_exit_status = -1;

void fail_with_json_too(void)
{
    wants_json = true;
}

void fail_within(json_object *document)
{
    outer_document = document;
}

void settle_exit_status(int exit_status)
{
    settled_exit_status = exit_status;
}

static json_object *with_error(json_object *document, shunt_status status, const char *why,
                               const char *server)
{
    json_object *error = must(json_object_new_object());

    json_set_count(error, "code", status);
    json_set_text(error, "status", shunt_status_name(status));
    json_set_text(error, "message", why);
    if (*server)
        json_set_text(error, "server", server);
    json_set(document, "error", error);
    return document;
}

static void print_json_error(shunt_status status, const char *why, const char *server)
{
    static _Thread_local bool has_begun; /* running out of memory here leads back here */

    if (!wants_json || has_begun)
        return;
    has_begun = true;

    json_object *document = outer_document ? outer_document : must(json_object_new_object());
    with_error(document, status, why, server);
    flockfile(stdout); /* another thread may be printing a reply */
    json_print(document);
    funlockfile(stdout);
}

void fail_with_status(int exit_status, shunt_status status, const char *why)
{
    settle_exit_status(exit_status);
    print_json_error(status, why, "");
    errx(exit_status, "%s: %s", shunt_status_name(status), why);
}

void fail_with_call(const shunt_call *call, shunt_status status)
{
    const char *why = shunt_call_error(call), *server = shunt_call_error_peer(call);
    int exit_status = EXIT_STATUS_BASE + (int)status;

    settle_exit_status(exit_status);
    print_json_error(status, why, server);
    if (strstr(why, server))
        errx(exit_status, "%s: %s", shunt_status_name(status), why);
    errx(exit_status, "%s: %s (server %s)", shunt_status_name(status), why, server);
}

static bool has_room(int fd)
{
    struct pollfd output = {.fd = fd, .events = POLLOUT};

    return poll(&output, 1, 0) == 1 && output.revents == POLLOUT;
}

void fail_at_once(int exit_status, shunt_status status, const char *why)
{
    if (settled_exit_status >= 0)
        quick_exit(settled_exit_status);
    if (wants_json && ftrylockfile(stdout) == 0 && has_room(STDOUT_FILENO))
        dprintf(STDOUT_FILENO, "%s\n",
                json_line(with_error(must(json_object_new_object()), status, why, "")));
    if (has_room(STDERR_FILENO))
        dprintf(STDERR_FILENO, "%s: %s: %s\n", program_invocation_short_name,
                shunt_status_name(status), why);
    quick_exit(exit_status);
}

void fail(int exit_status, const char *format, ...)
{
    char why[8192];
    va_list args;

    va_start(args, format);
    vsnprintf(why, sizeof why, format, args);
    va_end(args);
    settle_exit_status(exit_status);
    print_json_error(exit_status == EXIT_USAGE ? SHUNT_INVALID_ARGUMENT : SHUNT_UNKNOWN, why, "");
    errx(exit_status, "%s", why);
}

void fail_with_errno(int exit_status, const char *what, const char *path)
{
    fail(exit_status, "%s %s: %s", what, path, strerror(errno));
}
