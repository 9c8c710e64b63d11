#ifndef WORKER_WORKER_H
#define WORKER_WORKER_H

#include <sys/epoll.h>

#include <shunt/worker.h>

#include "bulk/bulk_worker.h"
#include "memory/kinds.h"
#include "plugin/transport_set.h"
#include "process/settings.h"
#include "sched/owner.h"

enum {
    EVENTS_PER_POLL = 64
};

/* What the worker keeps in a shunt_poller's `host_state`. */
struct poller_state {
    struct list link; /* linked while active */
    uint64_t work;    /* what it has done since the last check for idle pollers */
};

static inline struct poller_state *poller_state(shunt_poller *poller)
{
    return (struct poller_state *)poller->host_state;
}

static inline shunt_poller *poller_at(struct list *link)
{
    return container_of(link, shunt_poller, host_state);
}

/* Whether spinning has paid lately; see wait.c. */
struct spin_record {
    unsigned skips_left, skips_after_miss;
    unsigned short_sleeps, short_sleeps_to_resume;
    bool missed_for_idleness, has_resumed_early;
};

struct shunt_worker {
    struct scheduler scheduler;
    struct list pollers;
    uint64_t poll_fds_at;   /* the tick at which descriptors and timers are next due */
    uint64_t closely_until; /* up to this tick every round polls them */
    bool was_armed;
    bool has_loop; /* the program has armed it, and may sleep until the descriptor is readable */
    bool has_dense_traffic; /* as of a millisecond ago */
    unsigned users;         /* the program's handle, and each channel and server */
    bool has_handle;
    shunt_wait_mode wait;
    shunt_time spin_time;
    struct spin_record spins;

    shunt_time polled_fds_at, idle_check_at;
    struct timer trim;   /* of the block cache */
    shunt_time alarm_at; /* what `timer_fd` is set for */
    int epoll_fd, timer_fd, wake_fd;
    unsigned watch_changes;
    int event_count; /* of the poll in progress; an unwatch clears its entries */
    struct epoll_event events[EVENTS_PER_POLL];

    shunt_host host;
    struct transport_set transports;
    struct bulk_worker bulk_worker;
    struct settings settings;
    struct waiter background;
    void *data;
    atomic_size_t user_posts; /* that are being made, or have yet to run */
    atomic_bool refuses_posts;
    bool ignores_timers; /* the program's */
};

static inline shunt_worker *worker_of(struct scheduler *scheduler)
{
    return container_of(scheduler, shunt_worker, scheduler);
}

/* With one user. */
shunt_status worker_new(const struct settings *settings, shunt_worker **worker);

/* Makes the caller one more user of a worker that the program supplied. */
shunt_status worker_share(shunt_worker *worker);

/* Inside a round, the worker goes only when that ends. */
void worker_release(shunt_worker *worker);

/* For the owner of a worker that has no user left. */
void worker_tear_down_and_release(shunt_worker *worker);

void host_init(shunt_host *host);

#endif
