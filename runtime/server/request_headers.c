/* Headers that go ahead of a request's messages and its answer. */
#include "base/error.h"
#include "server/server_conn.h"

/*
 * As many HEADERS frames as the lane needs. A client that does not know the type skips each, but
 * would end the connection if one reached it in BEGIN and MORE fragments.
 */
static void push_in_parts(struct outbox *outbox, struct send_queue *sendq,
                          const struct frame_buf *whole)
{
    struct frame_header header = frame_buf_header(whole);

    for (size_t at = FRAME_HEADER_SIZE; at < whole->size; header.code = HEADERS_MORE) {
        size_t size = min_size(whole->size - at, outbox->lane->max_frame - FRAME_HEADER_SIZE);

        header.arg = (uint32_t)(whole->size - at - size);

        struct frame_buf *part = frame_buf_of(header, whole->bytes + at, size);
        if (!part)
            return;
        outbox_push(outbox, sendq, part);
        at += size;
    }
}

/* If memory runs out, the client still gets them with the first message or the answer. */
static void push_headers(shunt_request *rq)
{
    struct outbox *outbox = &rq->conn->base.outbox;
    struct envelope envelope = {.header = {FRAME_HEADERS, .slot = rq->sendq.slot}};
    struct frame_buf *whole;

    envelope_add_headers(&envelope, &rq->early_headers);

    size_t size = outbox_measure(outbox, &envelope);
    if ((size && outbox_try(outbox, &envelope, size)) ||
        envelope_pack(&envelope, 0, 0, &whole) != SHUNT_OK)
        return;
    if (whole->size <= outbox->lane->max_frame) {
        outbox_push(outbox, &rq->sendq, whole);
        return;
    }
    push_in_parts(outbox, &rq->sendq, whole);
    frame_buf_free(whole);
}

/* A message that has overtaken another thread's post has carried them itself. */
static bool wants_headers(const shunt_request *rq)
{
    return connection_is_open(&rq->conn->base) && rq->scope.cancelled == SHUNT_OK &&
           !(rq->stream && stream_has_sent(rq->stream));
}

void request_run_send_headers(struct task *task)
{
    shunt_request *rq = container_of(task, shunt_request, send_headers);

    rq->has_posted_headers = false;
    if (wants_headers(rq))
        push_headers(rq);
}

void request_send_posted_headers(shunt_request *rq)
{
    if (!rq->has_posted_headers)
        return;
    scheduler_unpost(rq->scheduler, &rq->send_headers);
    request_run_send_headers(&rq->send_headers);
}

/* The handler may go on to keep its worker busy, so they do not wait for the round's end. */
static void send_on_worker(shunt_request *rq)
{
    if (!wants_headers(rq))
        return;
    push_headers(rq);
    outbox_flush(&rq->conn->base.outbox);
}

static shunt_status check_request(const shunt_request *rq)
{
    if (scheduler_inherited(rq->scheduler))
        return error_inherited();
    if (rq->has_early_headers || rq->headers_sent ||
        (scheduler_runs_here(rq->scheduler) && rq->phase != REQUEST_OPEN))
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "the headers of %s have been sent already; send them once, before its "
                           "first message and its answer",
                           rq->entry->method->name);

    shunt_status why = rq->scope.cancelled;
    return why == SHUNT_OK
               ? SHUNT_OK
               : shunt_error(why, "the request was cancelled (%s)", shunt_status_name(why));
}

shunt_status shunt_request_send_headers(shunt_request *rq)
{
    struct scheduler *scheduler = rq->scheduler;
    shunt_status status = check_request(rq);

    if (status != SHUNT_OK)
        return status;
    if (!metadata_assign(&rq->early_headers, &rq->headers))
        return error_no_memory();
    request_add_cleanup(rq, CLEANUP_METADATA);
    request_add_cleanup(rq, CLEANUP_QUEUED_ANSWER);
    rq->has_early_headers = true;
    if (scheduler_runs_here(scheduler)) {
        send_on_worker(rq);
    } else if (owner_try_visit(scheduler)) {
        send_on_worker(rq);
        owner_release(scheduler);
    } else {
        rq->has_posted_headers = true;
        scheduler_post(scheduler, &rq->send_headers);
    }
    return SHUNT_OK;
}
