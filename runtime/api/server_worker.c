#include "api/server_worker.h"

#include <unistd.h>

#include "base/error.h"
#include "process/log.h"
#include "server/drain.h"

#define HANDLER_CHECK_INTERVAL SHUNT_MS
#define STUCK_AFTER (100 * SHUNT_MS)
#define HANDLER_PATIENCE (5 * SHUNT_SECOND)

static void count_departure(void *owner)
{
    struct server_worker *server_worker = owner;

    server_worker->load--;
    server_worker->counts->connections--;
}

static void on_handshake_done(struct handshake_set *handshakes, shunt_lane *lane,
                              const struct conn_params *params)
{
    struct server_worker *server_worker =
        container_of(handshakes, struct server_worker, handshakes);
    struct server_counts *counts = server_worker->counts;

    if (lane && !server_conn_open(server_worker->conns, lane, params)) {
        log_line(warning_level(&server_worker->worker->scheduler),
                 "dropped the client at %s: out of memory", params->peer);
        lane_abandon(&server_worker->worker->scheduler, lane);
        lane = NULL;
    }
    if (!lane && !handshakes->has_served_page)
        counter_add(&server_worker->conns->stats.failed_handshakes, 1);
    if (!lane)
        count_departure(server_worker);
    if (counts->handshakes-- >= counts->max_handshakes)
        scheduler_post(counts->scheduler, &counts->changed);
}

static bool is_crowded(struct handshake_set *handshakes)
{
    const struct server_counts *counts =
        container_of(handshakes, struct server_worker, handshakes)->counts;

    return counts->handshakes >= counts->max_handshakes;
}

static shunt_status adopt(struct server_worker *server_worker, const struct arrival *arrival,
                          shunt_lane **lane)
{
    const struct transport_context *opened;
    shunt_status status =
        transport_set_get(&server_worker->worker->transports, arrival->transport->name, &opened);

    if (status == SHUNT_OK)
        return arrival->transport->cm->adopt(opened->context, arrival->incoming, lane);
    arrival->transport->cm->reject(arrival->incoming);
    return status;
}

static void start_handshake(struct arrival *arrival)
{
    struct server_worker *server_worker = arrival->server_worker;
    shunt_lane *lane = NULL;

    if (server_worker->is_told_to_stop) {
        arrival->transport->cm->reject(arrival->incoming);
        on_handshake_done(&server_worker->handshakes, NULL, NULL);
    } else if (adopt(server_worker, arrival, &lane) != SHUNT_OK) {
        log_line(warning_level(&server_worker->worker->scheduler),
                 "dropped a new %s connection: %s", arrival->transport->name, shunt_last_error());
        on_handshake_done(&server_worker->handshakes, NULL, NULL);
    } else {
        server_handshake_start(&server_worker->handshakes, lane, arrival->transport->name,
                               arrival->config, arrival->refusal);
    }
    free(arrival);
}

static void run_start_handshake(struct task *task)
{
    start_handshake(container_of(task, struct arrival, task));
}

shunt_time server_worker_silence(const struct server_worker *server_worker)
{
    shunt_time attended_at = server_worker->worker->scheduler.attended_at;

    return attended_at ? shunt_now() - attended_at : 0;
}

/* A stuck worker's load stands still, so it would get every client from some point on. */
static struct server_worker *pass_over_if_stuck(struct server_worker *chosen)
{
    struct server_worker *best = chosen;

    if (chosen->next == chosen || server_worker_silence(chosen) < STUCK_AFTER)
        return chosen;
    for (struct server_worker *other = chosen->next; other != chosen; other = other->next)
        if ((best == chosen || other->load < best->load) &&
            server_worker_silence(other) < STUCK_AFTER)
            best = other;
    return best;
}

void server_worker_receive(struct server_worker *server_worker, struct arrival *arrival)
{
    server_worker = pass_over_if_stuck(server_worker);
    server_worker->load++;
    server_worker->counts->connections++;
    server_worker->counts->handshakes++;
    arrival->server_worker = server_worker;
    arrival->task = (struct task){.run = run_start_handshake};
    if (server_worker->counts->scheduler == &server_worker->worker->scheduler)
        start_handshake(arrival);
    else
        scheduler_post(&server_worker->worker->scheduler, &arrival->task);
}

static void finish_stopping(struct server_worker *server_worker)
{
    timer_stop(&server_worker->drain_tick);
    server_worker->has_stopped = true;
    server_worker->counts->workers_serving--;
    scheduler_post(server_worker->counts->scheduler, &server_worker->counts->changed);
}

/* Handlers on a pool may still need the worker, and the program's state. */
static void await_handlers(struct timer *timer)
{
    struct server_worker *server_worker = container_of(timer, struct server_worker, drain_tick);
    size_t count = server_worker->conns->pooled_count;

    if (count == 0) {
        finish_stopping(server_worker);
        return;
    }
    if (++server_worker->handler_checks == HANDLER_PATIENCE / HANDLER_CHECK_INTERVAL)
        log_line(SHUNT_LOG_WARN,
                 "the server cannot stop until %zu handlers on its threads have returned; "
                 "a long one should watch shunt_request_cancelled()",
                 count);
    timer->fire = await_handlers;
    timer_start(&server_worker->worker->scheduler, timer, HANDLER_CHECK_INTERVAL);
}

