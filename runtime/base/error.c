#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/compiler.h"
#include "base/text.h"

static _Thread_local char last_error[ERROR_TEXT_MAX];

const char *shunt_status_name(shunt_status status)
{
    static const char *const names[] = {
        [SHUNT_OK] = "OK",
        [SHUNT_CANCELLED] = "CANCELLED",
        [SHUNT_UNKNOWN] = "UNKNOWN",
        [SHUNT_INVALID_ARGUMENT] = "INVALID_ARGUMENT",
        [SHUNT_DEADLINE_EXCEEDED] = "DEADLINE_EXCEEDED",
        [SHUNT_NOT_FOUND] = "NOT_FOUND",
        [SHUNT_ALREADY_EXISTS] = "ALREADY_EXISTS",
        [SHUNT_PERMISSION_DENIED] = "PERMISSION_DENIED",
        [SHUNT_RESOURCE_EXHAUSTED] = "RESOURCE_EXHAUSTED",
        [SHUNT_FAILED_PRECONDITION] = "FAILED_PRECONDITION",
        [SHUNT_ABORTED] = "ABORTED",
        [SHUNT_OUT_OF_RANGE] = "OUT_OF_RANGE",
        [SHUNT_UNIMPLEMENTED] = "UNIMPLEMENTED",
        [SHUNT_INTERNAL] = "INTERNAL",
        [SHUNT_UNAVAILABLE] = "UNAVAILABLE",
        [SHUNT_DATA_LOSS] = "DATA_LOSS",
        [SHUNT_UNAUTHENTICATED] = "UNAUTHENTICATED",
        [SHUNT_WOULD_BLOCK] = "WOULD_BLOCK",
        [SHUNT_END_OF_STREAM] = "END_OF_STREAM",
    };
    return (size_t)status < COUNT_OF(names) && names[status] ? names[status] : "(not a status)";
}

const char *shunt_last_error(void)
{
    return last_error;
}

shunt_status shunt_error(shunt_status status, const char *format, ...)
{
    char text[ERROR_TEXT_MAX + 1]; /* an argument may point into last_error */
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    text[text_fit(text, strlen(text), ERROR_TEXT_MAX - 1)] = '\0';
    memcpy(last_error, text, strlen(text) + 1);
    return status;
}

shunt_status error_no_memory(void)
{
    return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "out of memory");
}

const char *errno_text(int number)
{
    static _Thread_local char buffer[64];

    if (number == EMFILE)
        return "Too many open files (raise the limit with ulimit -n)";
    return strerror_r(number, buffer, sizeof buffer);
}

static shunt_status errno_status(int number)
{
    switch (number) {
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOBUFS:
    case ENOSPC:
        return SHUNT_RESOURCE_EXHAUSTED;
    case EACCES:
    case EPERM:
        return SHUNT_PERMISSION_DENIED;
    case EADDRINUSE:
        return SHUNT_ALREADY_EXISTS;
    default:
        return SHUNT_UNAVAILABLE;
    }
}

shunt_status error_system(int number, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    return shunt_error(errno_status(number), "%s%s%s", text, *text ? ": " : "", errno_text(number));
}
