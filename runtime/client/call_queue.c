#include "client/call_queue.h"

#include "client/client_conn.h"
#include "client/recall.h"
#include "process/log.h"

#define REPLACEMENT_WAIT SHUNT_SECOND

/* The wait for a slot is checked once a second. */
enum {
    SLOT_WAIT_WARN_AFTER = 5,
    SLOT_WAIT_WARN_EVERY = 60,
    BRISK_TURNOVER = 20, /* times that the queue moves through in a second; that is no stall */
};

static shunt_call *call_at(struct list *link)
{
    return container_of(link, shunt_call, link);
}

static struct client_conn *client_conn_at(const struct list *link)
{
    return container_of(link, struct client_conn, link);
}

void call_queue_set_aside(struct call_queue *queue, shunt_call *call, shunt_status status)
{
    list_remove(&call->link);
    call->status = status;
    call_set_state(call, CALL_ENDING);
    list_append(&queue->ending, &call->link);
}

void call_queue_end_set_aside(struct call_queue *queue)
{
    call_queue_hold(queue);
    for (struct list *link; (link = list_pop(&queue->ending));)
        call_conclude(call_at(link), call_at(link)->status);
    call_queue_release(queue);
}

static struct client_conn *next_with_room(struct call_queue *queue)
{
    list_for_each (link, &queue->ready) {
        if (client_conn_has_room(client_conn_at(link))) {
            list_remove(link);
            list_append(&queue->ready, link);
            return client_conn_at(link);
        }
    }
    return NULL;
}

static bool waits_for_slots(const struct call_queue *queue)
{
    return !list_empty(&queue->waiting) && !list_empty(&queue->ready) &&
           !client_conn_has_room(client_conn_at(queue->ready.next));
}

static void watch_slot_wait(struct call_queue *queue)
{
    if (timer_running(&queue->slot_wait.check) || !waits_for_slots(queue))
        return;
    queue->slot_wait.sent_count = 0;
    timer_start(queue->scheduler, &queue->slot_wait.check, SHUNT_SECOND);
}

static void check_slot_wait(struct timer *timer)
{
    struct call_queue *queue = container_of(timer, struct call_queue, slot_wait.check);
    size_t count = 0;

    list_for_each (link, &queue->waiting)
        count++;
    if (!waits_for_slots(queue) || queue->slot_wait.sent_count >= BRISK_TURNOVER * count) {
        queue->slot_wait.slow_checks = 0;
    } else if (++queue->slot_wait.slow_checks % SLOT_WAIT_WARN_EVERY == SLOT_WAIT_WARN_AFTER) {
        const struct conn_params *params = &client_conn_at(queue->ready.next)->base.params;

        log_line(warning_level(queue->scheduler),
                 "calls to the server at %s have been held back for %u s; %zu wait for a place "
                 "among the %u of SHUNT_MAX_CALLS_PER_CONNECTION; see with `shunt calls` there "
                 "which stay unanswered, or raise it at both ends",
                 params->peer, queue->slot_wait.slow_checks, count, params->max_calls);
    }
    watch_slot_wait(queue);
}

static void send_waiting(struct call_queue *queue, bool may_call_back)
{
    for (struct client_conn *to; !list_empty(&queue->waiting) && (to = next_with_room(queue));) {
        if (!client_conn_can_bind(to, call_at(queue->waiting.next)->method)) {
            if (!may_call_back)
                return;
            client_conn_replace(to);
            continue;
        }

        shunt_call *call = call_at(list_pop(&queue->waiting));
        shunt_status status = client_conn_send_packed(to, call);

        if (status != SHUNT_OK) {
            call_note_peer(call, &to->base);
            call_set_error(call, "%s", shunt_last_error());
            call_queue_set_aside(queue, call, status);
        }
        queue->slot_wait.sent_count++;
    }
    watch_slot_wait(queue);
}

void call_queue_send_waiting(struct call_queue *queue)
{
    send_waiting(queue, false);
}

