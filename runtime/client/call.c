/* The shunt_call object: its settings, its deadline and its cancellation. */
#include "base/error.h"
#include "bulk/bulk_rx.h"
#include "client/client_conn.h"
#include "client/trace_context.h"

static void on_deadline(struct timer *timer)
{
    shunt_call *call = container_of(timer, shunt_call, timer);
    const struct call_queue *queue = call->queue;

    if (call_state(call) == CALL_SENT && call->slot->conn->liveness.state == LIVENESS_SILENT)
        call_set_error(call, "%s did not end by its deadline: the server has stopped answering",
                       call->method->name);
    else if (call_state(call) != CALL_QUEUED || !list_empty(&queue->ready))
        call_set_error(call, "%s did not end by its deadline", call->method->name);
    else if (!list_empty(&queue->passed_over))
        call_set_error(call, "%s was still waiting for a server that answers at its deadline",
                       call->method->name);
    else
        call_set_error(call, "%s was still waiting for a connection at its deadline%s%s",
                       call->method->name, queue->failure_text ? ": " : "",
                       queue->failure_text ? queue->failure_text : "");
    call_abort(call, SHUNT_DEADLINE_EXCEEDED);
}

static void run_cancel(struct task *task)
{
    shunt_call *call = container_of(task, shunt_call, cancel);

    if (call_state(call) > CALL_POSTED && call->cancelled_ticket == shunt_call_ticket(call)) {
        call_set_error(call, "%s was cancelled", call->method->name);
        call_abort(call, SHUNT_CANCELLED);
    }
}

static void cancel_with_parent(struct cancel_member *member)
{
    shunt_call *call = container_of(member, shunt_call, member);

    shunt_call_cancel_ticket(call, call->scoped_ticket);
}

shunt_call *call_new(struct call_queue *queue)
{
    shunt_call *call = malloc(sizeof *call);

    if (!call)
        return NULL;
    *call = (shunt_call){
        .queue = queue,
        .scheduler = queue->scheduler,
        .ticket = 2,
        .reported_ticket = 2,
        .timeout = SHUNT_FOREVER,
        .fixed_deadline = SHUNT_FOREVER,
        .parent_deadline = SHUNT_FOREVER,
        .latest = SHUNT_FOREVER,

        .wait_for_ready = queue->wait_for_ready,
        .timer.fire = on_deadline,
        .cancel.run = run_cancel,
        .member.cancel = cancel_with_parent,
    };
    arena_init_on_heap(&call->arena);
    call_queue_hold(queue);
    queue->call_count++;
    return call;
}

void call_set_method(shunt_call *call, const shunt_method *method)
{
    call->method = method;
    call->stats = channel_stats_find(&call->queue->stats, method);
}

static bool may_be_in_callback(const shunt_call *call)
{
    const void *ending = call->scheduler->ending_call;

    return (ending == call || ending == call->scheduler) && !scheduler_runs_here(call->scheduler);
}

/* The lock may pass straight to another callback, which may in turn be waiting for this thread. */
void call_await_callback(const shunt_call *call)
{
    while (may_be_in_callback(call))
        if (owner_acquire_until(call->scheduler, shunt_now() + SHUNT_MS))
            owner_release(call->scheduler);
}

/* The callback that this may run can free the call too, or try to start it again. */
static void let_go(void *arg)
{
    shunt_call *call = arg;

    call->is_being_freed = true;
    call_abort_and_wait(call, SHUNT_CANCELLED, "the call was freed while it was running");
    cancel_scope_leave(&call->member);
    if (call->cancelled_ticket)
        scheduler_unpost(call->scheduler, &call->cancel);
}

