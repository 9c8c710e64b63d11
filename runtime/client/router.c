#include "client/router.h"

#include "client/recall.h"
#include "client/requester.h"

#define REPLACEMENT_WAIT SHUNT_SECOND

static shunt_call *call_at(struct list *link)
{
    return container_of(link, shunt_call, link);
}

static struct requester *requester_at(const struct list *link)
{
    return container_of(link, struct requester, link);
}

void router_set_aside(struct router *router, shunt_call *call, shunt_status status)
{
    list_remove(&call->link);
    call->status = status;
    list_append(&router->ending, &call->link);
}

void router_end_set_aside(struct router *router)
{
    router_hold(router);
    for (struct list *link; (link = list_pop(&router->ending));)
        call_conclude(call_at(link), call_at(link)->status);
    router_release(router);
}

static struct requester *next_with_room(struct router *router)
{
    list_for_each (link, &router->ready) {
        if (requester_has_room(requester_at(link))) {
            list_remove(link);
            list_append(&router->ready, link);
            return requester_at(link);
        }
    }
    return NULL;
}

static void send_waiting(struct router *router)
{
    for (struct requester *to; !list_empty(&router->waiting) && (to = next_with_room(router));) {
        shunt_call *call = call_at(list_pop(&router->waiting));
        shunt_status status = requester_send_packed(to, call);

        if (status != SHUNT_OK) {
            call_note_peer(call, &to->connection);
            call_set_error(call, "%s", shunt_last_error());
            router_set_aside(router, call, status);
        }
    }
}

static void fail_waiting(struct router *router)
{
    list_for_each (link, &router->waiting) {
        if (!call_at(link)->wait_for_ready) {
            call_set_error(call_at(link), "%s", router->failure_text);
            router_set_aside(router, call_at(link), router->failure);
        }
    }
}

static void dispatch(struct task *task)
{
    struct router *router = container_of(task, struct router, dispatch);

    if (timer_running(&router->after_look))
        return;
    send_waiting(router);
    if (router->failure != SHUNT_OK && list_empty(&router->ready))
        fail_waiting(router);
    router_end_set_aside(router);
}

static void poke_after_look(struct timer *timer)
{
    router_poke(container_of(timer, struct router, after_look));
}

/*
 * After a pause the server may be gone or draining. A call written to it could not be sent again,
 * so it waits for a timer, which fires only once the worker has looked at its descriptors.
 */
void router_park(struct router *router, shunt_call *call)
{
    call->peer_ticket = 0;
    list_append(&router->waiting, &call->link);
    if (!scheduler_stale(router->scheduler))
        router_poke(router);
    else if (!timer_running(&router->after_look))
        timer_start(router->scheduler, &router->after_look, 0);
}

void router_set_failure(struct router *router, shunt_status status, const char *text)
{
    router->failure = status;
    router->failure_text = text;
    router_poke(router);
}

static bool is_doubtful(const struct list *link)
{
    return liveness_is_doubtful(&requester_at(link)->liveness);
}

static void pass_over_doubtful(struct router *router, bool has_answering_server)
{
    list_for_each (link, &router->ready) {
        if (!is_doubtful(link))
            continue;
        list_remove(link);
        list_append(&router->passed_over, link);
        if (has_answering_server && requester_at(link)->liveness.state == LIVENESS_SILENT)
            recall_unsent(requester_at(link));
    }
}

void router_choose_connections(struct router *router)
{
    bool has_answering_server = false;

    if (!router->probes)
        return;
    list_move_all(&router->ready, &router->passed_over);
    list_for_each (link, &router->ready)
        has_answering_server |= !is_doubtful(link);
    if (has_answering_server || list_empty(&router->ready))
        timer_stop(&router->replacement_wait);
    else if (router->had_answering_server)
        timer_start(router->scheduler, &router->replacement_wait, REPLACEMENT_WAIT);
    router->had_answering_server = has_answering_server;
    if (has_answering_server || timer_running(&router->replacement_wait))
        pass_over_doubtful(router, has_answering_server);
    router_poke(router);
}

static void end_replacement_wait(struct timer *timer)
{
    router_choose_connections(container_of(timer, struct router, replacement_wait));
}

static void review(struct task *task)
{
    struct router *router = container_of(task, struct router, review);

    router_choose_connections(router);
    router->reviewed(router);
}

void router_init(struct router *router, struct scheduler *scheduler)
{
    *router = (struct router){
        .scheduler = scheduler,
        .inline_max = INLINE_ALWAYS,
        .references = 1,
        .dispatch.run = dispatch,
        .after_look.fire = poke_after_look,
        .review.run = review,
        .replacement_wait.fire = end_replacement_wait,
    };
    list_init(&router->passed_over);
    list_init(&router->ready);
    list_init(&router->waiting);
    list_init(&router->leaving);
    list_init(&router->lingering);
    list_init(&router->ending);
    scheduler_hold(scheduler);
}

void router_hold(struct router *router)
{
    atomic_fetch_add_explicit(&router->references, 1, memory_order_relaxed);
}

void router_release(struct router *router)
{
    if (atomic_fetch_sub_explicit(&router->references, 1, memory_order_acq_rel) == 1) {
        struct scheduler *scheduler = router->scheduler;

        router->destroy(router);
        scheduler_release(scheduler);
    }
}

void router_close(struct router *router)
{
    router->closed = true;
    list_move_all(&router->leaving, &router->ready);
    list_move_all(&router->leaving, &router->passed_over);
    for (struct list *link; (link = list_pop(&router->leaving));)
        requester_close(requester_at(link));
    task_cancel(&router->dispatch);
    task_cancel(&router->review);
    timer_stop(&router->after_look);
    timer_stop(&router->replacement_wait);

    list_move_all(&router->ending, &router->lingering);
    list_move_all(&router->ending, &router->waiting);
    router_hold(router);
    for (struct list *link; (link = list_pop(&router->ending));) {
        call_set_error(call_at(link), "the channel was closed");
        call_abort(call_at(link), SHUNT_CANCELLED);
    }
    router_release(router);
}