static bool has_calls(const struct list *conns)
{
    list_for_each (link, conns)
        if (client_conn_at(link)->call_count > 0)
            return true;
    return false;
}

bool call_queue_is_idle(const struct call_queue *queue)
{
    return list_empty(&queue->waiting) && list_empty(&queue->lingering) &&
           list_empty(&queue->ending) && !has_calls(&queue->ready) &&
           !has_calls(&queue->passed_over) && !has_calls(&queue->leaving);
}

/* Calls join at the end, so those that an earlier pass has spared all come before the others. */
static void fail_waiting(struct call_queue *queue)
{
    struct list *link = &queue->waiting;

    while (link->prev != &queue->waiting && !call_at(link->prev)->outlasts_failure)
        link = link->prev;
    while (link != &queue->waiting) {
        shunt_call *call = call_at(link);

        link = link->next;
        call->outlasts_failure = call->wait_for_ready;
        if (!call->wait_for_ready) {
            call_set_error(call, "%s", queue->failure_text);
            call_queue_set_aside(queue, call, queue->failure);
        }
    }
}

static void send_or_fail_waiting(struct call_queue *queue)
{
    call_queue_hold(queue);
    send_waiting(queue, true);
    if (queue->failure != SHUNT_OK && list_empty(&queue->ready))
        fail_waiting(queue);
    call_queue_end_set_aside(queue);
    call_queue_release(queue);
}

/* A round runs its tasks before it polls, and a pause may have come since this one was deferred. */
static void dispatch(struct task *task)
{
    struct call_queue *queue = container_of(task, struct call_queue, dispatch);

    if (timer_running(&queue->after_poll))
        return;
    if (cpu_ticks() >= queue->scheduler->stale_at)
        timer_start(queue->scheduler, &queue->after_poll, 0);
    else
        send_or_fail_waiting(queue);
}

static void dispatch_after_poll(struct timer *timer)
{
    send_or_fail_waiting(container_of(timer, struct call_queue, after_poll));
}

/*
 * After a pause the server may be gone or draining. A call written to it could not be sent again,
 * so it waits for a timer, which fires only once the worker has polled its descriptors.
 */
void call_queue_add(struct call_queue *queue, shunt_call *call)
{
    call->peer_ticket = 0;
    call->outlasts_failure = false;
    call_set_state(call, CALL_QUEUED);
    list_append(&queue->waiting, &call->link);
    if (!scheduler_stale(queue->scheduler))
        call_queue_wake(queue);
    else if (!timer_running(&queue->after_poll))
        timer_start(queue->scheduler, &queue->after_poll, 0);
}

void call_queue_set_failure(struct call_queue *queue, shunt_status status, const char *text)
{
    queue->failure = status;
    queue->failure_text = text;
    call_queue_wake(queue);
}

static bool is_doubtful(const struct list *link)
{
    return liveness_is_doubtful(&client_conn_at(link)->liveness);
}

static void pass_over_doubtful(struct call_queue *queue, bool has_answering_server)
{
    list_for_each (link, &queue->ready) {
        if (!is_doubtful(link))
            continue;
        list_remove(link);
        list_append(&queue->passed_over, link);
        if (has_answering_server && client_conn_at(link)->liveness.state == LIVENESS_SILENT)
            recall_unsent(client_conn_at(link));
    }
}

void call_queue_choose_connections(struct call_queue *queue)
{
    bool has_answering_server = false;

    if (!queue->probes)
        return;
    list_move_all(&queue->ready, &queue->passed_over);
    list_for_each (link, &queue->ready)
        has_answering_server |= !is_doubtful(link);
    if (has_answering_server || list_empty(&queue->ready))
        timer_stop(&queue->replacement_wait);
    else if (queue->had_answering_server)
        timer_start(queue->scheduler, &queue->replacement_wait, REPLACEMENT_WAIT);
    queue->had_answering_server = has_answering_server;
    if (has_answering_server || timer_running(&queue->replacement_wait))
        pass_over_doubtful(queue, has_answering_server);
    call_queue_wake(queue);
}

