#include "client/call_headers.h"

#include "client/call_queue.h"

/* ---- Telling the program ---- */

static void end_waits(shunt_call *call, shunt_status status)
{
    for (struct headers_wait *wait; (wait = call->headers_waits);) {
        call->headers_waits = wait->next;
        wait->is_over = true;
        wait->status = status;
        if (status != SHUNT_OK) {
            call_report(call, status);
            memcpy(wait->error, shunt_last_error(), strlen(shunt_last_error()) + 1);
        }
        waiter_notify(call->scheduler, &wait->waiter);
    }
}

void call_tell_headers(shunt_call *call, shunt_status status)
{
    call->headers_status = status;
    atomic_store_explicit(&call->headers_ticket, call->ticket | 1, memory_order_release);
    if (likely(!(call->cleanup & CLEANUP_HEADERS)))
        return;
    end_waits(call, status);
    if (call->on_headers)
        call->on_headers(call, status, call->on_headers_arg);
}

/* The call lingers meanwhile, so that the callback can end it in all the usual ways. */
bool call_tell_headers_at_end(shunt_call *call, shunt_status status)
{
    bool has_started = call->ticket & 1, has_ended = false;

    if (call->ended_in_on_headers)
        *call->ended_in_on_headers = true;
    call->ended_in_on_headers = NULL;
    if (!has_started || call_knows_headers(call))
        return true;
    if (call->stream) {
        stream_detach(call->stream);
        stream_end_output(call->stream, status);
    }
    call->status = status;
    call_set_state(call, CALL_ENDING);
    list_append(&call->queue->lingering, &call->link);
    call->ended_in_on_headers = &has_ended;
    call_tell_headers(call, call_headers_status_at_end(call, status));
    if (has_ended)
        return false; /* NOLINT(clang-analyzer-core.StackAddressEscape): cleared above */
    call->ended_in_on_headers = NULL;
    list_remove(&call->link);
    return true;
}

void shunt_call_on_headers(shunt_call *call,
                           void (*fn)(shunt_call *call, shunt_status status, void *arg), void *arg)
{
    call->on_headers = fn;
    call->on_headers_arg = arg;
    if (fn)
        call->cleanup |= CLEANUP_HEADERS;
}

/* ---- HEADERS frames ---- */

static shunt_status refuse_malformed(void)
{
    return shunt_error(SHUNT_DATA_LOSS, "its headers are malformed");
}

static shunt_status begin_parts(shunt_call *call, size_t size)
{
    struct headers_parts *parts = &call->headers_parts;

    if (size < sizeof(uint32_t) || size > sizeof(uint32_t) + METADATA_MAX)
        return refuse_malformed();
    if (size > parts->capacity) {
        uint8_t *bytes = realloc(parts->bytes, size);

        if (!bytes)
            return error_no_memory();
        parts->bytes = bytes;
        parts->capacity = size;
    }
    parts->ticket = shunt_call_ticket(call);
    parts->size = size;
    parts->filled = 0;
    return SHUNT_OK;
}

/* A whole body is copied too, because the peer can rewrite the lane. */
static shunt_status add_part(shunt_call *call, const struct inbound *frame)
{
    struct headers_parts *parts = &call->headers_parts;
    size_t left = frame->size + frame->header.arg;
    shunt_status status = frame->header.code == HEADERS_FIRST ? begin_parts(call, left) : SHUNT_OK;

    if (status != SHUNT_OK)
        return status;
    if (parts->ticket != shunt_call_ticket(call) || left != parts->size - parts->filled)
        return refuse_malformed();
    memcpy(parts->bytes + parts->filled, frame->body, frame->size);
    parts->filled += frame->size;
    return SHUNT_OK;
}

static shunt_status open_parts(shunt_call *call)
{
    const struct headers_parts *parts = &call->headers_parts;
    struct opened_envelope opened;

    if (!envelope_open(FRAME_HAS_HEADERS, parts->bytes, parts->size, &opened) ||
        opened.message_size > 0)
        return refuse_malformed();
    call->cleanup |= CLEANUP_REPLY;
    return metadata_assign(&call->headers, &opened.headers) ? SHUNT_OK : error_no_memory();
}

shunt_status call_receive_headers(shunt_call *call, const struct inbound *frame)
{
    struct frame_header header = frame->header;

    if (call_knows_headers(call))
        return SHUNT_OK;
    if (frame->refusal)
        return frame->refusal == REFUSAL_TOO_LARGE ? refuse_malformed() : error_no_memory();
    if (header.flags || header.arg || frame->size) {
        shunt_status status =
            header.flags == FRAME_HAS_HEADERS ? add_part(call, frame) : refuse_malformed();

        if (status != SHUNT_OK || header.arg > 0 || (status = open_parts(call)) != SHUNT_OK)
            return status;
    }
    call_tell_headers(call, SHUNT_OK);
    return SHUNT_OK;
}
