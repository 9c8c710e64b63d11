/* The services that a worker gives its transports. */
#include <errno.h>

#include "base/error.h"
#include "sched/timeout.h"
#include "worker/worker.h"

enum {
    CLOSE_WATCH_US = 1000
};

struct watch_state {
    uint64_t is_watched;
    uint64_t events;
};

_Static_assert(sizeof(struct watch_state) <= sizeof((shunt_watch *)0)->host_state, "it fits");
_Static_assert(sizeof(struct timeout) <= sizeof((shunt_alarm *)0)->host_state, "it fits");
_Static_assert(sizeof(struct poller_state) <= sizeof((shunt_poller *)0)->host_state, "it fits");

static shunt_worker *worker_with(shunt_host *host)
{
    return container_of(host, shunt_worker, host);
}

static int64_t get_setting_number(shunt_host *host, const char *name)
{
    enum setting setting = setting_named(name);

    return setting == SETTING_COUNT ? 0 : worker_with(host)->settings.of[setting];
}

/* Even with no events, epoll would be called for every packet, so the descriptor leaves it. */
static int set_events(shunt_host *host, shunt_watch *watch, uint32_t events)
{
    struct watch_state *state = (struct watch_state *)watch->host_state;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    int operation = !events ? EPOLL_CTL_DEL : state->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

    if (state->events != events &&
        epoll_ctl(worker_with(host)->epoll_fd, operation, watch->fd, &event) != 0 && events)
        return errno;
    worker_with(host)->watch_changes += state->events != events;
    state->events = events;
    return 0;
}

static shunt_status start_watch(shunt_host *host, shunt_watch *watch, uint32_t epoll_events)
{
    struct watch_state *state = (struct watch_state *)watch->host_state;

    if (!state->is_watched && !fork_closes(watch->fd))
        return error_no_memory();

    int error = set_events(host, watch, epoll_events);
    if (error && !state->is_watched)
        fork_forgets(watch->fd);
    state->is_watched |= !error;
    return error ? error_system(error, "cannot watch a descriptor") : SHUNT_OK;
}

static void end_watch(shunt_host *host, shunt_watch *watch)
{
    struct watch_state *state = (struct watch_state *)watch->host_state;
    shunt_worker *worker = worker_with(host);

    if (!state->is_watched)
        return;
    state->is_watched = false;
    set_events(host, watch, 0);
    fork_forgets(watch->fd);
    for (int i = 0; i < worker->event_count; i++)
        if (worker->events[i].data.ptr == watch)
            worker->events[i].data.ptr = NULL;
}

static void watch_closely(shunt_host *host)
{
    shunt_worker *worker = worker_with(host);

    worker->closely_until = cpu_ticks() + CLOSE_WATCH_US * cpu_ticks_per_us();
    worker->poll_fds_at = 0;
}

static void ring_alarm(struct timer *timer)
{
    shunt_alarm *alarm = container_of(timer, shunt_alarm, host_state);

    alarm->ring(alarm);
}

static void start_alarm(shunt_host *host, shunt_alarm *alarm, shunt_time delay)
{
    struct timer *timer = (struct timer *)alarm->host_state;

    timer->fire = ring_alarm;
    timer_start(&worker_with(host)->scheduler, timer, delay);
}

static void ring_timeout(struct timer *timer)
{
    struct scheduler *scheduler = container_of(timer->newest, struct scheduler, timers.newest);

    if (timeout_has_expired(scheduler, container_of(timer, struct timeout, timer)))
        ring_alarm(timer);
}

static void start_timeout(shunt_host *host, shunt_alarm *alarm, shunt_time delay)
{
    struct timeout *timeout = (struct timeout *)alarm->host_state;

    timeout->timer.fire = ring_timeout;
    timeout_start(&worker_with(host)->scheduler, timeout, delay);
}

static void stop_alarm(shunt_host *host, shunt_alarm *alarm)
{
    (void)host;
    timer_stop((struct timer *)alarm->host_state);
}

static void activate(shunt_host *host, shunt_poller *poller)
{
    struct poller_state *state = poller_state(poller);
    shunt_worker *worker = worker_with(host);

    if (list_linked(&state->link))
        return;
    state->work = 1;
    list_append(&worker->pollers, &state->link);
    if (worker->scheduler.armed)
        scheduler_wake(&worker->scheduler);
}

static void deactivate(shunt_host *host, shunt_poller *poller)
{
    (void)host;
    list_remove(&poller_state(poller)->link);
}

void host_init(shunt_host *host)
{
    *host = host_for_any_thread;
    host->setting_number = get_setting_number;
    host->watch = start_watch;
    host->unwatch = end_watch;
    host->watch_closely = watch_closely;
    host->alarm_start = start_alarm;
    host->timeout_start = start_timeout;
    host->alarm_stop = stop_alarm;
    host->activate = activate;
    host->deactivate = deactivate;
}
