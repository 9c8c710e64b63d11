#include "worker/news.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "worker/round.h"

enum news {
    NEWS_NONE,
    NEWS_INPUT, /* frames may wait, but no connection has ended */
    NEWS_END,   /* one may have */
};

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
static enum news arm_pollers(shunt_worker *worker)
{
    enum news news = NEWS_NONE;

    worker->poll_fds_at = 0;
    list_for_each (link, &worker->pollers) {
        if (poller_at(link)->arm(poller_at(link)))
            list_remove(link);
        else
            news = NEWS_INPUT;
    }
    return news;
}

static enum news find_news(shunt_worker *worker)
{
    enum news news = arm_pollers(worker);
    struct epoll_event events[EVENTS_PER_POLL];
    int count = epoll_wait(worker->epoll_fd, events, EVENTS_PER_POLL, 0);

    if (worker->was_armed)
        wake_loop(worker);
    if (count < 0 || count == EVENTS_PER_POLL)
        return NEWS_END;
    for (int i = 0; i < count && news != NEWS_END; i++)
        if (events[i].data.ptr)
            news = may_tell_of_end(events[i].data.ptr) ? NEWS_END : NEWS_INPUT;
    return news;
}

bool worker_peek(shunt_worker *worker, bool expects_input)
{
    if (find_news(worker) > (expects_input ? NEWS_INPUT : NEWS_NONE))
        return false;
    worker->scheduler.stale_at = cpu_ticks() + STALE_AFTER_US * cpu_ticks_per_us();
    return true;
}

bool worker_try_silent_round(shunt_worker *worker)
{
    struct scheduler *scheduler = &worker->scheduler;
    bool was_armed = worker->was_armed;

    if (worker->users > 1U + worker->has_handle || scheduler->callback_count > 0)
        return false;
    scheduler->is_silent = scheduler->in_round = true;
    worker->poll_fds_at = 0;
    worker_round(worker);
    scheduler->is_silent = scheduler->in_round = false;
    if (was_armed)
        wake_loop(worker);
    return true;
}