/* Cancelling requests comes last, because their callbacks may free the server. */
static void stop_now(struct server_worker *server_worker)
{
    struct server_conn_set *conns = server_worker->conns;

    server_worker->has_closed = true;
    server_worker->is_told_to_stop = true;
    handshake_set_stop(&server_worker->handshakes);
    conns->connection_closed = NULL;
    await_handlers(&server_worker->drain_tick);
    server_conn_set_close_all(conns);
}

static void warn_of_cut_drain(const struct server_conn_set *conns)
{
    size_t pipelining = 0, calls = conns->call_count - conns->exempt_count;

    list_for_each (link, &conns->open)
        pipelining += container_of(link, struct server_conn, link)->base.is_peer_pipelining;
    if (calls > 0 && !list_empty(&conns->open))
        log_line(SHUNT_LOG_WARN,
                 "the drain's time is up with %zu calls in flight; they are cancelled", calls);
    else if (pipelining > 0)
        log_line(SHUNT_LOG_WARN,
                 "the drain's time is up, and %zu clients still have calls in flight; "
                 "they may not be progressing their workers",
                 pipelining);
}

static void check_drain(struct timer *timer)
{
    struct server_worker *server_worker = container_of(timer, struct server_worker, drain_tick);
    struct server_conn_set *conns = server_worker->conns;
    struct scheduler *scheduler = &server_worker->worker->scheduler;
    shunt_time now = scheduler_now(scheduler);

    drain_check(conns);
    if (++server_worker->drain_checks == DRAIN_IDLE_CHECKS)
        handshake_set_stop(&server_worker->handshakes);
    if ((!list_empty(&conns->open) || !list_empty(&server_worker->handshakes.pending)) &&
        now < server_worker->stop_by) {
        timer_start_at(scheduler, timer,
                       time_min(now + DRAIN_CHECK_INTERVAL, server_worker->stop_by));
        return;
    }
    if (server_worker->stop_by > 0)
        warn_of_cut_drain(conns);
    stop_now(server_worker);
}

static void begin_stopping(struct task *task)
{
    struct server_worker *server_worker = container_of(task, struct server_worker, stop);

    if (server_worker->has_closed)
        return;
    if (!server_worker->conns->is_draining && server_worker->stop_by > 0) {
        handshake_set_stop_unproved(&server_worker->handshakes);
        drain_begin(server_worker->conns);
    }
    check_drain(&server_worker->drain_tick);
}

void server_worker_stop(struct server_worker *server_worker, shunt_time stop_by)
{
    server_worker->stop_by = time_min(server_worker->stop_by, stop_by);
    server_worker->is_told_to_stop = true;
    scheduler_post(&server_worker->worker->scheduler, &server_worker->stop);
}

shunt_status server_worker_init(struct server_worker *server_worker, shunt_worker *worker,
                                struct server_counts *counts, struct method_table *method_table,
                                const struct settings *settings, size_t worker_count,
                                struct server_worker *sibling)
{
    const struct server_limits limits = {
        .max_calls = (size_t)settings->of[SETTING_MAX_CALLS],
        .max_buffered = (size_t)settings->of[SETTING_MAX_BUFFERED],
        .bulk_budget = (uint64_t)settings->of[SETTING_BULK_BUDGET],
        .worker_count = worker_count,
    };
    struct server_conn_set *conns = server_conn_set_new(&worker->bulk_worker, method_table, &limits,
                                                        sibling ? sibling->conns : NULL);

    if (!conns) {
        worker_release(worker);
        return error_no_memory();
    }
    conns->max_bulk = (uint64_t)settings->of[SETTING_MAX_BULK];
    conns->stall_timeout = settings->of[SETTING_STALL_TIMEOUT];
    conns->debug_access = (enum debug_access)settings->of[SETTING_DEBUG_ACCESS];
    conns->connection_closed = count_departure;
    conns->owner = server_worker;
    *server_worker = (struct server_worker){
        .worker = worker,
        .counts = counts,
        .conns = conns,
        .next = sibling ? sibling->next : server_worker,
        .handshakes = {.transports = &worker->transports,
                       .stats = &conns->stats,
                       .done = on_handshake_done,
                       .is_crowded = is_crowded},
        .stop_by = SHUNT_FOREVER,
        .stop.run = begin_stopping,
        .drain_tick.fire = check_drain,
    };
    if (sibling)
        sibling->next = server_worker;
    list_init(&server_worker->handshakes.pending);
    counts->workers_serving++;
    return SHUNT_OK;
}

void server_worker_destroy(struct server_worker *server_worker)
{
    struct scheduler *scheduler = &server_worker->worker->scheduler;
    uintptr_t outer = scheduler_enter(scheduler);

    scheduler_unpost(scheduler, &server_worker->stop);
    if (!server_worker->has_closed)
        stop_now(server_worker);
    else if (server_worker->conns->pooled_count > 0) /* this may be one of stop_now()'s callbacks */
        server_conn_set_close_all(server_worker->conns);
    while (server_worker->conns->pooled_count > 0)
        if (scheduler_run_posts(scheduler) + scheduler_run_tasks(scheduler) == 0)
            usleep(HANDLER_CHECK_INTERVAL / SHUNT_US);
    if (!server_worker->has_stopped)
        finish_stopping(server_worker);
    if (!outer && server_worker->conns->method_table->pool_count > 0)
        scheduler_run_posts(scheduler); /* the last answers */
    server_conn_set_release(server_worker->conns);
    if (!outer)
        scheduler_run_tasks(scheduler); /* a shared worker may not be progressed again for long */
    scheduler_leave(scheduler, outer);
    worker_release(server_worker->worker);
}
