/* The shunt_request object, and what a handler can ask of it. */
#include <shunt/dynamic.h>
#include <shunt/server.h>

#include "base/error.h"
#include "server/server_conn.h"

shunt_request *request_new(struct scheduler *scheduler)
{
    shunt_request *rq = calloc(1, sizeof *rq);

    if (!rq)
        return NULL;
    rq->scheduler = scheduler;
    arena_init_on_heap(&rq->arena);
    request_set_hooks(rq);
    return rq;
}

void request_free(shunt_request *rq)
{
    metadata_release(&rq->headers);
    metadata_release(&rq->early_headers);
    metadata_release(&rq->trailers);
    arena_release(&rq->arena);
    free(rq);
}

static shunt_status retain_message(shunt_request *rq, shunt_retained **retained)
{
    struct retained_account account = {rq->scheduler, .share = rq->conn->base.share};

    if (!(rq->entry->method->flags & SHUNT_METHOD_CLIENT_STREAMS)) {
        request_add_cleanup(rq, CLEANUP_LARGE_REQUEST);
        return retained_take(&rq->retained, account, request_message_memory(rq), retained);
    }
    if (!rq->stream)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the stream has no message to retain");
    return stream_retain(rq->stream, account, retained);
}

shunt_status shunt_request_retain(shunt_request *rq, shunt_retained **retained)
{
    *retained = NULL;
    if (scheduler_inherited(rq->scheduler))
        return error_inherited();

    shunt_status status = retain_message(rq, retained);
    if (status != SHUNT_OK)
        return status;
    method_table_note_retain(rq->conn->conns->method_table, rq->entry);
    if (rq->stream)
        rq->stream->delivery |= DELIVERY_CLAIMED;
    return SHUNT_OK;
}

const char *shunt_request_method(const shunt_request *rq)
{
    return method_is_fallback(rq->entry->method) ? rq->name : rq->entry->method->name;
}

const shunt_method *shunt_request_stub(const shunt_request *rq)
{
    return rq->entry->method;
}

shunt_time shunt_request_deadline(const shunt_request *rq)
{
    return rq->deadline;
}

void shunt_request_set_data(shunt_request *rq, void *data)
{
    rq->data = data;
}

void *shunt_request_data(const shunt_request *rq)
{
    return rq->data;
}

const shunt_metadata *shunt_request_metadata(const shunt_request *rq)
{
    return &rq->metadata;
}

shunt_metadata *shunt_request_headers(shunt_request *rq)
{
    request_add_cleanup(rq, CLEANUP_METADATA);
    return &rq->headers;
}

shunt_metadata *shunt_request_trailers(shunt_request *rq)
{
    request_add_cleanup(rq, CLEANUP_METADATA);
    return &rq->trailers;
}

/* A handler that polls this on the worker keeps the deadline's timer from firing. */
shunt_status shunt_request_cancelled(const shunt_request *rq)
{
    shunt_status status = rq->scope.cancelled;

    if (status != SHUNT_OK || rq->deadline == SHUNT_FOREVER || shunt_now() < rq->deadline)
        return status;

    shunt_request *writable = (shunt_request *)rq;
    request_add_cleanup(writable, CLEANUP_QUEUED_ANSWER);
    writable->has_seen_deadline = true;
    return SHUNT_DEADLINE_EXCEEDED;
}

bool shunt_request_draining(const shunt_request *rq)
{
    return rq->conn->conns->is_draining;
}
