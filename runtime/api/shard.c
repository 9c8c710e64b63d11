#include "api/shard.h"

#include "base/error.h"
#include "process/log.h"
#include "server/responder.h"

/* Calls that cross the goodbye are still served for this long, so that a restart fails none. */
#define GRACE (250 * SHUNT_MS)
#define DRAIN_TICK (5 * SHUNT_MS)

static void count_departure(void *owner)
{
    struct shard *shard = owner;

    shard->load--;
    shard->census->connections--;
}

static void on_greeted(struct greeter *greeter, shunt_lane *lane, const struct terms *terms)
{
    struct shard *shard = container_of(greeter, struct shard, greeter);
    struct census *census = shard->census;

    if (lane && !responder_open(shard->dispatcher, lane, terms)) {
        log_line(warning_level(&shard->worker->scheduler),
                 "dropped the client at %s: out of memory", terms->peer);
        lane_abandon(&shard->worker->scheduler, lane);
        lane = NULL;
    }
    if (!lane) {
        counter_add(&shard->dispatcher->stats.failed_handshakes, 1);
        count_departure(shard);
    }
    if (census->handshakes-- >= census->max_handshakes)
        scheduler_post(census->scheduler, &census->changed);
}

static bool is_crowded(struct greeter *greeter)
{
    const struct census *census = container_of(greeter, struct shard, greeter)->census;

    return census->handshakes >= census->max_handshakes;
}

static shunt_status adopt(struct shard *shard, const struct arrival *arrival, shunt_lane **lane)
{
    const struct driver *driver;
    shunt_status status = site_driver(&shard->worker->site, arrival->transport->name, &driver);

    if (status == SHUNT_OK)
        return arrival->transport->cm->adopt(driver->context, arrival->incoming, lane);
    arrival->transport->cm->reject(arrival->incoming);
    return status;
}

static void greet(struct arrival *arrival)
{
    struct shard *shard = arrival->shard;
    shunt_lane *lane = NULL;

    if (shard->is_told_to_stop) {
        arrival->transport->cm->reject(arrival->incoming);
        on_greeted(&shard->greeter, NULL, NULL);
    } else if (adopt(shard, arrival, &lane) != SHUNT_OK) {
        log_line(warning_level(&shard->worker->scheduler), "dropped a new %s connection: %s",
                 arrival->transport->name, shunt_last_error());
        on_greeted(&shard->greeter, NULL, NULL);
    } else {
        greeter_start(&shard->greeter, lane, arrival->transport->name, arrival->plan,
                      arrival->refusal);
    }
    free(arrival);
}

static void run_greet(struct task *task)
{
    greet(container_of(task, struct arrival, task));
}

void shard_receive(struct shard *shard, struct arrival *arrival)
{
    shard->load++;
    shard->census->connections++;
    shard->census->handshakes++;
    arrival->shard = shard;
    arrival->task = (struct task){.run = run_greet};
    if (shard->census->scheduler == &shard->worker->scheduler)
        greet(arrival);
    else
        scheduler_post(&shard->worker->scheduler, &arrival->task);
}

/* Cancelling requests comes last, because their callbacks may free the server. */
static void stop_now(struct shard *shard)
{
    struct dispatcher *dispatcher = shard->dispatcher;

    shard->has_stopped = true;
    shard->is_told_to_stop = true;
    timer_stop(&shard->drain_tick);
    greeter_stop(&shard->greeter);
    dispatcher->connection_closed = NULL;
    shard->census->shards_serving--;
    scheduler_post(shard->census->scheduler, &shard->census->changed);
    dispatcher_close_all(dispatcher);
}

static void check_drain(struct timer *timer)
{
    struct shard *shard = container_of(timer, struct shard, drain_tick);
    struct dispatcher *dispatcher = shard->dispatcher;
    struct scheduler *scheduler = &shard->worker->scheduler;
    shunt_time now = scheduler_now(scheduler);

    dispatcher->is_refusing = now - shard->draining_since >= GRACE;
    if (dispatcher->is_refusing)
        dispatcher_close_idle(dispatcher);
    if (!list_empty(&dispatcher->responders) && now < shard->stop_by) {
        timer_start_at(scheduler, timer, time_min(now + DRAIN_TICK, shard->stop_by));
        return;
    }
    if (shard->stop_by > 0 && dispatcher->call_count > 0 && !list_empty(&dispatcher->responders))
        log_line(SHUNT_LOG_WARN,
                 "the drain's time is up with %zu calls in flight; they are cancelled",
                 dispatcher->call_count);
    stop_now(shard);
}

static void begin_stopping(struct task *task)
{
    struct shard *shard = container_of(task, struct shard, stop);

    if (shard->has_stopped)
        return;
    if (!shard->draining_since) {
        shard->draining_since = scheduler_now(&shard->worker->scheduler);
        greeter_stop(&shard->greeter);
        if (shard->stop_by > 0)
            dispatcher_say_goodbye(shard->dispatcher);
    }
    check_drain(&shard->drain_tick);
}

void shard_stop(struct shard *shard, shunt_time stop_by)
{
    shard->stop_by = time_min(shard->stop_by, stop_by);
    shard->is_told_to_stop = true;
    scheduler_post(&shard->worker->scheduler, &shard->stop);
}

static size_t share_of(int64_t total, size_t shard_count)
{
    return ((size_t)total + shard_count - 1) / shard_count;
}

shunt_status shard_init(struct shard *shard, shunt_worker *worker, struct census *census,
                        struct catalog *catalog, const struct settings *settings,
                        size_t shard_count)
{
    struct dispatcher *dispatcher = dispatcher_new(
        &worker->depot, catalog, share_of(settings->of[SETTING_MAX_BUFFERED], shard_count),
        share_of(settings->of[SETTING_BULK_BUDGET], shard_count));

    if (!dispatcher) {
        worker_release(worker);
        return error_no_memory();
    }
    dispatcher->max_calls = share_of(settings->of[SETTING_MAX_CALLS], shard_count);
    dispatcher->max_bulk = (uint64_t)settings->of[SETTING_MAX_BULK];
    dispatcher->stall_timeout = settings->of[SETTING_STALL_TIMEOUT];
    dispatcher->connection_closed = count_departure;
    dispatcher->owner = shard;
    *shard = (struct shard){
        .worker = worker,
        .census = census,
        .dispatcher = dispatcher,
        .greeter = {.site = &worker->site,
                    .stats = &dispatcher->stats,
                    .done = on_greeted,
                    .is_crowded = is_crowded},
        .stop_by = SHUNT_FOREVER,
        .stop.run = begin_stopping,
        .drain_tick.fire = check_drain,
    };
    list_init(&shard->greeter.greetings);
    census->shards_serving++;
    return SHUNT_OK;
}

void shard_destroy(struct shard *shard)
{
    struct scheduler *scheduler = &shard->worker->scheduler;
    uintptr_t outer = scheduler_enter(scheduler);

    scheduler_unpost(scheduler, &shard->stop);
    if (!shard->has_stopped)
        stop_now(shard);
    dispatcher_release(shard->dispatcher);
    if (!outer)
        scheduler_run_tasks(scheduler); /* a shared worker may not be progressed again for long */
    scheduler_leave(scheduler, outer);
    worker_release(shard->worker);
}
