/* The text of a call's error, and the server that it names. */
#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"
#include "client/client_conn.h"

void call_note_peer(shunt_call *call, const struct connection *connection)
{
    memcpy(call->peer, connection->params.peer, sizeof call->peer);
    call->peer_ticket = shunt_call_ticket(call);
}

/* The server of the call that `ticket` names; NULL if it reached none, or only the worker knows. */
static const char *peer_of(const shunt_call *call, uint64_t ticket)
{
    if (call_is_running(call) && !scheduler_runs_here(call->scheduler))
        return NULL;
    if (call->slot)
        return call->slot->conn->base.params.peer;
    return call->peer_ticket == ticket ? call->peer : NULL;
}

/* A long text gives way, between two characters. */
static void add_peer(char text[static ERROR_TEXT_MAX], const shunt_call *call, const char *peer)
{
    const char *name = peer ? peer : call->queue->address;
    char suffix[PEER_TEXT_MAX + 16];
    size_t size = strlen(text);

    if (strstr(text, name))
        return;
    snprintf(suffix, sizeof suffix, " (%s %s)", peer ? "server" : "channel to", name);
    size = min_size(size, ERROR_TEXT_MAX - 1 - strlen(suffix));
    while (size > 0 && (text[size] & 0xc0) == 0x80)
        size--;
    memcpy(text + size, suffix, strlen(suffix) + 1);
}

/* For a new error, which is not the peer's last one. */
static char *error_buffer(shunt_call *call)
{
    call->status_message_size = 0;
    if (!call->error)
        call->error = malloc(ERROR_TEXT_MAX);
    return call->error;
}

void call_set_error(shunt_call *call, const char *format, ...)
{
    va_list args;

    if (call->slot)
        call_note_peer(call, &call->slot->conn->base);
    if (!error_buffer(call))
        return;
    va_start(args, format);
    vsnprintf(call->error, ERROR_TEXT_MAX, format, args);
    va_end(args);
    call->is_programs_error = false;
    add_peer(call->error, call, peer_of(call, shunt_call_ticket(call)));
}

static void keep_status_message(shunt_call *call, const void *text, size_t size)
{
    char *copy = realloc(call->status_message, size + 1);

    if (!copy)
        return;
    memcpy(copy, text, size);
    copy[size] = '\0';
    call->status_message = copy;
    call->status_message_size = size;
}

void call_set_handlers_error(shunt_call *call, const void *text, size_t size)
{
    if (error_buffer(call))
        text_escape(call->error, ERROR_TEXT_MAX, text, size);
    call->is_programs_error = true;
    keep_status_message(call, text, text_fit(text, size, STATUS_MESSAGE_MAX));
}

void call_set_programs_error(shunt_call *call, const char *text)
{
    if (error_buffer(call))
        snprintf(call->error, ERROR_TEXT_MAX, "%s", text);
    call->is_programs_error = true;
}

shunt_status call_name_peer(const shunt_call *call, shunt_status status)
{
    char text[ERROR_TEXT_MAX];

    snprintf(text, sizeof text, "%s", shunt_last_error());
    if (!strstr(text, " (server ")) /* the worker may have named it, just before the call's end */
        add_peer(text, call, peer_of(call, call_latest_ticket(call)));
    return shunt_error(status, "%s", text);
}

shunt_status call_report(const shunt_call *call, shunt_status status)
{
    char text[ERROR_TEXT_MAX];

    snprintf(text, sizeof text, "%s", call->error ? call->error : "out of memory");
    if (call->is_programs_error)
        add_peer(text, call, peer_of(call, call_latest_ticket(call)));
    return shunt_error(status, "%s", text);
}

/* As it is in an interceptor's `after`, too. */
static bool has_result(const shunt_call *call)
{
    return !call_is_running(call) ||
           (call_state(call) == CALL_ENDING &&
            (scheduler_runs_here(call->scheduler) || !(call->ticket & 1)));
}

const char *shunt_call_error(const shunt_call *call)
{
    if (!has_result(call))
        return shunt_last_error();
    return call->status == SHUNT_OK ? "" : call->error ? call->error : "out of memory";
}

shunt_str shunt_call_status_message(const shunt_call *call)
{
    if (!has_result(call) || call->status == SHUNT_OK || call->status_message_size == 0)
        return (shunt_str){"", 0};
    return (shunt_str){call->status_message, call->status_message_size};
}

const char *shunt_call_error_peer(const shunt_call *call)
{
    bool has_failed = has_result(call) && call->status != SHUNT_OK;

    return has_failed && call->peer_ticket == call_latest_ticket(call) ? call->peer : "";
}
