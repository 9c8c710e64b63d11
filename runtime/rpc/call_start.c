/* How a call gets from its start to a connection. */
#include <shunt/channel.h>

#include "base/error.h"
#include "rpc/requester.h"

static shunt_status run_before(shunt_call *call)
{
    const struct interceptors *interceptors = &call->router->interceptors;

    for (; call->intercepted < interceptors->count; call->intercepted++) {
        const struct interceptor *next = &interceptors->of[call->intercepted];
        void **context = &call->contexts[call->intercepted];
        shunt_status status = SHUNT_OK;

        *context = NULL;
        if (next->before)
            status = ((shunt_call_before_fn)next->before)(call, context, next->arg);
        if (status != SHUNT_OK)
            return status;
    }
    return SHUNT_OK;
}

static inline void set_deadline(shunt_call *call, shunt_time now)
{
    call->deadline = time_min(time_add(now, call->timeout),
                              time_min(call->fixed_deadline, call->parent_deadline));
}

static inline bool has_deadline(const shunt_call *call)
{
    return (call->timeout & call->fixed_deadline & call->parent_deadline) != SHUNT_FOREVER;
}

static inline struct envelope envelope_for(const shunt_call *call, const void *request,
                                           shunt_time now)
{
    struct envelope envelope = {
        .header.type = FRAME_CALL,
        .type = request ? call->method->request : NULL,
        .message = request,
    };

    if (call->deadline != SHUNT_FOREVER) {
        envelope.header.flags = FRAME_HAS_DEADLINE | FRAME_HAS_SENT_AT;
        envelope.deadline = call->deadline;
        envelope.sent_at = now;
    }
    envelope_add_headers(&envelope, &call->metadata);
    return envelope;
}

static inline bool is_cancelled(const shunt_call *call)
{
    return atomic_load_explicit(&call->cancelled_ticket, memory_order_relaxed) ==
           atomic_load_explicit(&call->ticket, memory_order_relaxed);
}

static inline void mark_launched(shunt_call *call)
{
    call->launched = true;
    call->launched_in_round = call->scheduler->rounds;
    if (call->deadline != SHUNT_FOREVER)
        timer_start_at(call->scheduler, &call->timer, call->deadline);
}

/* The request is encoded, so the last reply, which it may have pointed into, can go. */
static inline void mark_running(shunt_call *call)
{
    if (unlikely(call->large_reply)) {
        free(call->large_reply);
        call->large_reply = NULL;
    }
    arena_reset(&call->arena);
    call->headers.size = call->trailers.size = 0;
    call->reply = NULL;
    atomic_store_explicit(&call->phase, CALL_RUNNING, memory_order_relaxed);
}

/* On the worker, for a call whose request is packed. */
static void launch(shunt_call *call)
{
    mark_launched(call);
    if (is_cancelled(call) || call->deadline <= scheduler_now(call->scheduler)) {
        list_append(&call->router->lingering, &call->link);
        if (is_cancelled(call))
            scheduler_post(call->scheduler, &call->cancel);
    } else {
        router_park(call->router, call);
    }
}

static void run_launch(struct task *task)
{
    shunt_call *call = container_of(task, shunt_call, launch);

    if (call->router->closed) {
        call_set_error(call, "the channel was closed");
        call_end(call, SHUNT_CANCELLED);
    } else {
        launch(call);
    }
}

/* The next requester in turn, unless calls are waiting, which a new one must not overtake. */
static inline struct requester *direct_requester(struct router *router)
{
    struct list *first = router->ready.next;

    if (unlikely(list_empty(&router->ready) || !list_empty(&router->waiting)))
        return NULL;
    return container_of(first, struct requester, link);
}

