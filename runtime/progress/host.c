/* The services that a worker gives its transports. */
#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/standard_streams.h"
#include "base/warnings.h"
#include "memory/kinds.h"
#include "progress/worker.h"
#include "wireup/registry.h"

enum {
    CLOSE_WATCH_US = 1000
};

struct watch_state {
    uint64_t is_watched;
    uint64_t events;
};

_Static_assert(sizeof(struct watch_state) <= sizeof((shunt_watch *)0)->host_state, "it fits");
_Static_assert(sizeof(struct timer) <= sizeof((shunt_alarm *)0)->host_state, "it fits");
_Static_assert(sizeof(struct poller_state) <= sizeof((shunt_poller *)0)->host_state, "it fits");

static shunt_worker *worker_with(shunt_host *host)
{
    return container_of(host, shunt_worker, host);
}

static const char *get_setting(const char *name)
{
    enum setting setting = setting_named(name);

    return setting == SETTING_COUNT ? secure_getenv(name) : setting_text(setting);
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
    worker->look_at = 0;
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

shunt_host host_for_any_thread = {
    .size = sizeof host_for_any_thread,
    .error = shunt_error,
    .last_error = shunt_last_error,
    .system_error = error_system,
    .log = log_rationed,
    .setting = get_setting,
    .memory_kind = memory_kind,
    .reserve_standard_streams = reserve_standard_streams,
    .block_forks = fork_block,
    .unblock_forks = fork_unblock,
};

shunt_status memory_kind_load(const char *name, const shunt_memory_ops **ops)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t started; /* a bit for each kind */
    const shunt_transport *transport;
    shunt_status status = transport_find(name, &transport);

    if (status != SHUNT_OK)
        return shunt_error(SHUNT_UNAVAILABLE, "%s", shunt_last_error());
    if (!transport->memory || !memory_kind_name(transport->memory->kind))
        return shunt_error(SHUNT_UNAVAILABLE, "the %s plugin brings no kind of memory", name);
    fork_block();
    pthread_mutex_lock(&lock);
    if (!(started & (uint64_t)1 << transport->memory->kind))
        transport->memory->init(&host_for_any_thread);
    started |= (uint64_t)1 << transport->memory->kind;
    pthread_mutex_unlock(&lock);
    fork_unblock();
    *ops = transport->memory;
    return SHUNT_OK;
}

void host_init(shunt_host *host)
{
    *host = host_for_any_thread;
    host->setting_number = get_setting_number;
    host->watch = start_watch;
    host->unwatch = end_watch;
    host->watch_closely = watch_closely;
    host->alarm_start = start_alarm;
    host->alarm_stop = stop_alarm;
    host->activate = activate;
    host->deactivate = deactivate;
}
