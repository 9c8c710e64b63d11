#include "api/keepalive.h"

#include <unistd.h>

#include "process/exit.h"
#include "process/log.h"
#include "process/thread.h"
#include "worker/news.h"
#include "worker/wait.h"

enum {
    INTERVAL_US = 500 * 1000,
    ROUNDS_MAX = 64 /* a PING may lie behind a window of messages */
};

/* The thread holds the lock while it only tries a worker's, so an owner may wait for this one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list watched = {&watched, &watched};
static bool has_thread;

static void forget_in_child(void)
{
    list_init(&watched);
    has_thread = false;
    pthread_mutex_init(&lock, NULL);
}

static void prepare_for_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* As the owner, which keeps the channel from being closed. */
static void progress(struct keepalive *keepalive)
{
    struct scheduler *scheduler = keepalive->queue->scheduler;

    for (unsigned round = 0; round < ROUNDS_MAX; round++) {
        uint64_t work = scheduler->work_count;

        if (scheduler_has_posts(scheduler) || call_queue_may_call_back(keepalive->queue) ||
            !worker_try_silent_round(worker_of(scheduler)) || scheduler->work_count == work)
            return;
    }
}

static bool take_if_unattended(struct keepalive *keepalive)
{
    struct scheduler *scheduler = keepalive->queue->scheduler;
    uint64_t before = keepalive->visits;

    keepalive->visits = scheduler->visits;
    return keepalive->visits == before && owner_try_acquire(scheduler);
}

/* Each goes to the back of the list, which may change while the lock is let go. */
static void look_at_all_locked(void)
{
    struct list due;

    list_init(&due);
    list_move_all(&due, &watched);
    for (struct list *link; (link = list_pop(&due));) {
        struct keepalive *keepalive = container_of(link, struct keepalive, link);
        struct scheduler *scheduler = keepalive->queue->scheduler;

        list_append(&watched, link);
        if (!take_if_unattended(keepalive))
            continue;
        pthread_mutex_unlock(&lock);
        if (list_empty(&scheduler->waiters) && !scheduler->armed_by)
            progress(keepalive);
        owner_release(scheduler);
        pthread_mutex_lock(&lock);
    }
}

static void *run(void *arg)
{
    for (bool goes_on = true; goes_on;) {
        exit_note_idle();
        usleep(INTERVAL_US);
        exit_checkpoint();
        pthread_mutex_lock(&lock);
        look_at_all_locked();
        goes_on = has_thread = !list_empty(&watched);
        pthread_mutex_unlock(&lock);
    }
    return arg;
}

void keepalive_start(struct keepalive *keepalive, struct call_queue *queue)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_t thread;

    if (keepalive->queue)
        return;
    pthread_once(&once, prepare_for_forks);
    pthread_mutex_lock(&lock);
    keepalive->queue = queue;
    list_append(&watched, &keepalive->link);

    bool starts = !has_thread;
    has_thread = true;
    pthread_mutex_unlock(&lock);
    if (!starts)
        return;
    if (thread_start(&thread, "shunt-keepalive", run, NULL) == SHUNT_OK) {
        pthread_detach(thread);
        return;
    }
    log_line(SHUNT_LOG_WARN, "a gRPC server's PINGs are answered only during calls: %s",
             shunt_last_error());
    pthread_mutex_lock(&lock);
    has_thread = false;
    pthread_mutex_unlock(&lock);
}

void keepalive_stop(struct keepalive *keepalive)
{
    if (!keepalive->queue)
        return;
    pthread_mutex_lock(&lock);
    list_remove(&keepalive->link);
    keepalive->queue = NULL;
    pthread_mutex_unlock(&lock);
}