/* Encodes the call straight into a lane. False if it must be packed instead. */
static ALWAYS_INLINE bool start_in_place(shunt_call *call, const void *request)
{
    struct requester *requester = direct_requester(call->router);
    shunt_time now = 0;

    if (unlikely(!requester || is_cancelled(call) || scheduler_stale(call->scheduler) ||
                 scheduler_inherited(call->scheduler)))
        return false;
    call->deadline = SHUNT_FOREVER;
    if (has_deadline(call)) {
        now = scheduler_now(call->scheduler);
        set_deadline(call, now + SCHEDULER_LAG);
        if (unlikely(call->deadline <= now + SCHEDULER_LAG))
            return false;
    }

    struct envelope envelope = envelope_for(call, request, now);
    if (unlikely(!requester_try(requester, call, &envelope)))
        return false;
    if (unlikely(call->router->ready.prev != &requester->link)) {
        list_remove(&requester->link);
        list_append(&call->router->ready, &requester->link);
    }
    mark_running(call);
    mark_launched(call);
    return true;
}

static shunt_status start_packed(shunt_call *call, const void *request)
{
    set_deadline(call, shunt_now());

    struct envelope envelope = envelope_for(call, request, 0);
    shunt_status status = envelope_pack(&envelope, call->router->max_message, &call->request);
    if (status != SHUNT_OK)
        return status;
    call->attempts = 0;
    mark_running(call);
    if (call_on_worker(call)) {
        launch(call);
    } else {
        call->launch.run = run_launch;
        scheduler_post(call->scheduler, &call->launch);
    }
    return SHUNT_OK;
}

static shunt_status check_start(const shunt_call *call, const void *request)
{
    if (scheduler_inherited(call->scheduler))
        return error_inherited();
    if (call->router->closed)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the call's channel has been closed");
    if (!request && !(call->method->flags & SHUNT_METHOD_CLIENT_STREAMS))
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the request of %s is NULL", call->method->name);
    return SHUNT_OK;
}

static shunt_status prepare_and_send(shunt_call *call, const void *request, shunt_fn on_message)
{
    unsigned flags = call->method->flags;
    shunt_status status = check_start(call, request);

    if (status == SHUNT_OK)
        status = run_before(call);
    if (status != SHUNT_OK)
        return status;
    if ((flags & SHUNT_METHOD_STREAMS) && !call_make_stream(call, on_message))
        return error_no_memory();
    if (!(flags & SHUNT_METHOD_IDEMPOTENT) && call_on_worker(call) && start_in_place(call, request))
        return SHUNT_OK;
    return start_packed(call, request);
}

NOINLINE static shunt_status start_with_extras(shunt_call *call, const void *request,
                                               shunt_fn on_message)
{
    struct stream *previous = call->stream; /* the request may point into its last message */

    call->stream = NULL;
    call->has_extras = true;

    shunt_status status = prepare_and_send(call, request, on_message);
    stream_free(previous);
    if (status == SHUNT_OK)
        return SHUNT_OK;

    call_set_error(call, "%s", shunt_last_error());
    stream_free(call->stream);
    call->stream = NULL;
    call->on_done = NULL;
    call->reply = NULL;
    call_end(call, status);
    return call_report(call, status);
}

COLD static shunt_status error_in_use(const shunt_call *call)
{
    if (call->is_being_freed)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "this shunt_call is being freed");
    return shunt_error(SHUNT_FAILED_PRECONDITION,
                       "this shunt_call is still running %s; wait for it or use another",
                       call->method->name);
}

shunt_status call_start(shunt_call *call, const shunt_method *method, const void *request,
                        shunt_fn on_message, shunt_fn on_done, void *arg)
{
    if (unlikely(call_is_running(call) || call->is_being_freed))
        return error_in_use(call);
    call->method = method;
    call->on_done = on_done;
    call->arg = arg;

    bool is_plain = !method->flags && request && !call->stream && !call->background &&
                    !call->router->interceptors.count;
    if (likely(is_plain && start_in_place(call, request)))
        return SHUNT_OK;
    return start_with_extras(call, request, on_message);
}

shunt_status shunt_stub_start(shunt_call *call, const shunt_method *method, const void *request,
                              shunt_fn on_message, shunt_fn on_done, void *arg)
    __attribute__((alias("call_start")));
