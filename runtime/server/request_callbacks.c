/*
 * The callbacks that a handler sets on its request. The worker reads them without a lock, so a
 * handler on a pool has the worker set them. By then the request may have been cancelled.
 */
#include "server/server_conn.h"

struct change {
    shunt_request *rq;
    shunt_fn fn;
    void *arg;
};

static void make_change(void (*apply)(void *change), struct change change)
{
    request_add_cleanup(change.rq, CLEANUP_CALLBACKS);
    if (unlikely(handler_pool_current()) && !scheduler_runs_here(change.rq->scheduler))
        scheduler_call(change.rq->scheduler, apply, &change);
    else
        apply(&change);
}

static void run_callback(shunt_request *rq, struct request_callback callback)
{
    if (!callback.fn || !request_is_open(rq))
        return;
    request_hold(rq);
    callback.fn(rq, callback.arg);
    request_unhold(rq);
}

/* ---- What happened before the callback was set ---- */

static void tell_cancel_callbacks(shunt_request *rq)
{
    struct request_callback on_cancel = rq->on_cancel;

    rq->on_cancel.fn = NULL;
    run_callback(rq, on_cancel);
    if (rq->stream)
        request_tell_stream_callbacks(rq);
}

void request_run_catch_up(struct task *task)
{
    shunt_request *rq = container_of(task, shunt_request, catch_up);
    struct request_callback on_drain = rq->on_drain;

    request_hold(rq);
    if (rq->scope.cancelled != SHUNT_OK) {
        tell_cancel_callbacks(rq);
    } else if (rq->conn->conns->is_draining) {
        rq->on_drain.fn = NULL;
        run_callback(rq, on_drain);
    }
    request_unhold(rq);
}

static void catch_up_if_cancelled(shunt_request *rq)
{
    if (unlikely(rq->scope.cancelled != SHUNT_OK) && scheduler_runs_here(rq->scheduler))
        scheduler_defer(rq->scheduler, &rq->catch_up);
}

void request_note_drain(shunt_request *rq)
{
    if (rq->on_drain.fn)
        scheduler_defer(rq->scheduler, &rq->catch_up);
    if (rq->stream)
        stream_interrupt_take(rq->stream);
}

/* ---- Setting them ---- */

static void set_on_cancel(void *opaque)
{
    const struct change *change = opaque;

    change->rq->on_cancel = (struct request_callback){(shunt_request_fn)change->fn, change->arg};
    catch_up_if_cancelled(change->rq);
}

void shunt_request_on_cancel(shunt_request *rq, shunt_request_fn fn, void *arg)
{
    make_change(set_on_cancel, (struct change){rq, (shunt_fn)fn, arg});
}

static void set_on_drain(void *opaque)
{
    const struct change *change = opaque;
    shunt_request *rq = change->rq;

    rq->on_drain = (struct request_callback){(shunt_request_fn)change->fn, change->arg};
    if (rq->conn->conns->is_draining)
        scheduler_defer(rq->scheduler, &rq->catch_up);
}

void shunt_request_on_drain(shunt_request *rq, shunt_request_fn fn, void *arg)
{
    make_change(set_on_drain, (struct change){rq, (shunt_fn)fn, arg});
}

static void set_on_writable(void *opaque)
{
    const struct change *change = opaque;

    change->rq->on_writable = (struct request_callback){(shunt_request_fn)change->fn, change->arg};
}

void shunt_request_on_writable(shunt_request *rq, shunt_request_fn fn, void *arg)
{
    make_change(set_on_writable, (struct change){rq, (shunt_fn)fn, arg});
}

static void set_on_message(void *opaque)
{
    const struct change *change = opaque;
    shunt_request *rq = change->rq;

    rq->on_message = change->fn;
    rq->on_message_arg = change->arg;
    rq->stream->pushes = change->fn != NULL;
    stream_wake(rq->stream);
    catch_up_if_cancelled(rq);
}

void shunt_stub_on_message(shunt_request *rq, shunt_fn fn, void *arg)
{
    if (rq->stream && rq->entry->method->run_request_message)
        make_change(set_on_message, (struct change){rq, fn, arg});
}

static void set_on_released(void *opaque)
{
    const struct change *change = opaque;
    shunt_request *rq = change->rq;

    rq->on_released = (void (*)(shunt_request *, uint64_t, void *))change->fn;
    rq->on_released_arg = change->arg;
    rq->stream->tells_released = change->fn != NULL;
}

void shunt_request_on_released(shunt_request *rq,
                               void (*fn)(shunt_request *rq, uint64_t count, void *arg), void *arg)
{
    if (rq->stream)
        make_change(set_on_released, (struct change){rq, (shunt_fn)fn, arg});
}

/* The worker reads this one only after the answer. */
void shunt_request_on_done(shunt_request *rq, shunt_request_fn fn, void *arg)
{
    request_add_cleanup(rq, CLEANUP_CALLBACKS);
    rq->on_done = (struct request_callback){fn, arg};
    rq->handler_set_on_done = fn != NULL;
}
