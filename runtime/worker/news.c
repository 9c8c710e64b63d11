#include "worker/news.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "worker/round.h"

/* A silent round disarms the worker, and the program's loop may not have woken since. */
static bool may_have_sleeper(const shunt_worker *worker)
{
    return worker->was_armed || worker->has_loop;
}

/* Polling takes the events of the timer and of posts, which the program's loop may be due. */
static void wake_loop(const shunt_worker *worker)
{
    eventfd_write(worker->wake_fd, 1);
}

/* A socket shows its end as a hang-up. A device, such as rdma_cm's, shows it as mere input. */
static bool may_tell_of_end(const shunt_watch *watch)
{
    struct stat status;

    return poll(&(struct pollfd){watch->fd, POLLRDHUP, 0}, 1, 0) != 0 ||
           fstat(watch->fd, &status) != 0 || S_ISCHR(status.st_mode);
}

/* A lane that is being polled may have left the descriptors until it is armed. */
static void arm_pollers(shunt_worker *worker)
{
    worker->poll_fds_at = 0;
    list_for_each (link, &worker->pollers)
        if (poller_at(link)->arm(poller_at(link)))
            list_remove(link);
}

bool worker_peek(shunt_worker *worker)
{
    struct epoll_event events[EVENTS_PER_POLL];

    arm_pollers(worker);

    int count = epoll_wait(worker->epoll_fd, events, EVENTS_PER_POLL, 0);
    if (may_have_sleeper(worker))
        wake_loop(worker);
    if (count < 0 || count == EVENTS_PER_POLL)
        return false;
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr && may_tell_of_end(events[i].data.ptr))
            return false;
    worker->scheduler.stale_at = cpu_ticks() + STALE_AFTER_US * cpu_ticks_per_us();
    return true;
}

bool worker_try_silent_round(shunt_worker *worker)
{
    struct scheduler *scheduler = &worker->scheduler;
    bool had_sleeper = may_have_sleeper(worker);

    if (worker->users > 1U + worker->has_handle || scheduler->callback_count > 0)
        return false;
    scheduler->is_silent = scheduler->in_round = true;
    worker->poll_fds_at = 0;
    worker_round(worker);
    scheduler->is_silent = scheduler->in_round = false;
    if (had_sleeper)
        wake_loop(worker);
    return true;
}