void shunt_call_free(shunt_call *call)
{
    if (!call || scheduler_inherited(call->scheduler) || call->is_being_freed)
        return;

    /* An end that is seen only after the wait for the callback may have one still running. */
    bool was_running = call_is_running(call);
    if (!was_running)
        call_await_callback(call);

    bool is_known_to_worker =
        was_running || call_is_running(call) || call->cancelled_ticket || call->member.lock;
    if (is_known_to_worker && !owner_run(call->scheduler, let_go, call)) {
        if (call_is_running(call)) {
            log_line(SHUNT_LOG_ERROR, "shunt_call_free() is ignored: %s", shunt_last_error());
            return;
        }
        let_go(call);
    }
    stream_free(call->stream);
    call_drop_reply(call);
    free(call->copy.bytes);
    free(call->error);
    free(call->status_message);
    free(call->headers_parts.bytes);
    metadata_release(&call->metadata);
    metadata_release(&call->trace_context);
    metadata_release(&call->headers);
    metadata_release(&call->trailers);
    arena_release(&call->arena);
    call->queue->call_count--;
    call_queue_release(call->queue);
    free(call);
}

void shunt_call_set_timeout(shunt_call *call, shunt_time timeout)
{
    call->timeout = timeout < 0 ? 0 : timeout;
}

void shunt_call_set_deadline(shunt_call *call, shunt_time deadline)
{
    call_set_deadlines(call, deadline, call->parent_deadline);
}

void shunt_call_set_wait_for_ready(shunt_call *call, bool wait)
{
    call->wait_for_ready = wait;
}

void shunt_call_set_delivery(shunt_call *call, shunt_delivery delivery)
{
    call->next_delivery =
        delivery_with(call->next_delivery, DELIVERY_SIZES, delivery == SHUNT_DELIVER_SIZES);
}

shunt_status shunt_call_set_allocator(shunt_call *call, const shunt_allocator *allocator)
{
    if (call_is_running(call))
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "this shunt_call is still running %s; set its allocator between calls",
                           call->method->name);

    shunt_status status = allocator_copy(&call->allocator, allocator);
    call->next_delivery =
        delivery_with(call->next_delivery, DELIVERY_ALLOCATED, call->allocator.alloc != NULL);
    return status;
}

shunt_status shunt_call_retain(shunt_call *call, shunt_retained **retained)
{
    struct retained_account account = {call->scheduler, .budget = &call->queue->retained};

    *retained = NULL;
    if (scheduler_inherited(call->scheduler))
        return error_inherited();
    if (call->stream && (call->method->flags & SHUNT_METHOD_SERVER_STREAMS))
        return stream_retain(call->stream, account, retained);
    if (call_is_running(call) || !call->reply)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "this shunt_call has no reply to retain");
    call->cleanup |= CLEANUP_REPLY;
    return retained_take(&call->retained, account, call_reply_memory(call), retained);
}

void call_set_parent(shunt_call *call, struct cancel_scope *parent, shunt_time deadline,
                     const shunt_metadata *metadata)
{
    if (call_is_running(call))
        return;
    trace_context_inherit(call, metadata);
    cancel_scope_leave(&call->member);
    call->cleanup |= CLEANUP_SCOPE;
    call_set_deadlines(call, call->fixed_deadline, deadline);
    call->scoped_ticket = shunt_call_ticket(call);
    cancel_scope_join(parent, &call->member);
}

shunt_metadata *shunt_call_metadata(shunt_call *call)
{
    return &call->metadata;
}

const shunt_metadata *shunt_call_headers(const shunt_call *call)
{
    return &call->headers;
}

const shunt_metadata *shunt_call_trailers(const shunt_call *call)
{
    return &call->trailers;
}

const char *shunt_call_method(const shunt_call *call)
{
    return call->method ? call->method->name : "";
}

uint64_t shunt_call_ticket(const shunt_call *call)
{
    return call->ticket | 1;
}

void shunt_call_cancel_ticket(shunt_call *call, uint64_t ticket)
{
    uint64_t latest = call->cancelled_ticket;

    if (ticket != shunt_call_ticket(call))
        return;
    while (latest < ticket &&
           !atomic_compare_exchange_weak(&call->cancelled_ticket, &latest, ticket))
        continue;
    scheduler_post(call->scheduler, &call->cancel);
}

void shunt_call_cancel(shunt_call *call)
{
    uint64_t ticket = call->ticket;

    if (ticket & 1)
        shunt_call_cancel_ticket(call, ticket);
}