static void end_replacement_wait(struct timer *timer)
{
    call_queue_choose_connections(container_of(timer, struct call_queue, replacement_wait));
}

static void review(struct task *task)
{
    struct call_queue *queue = container_of(task, struct call_queue, review);

    call_queue_choose_connections(queue);
    queue->reviewed(queue);
}

static void hold_for_retained(struct retained_budget *budget)
{
    call_queue_hold(container_of(budget, struct call_queue, retained));
}

static void release_for_retained(struct retained_budget *budget)
{
    call_queue_release(container_of(budget, struct call_queue, retained));
}

void call_queue_init(struct call_queue *queue, struct scheduler *scheduler)
{
    *queue = (struct call_queue){
        .scheduler = scheduler,
        .inline_max = INLINE_ALWAYS,
        .forwards.address = queue->address,
        .retained = {.hold = hold_for_retained, .release = release_for_retained},
        .references = 1,
        .dispatch.run = dispatch,
        .after_poll.fire = dispatch_after_poll,
        .slot_wait.check.fire = check_slot_wait,
        .review.run = review,
        .replacement_wait.fire = end_replacement_wait,
    };
    channel_stats_init(&queue->stats);
    list_init(&queue->passed_over);
    list_init(&queue->ready);
    list_init(&queue->waiting);
    list_init(&queue->leaving);
    list_init(&queue->lingering);
    list_init(&queue->ending);
    scheduler_hold(scheduler);
}

void call_queue_hold(struct call_queue *queue)
{
    atomic_fetch_add_explicit(&queue->references, 1, memory_order_relaxed);
}

void call_queue_release(struct call_queue *queue)
{
    if (atomic_fetch_sub_explicit(&queue->references, 1, memory_order_acq_rel) == 1) {
        struct scheduler *scheduler = queue->scheduler;

        channel_stats_release(&queue->stats);
        queue->destroy(queue);
        scheduler_release(scheduler);
    }
}

void call_queue_close(struct call_queue *queue)
{
    queue->closed = true;
    list_move_all(&queue->leaving, &queue->ready);
    list_move_all(&queue->leaving, &queue->passed_over);
    for (struct list *link; (link = list_pop(&queue->leaving));)
        client_conn_close(client_conn_at(link));
    task_cancel(&queue->dispatch);
    task_cancel(&queue->review);
    timer_stop(&queue->after_poll);
    timer_stop(&queue->slot_wait.check);
    timer_stop(&queue->replacement_wait);

    list_move_all(&queue->ending, &queue->lingering);
    list_move_all(&queue->ending, &queue->waiting);
    call_queue_hold(queue);
    for (struct list *link; (link = list_pop(&queue->ending));) {
        call_set_error(call_at(link), "the channel was closed");
        call_abort(call_at(link), SHUNT_CANCELLED);
    }
    call_queue_release(queue);
}

static bool calls_back(const struct call_queue *queue, const shunt_call *call)
{
    return call && (queue->interceptors.has_after || call_has_callbacks(call));
}

bool call_queue_may_call_back(const struct call_queue *queue)
{
    const struct list *calls[] = {&queue->waiting, &queue->lingering, &queue->ending};
    const struct list *conns[] = {&queue->ready, &queue->passed_over, &queue->leaving};

    for (size_t i = 0; i < COUNT_OF(calls); i++)
        list_for_each (link, calls[i])
            if (calls_back(queue, call_at(link)))
                return true;
    for (size_t i = 0; i < COUNT_OF(conns); i++)
        list_for_each (link, conns[i])
            for (uint32_t slot = 0; slot < client_conn_at(link)->slot_count; slot++)
                if (calls_back(queue, client_conn_at(link)->slots[slot]->call))
                    return true;
    return false;
}
