/* The making and the end of a worker, and what a program can put on one. */
#include "worker/worker.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/error.h"
#include "memory/block_cache.h"
#include "process/standard_streams.h"
#include "server/server_conn.h"

static void close_descriptor(int fd)
{
    if (fd < 0)
        return;
    fork_forgets(fd);
    close(fd);
}

static void close_descriptors(shunt_worker *worker)
{
    close_descriptor(worker->epoll_fd);
    close_descriptor(worker->timer_fd);
    close_descriptor(worker->wake_fd);
}

/* Edge-triggered, so neither ever has to be read. */
static bool watch_for_edges(shunt_worker *worker, int fd)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};

    return fd >= 0 && fork_closes(fd) &&
           epoll_ctl(worker->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static bool open_descriptors(shunt_worker *worker)
{
    reserve_standard_streams();
    worker->timer_fd = worker->wake_fd = -1;
    worker->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (worker->epoll_fd < 0 || !fork_closes(worker->epoll_fd))
        return false;
    worker->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (!watch_for_edges(worker, worker->timer_fd))
        return false;
    worker->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return watch_for_edges(worker, worker->wake_fd);
}

static void destroy(struct scheduler *scheduler)
{
    free(worker_of(scheduler));
}

static shunt_status find_transport(struct bulk_worker *bulk_worker, const char *name,
                                   const shunt_transport **transport, void **context)
{
    const struct transport_context *opened;
    shunt_status status = transport_set_get(
        &container_of(bulk_worker, shunt_worker, bulk_worker)->transports, name, &opened);

    if (status == SHUNT_OK) {
        *transport = opened->transport;
        *context = opened->context;
    }
    return status;
}

shunt_status worker_new(const struct settings *settings, shunt_worker **worker)
{
    shunt_worker *made = aligned_alloc(_Alignof(shunt_worker), sizeof *made);

    if (!made)
        return error_no_memory();
    *made = (shunt_worker){
        .users = 1,
        .wait = (shunt_wait_mode)settings->of[SETTING_WAIT],
        .spin_time = settings->of[SETTING_SPIN_TIME],
        .transports = {.scheduler = &made->scheduler, .host = &made->host},
        .settings = *settings,
    };
    if (!open_descriptors(made)) {
        shunt_status status = error_system(errno, "cannot make a worker");

        close_descriptors(made);
        free(made);
        return status;
    }
    scheduler_init(&made->scheduler, made->wake_fd, destroy);
    made->scheduler.may_spin = made->wait != SHUNT_WAIT_SLEEP;
    list_init(&made->pollers);
    host_init(&made->host);
    bulk_worker_init(&made->bulk_worker, &made->scheduler, &made->settings);
    made->bulk_worker.find_transport = find_transport;
    block_cache_add_user();
    *worker = made;
    return SHUNT_OK;
}

shunt_status shunt_worker_new(const shunt_worker_options *given, shunt_worker **worker)
{
    shunt_worker_options options;
    struct settings settings;
    shunt_status status = options_copy(&options, sizeof options, given, "shunt_worker_options");
    const struct setting_override overrides[] = {
        {SETTING_WAIT, options.wait},
        {SETTING_SPIN_TIME, (uint64_t)options.spin_time},
    };

    *worker = NULL;
    if (status == SHUNT_OK)
        status = settings_load_with(&settings, overrides, COUNT_OF(overrides));
    if (status == SHUNT_OK)
        status = worker_new(&settings, worker);
    if (*worker)
        (*worker)->has_handle = true;
    return status;
}

shunt_status worker_share(shunt_worker *worker)
{
    if (scheduler_inherited(&worker->scheduler))
        return error_inherited();
    if (worker->scheduler.background)
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "a background channel's worker cannot be shared");
    if (worker->users == 0)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "the worker has been freed");
    worker->users++;
    return SHUNT_OK;
}

static void tear_down(shunt_worker *worker)
{
    struct scheduler *scheduler = &worker->scheduler;
    uintptr_t outer = scheduler_enter(scheduler);

    bulk_worker_close(&worker->bulk_worker);
    while (scheduler_run_posts(scheduler) + scheduler_run_tasks(scheduler))
        continue; /* lanes close in tasks, and their contexts must outlast them */
    scheduler_leave(scheduler, outer);
    owner_retire(scheduler);
    transport_set_close(&worker->transports);
    scheduler_disarm(scheduler);
    close_descriptors(worker);
    scheduler_retire(scheduler);
    block_cache_remove_user();
}

void worker_tear_down_and_release(shunt_worker *worker)
{
    scheduler_leave(&worker->scheduler, 0);
    tear_down(worker);
}

void worker_release(shunt_worker *worker)
{
    if (--worker->users == 0 && !worker->scheduler.in_round)
        tear_down(worker);
}

void shunt_worker_free(shunt_worker *worker)
{
    if (!worker || scheduler_inherited(&worker->scheduler))
        return;
    worker->has_handle = false;
    worker_release(worker);
}

int shunt_worker_fd(const shunt_worker *worker)
{
    return scheduler_inherited(&worker->scheduler) ? -1 : worker->epoll_fd;
}

void shunt_worker_set_data(shunt_worker *worker, void *data)
{
    worker->data = data;
}

void *shunt_worker_data(const shunt_worker *worker)
{
    return worker->data;
}

shunt_worker *shunt_connection_worker(const shunt_connection *connection)
{
    return worker_of(server_conn_of(connection)->conns->scheduler);
}

shunt_worker *shunt_request_worker(const shunt_request *rq)
{
    return worker_of(rq->scheduler);
}

struct user_post {
    struct task task;
    shunt_worker *worker;
    void (*fn)(void *arg);
    void *arg;
};

static void run_user_post(struct task *task)
{
    struct user_post post = *container_of(task, struct user_post, task);

    free(task);
    post.worker->user_posts--;
    post.fn(post.arg);
}

shunt_status shunt_worker_post(shunt_worker *worker, void (*fn)(void *arg), void *arg)
{
    if (scheduler_inherited(&worker->scheduler))
        return error_inherited();

    struct user_post *post = malloc(sizeof *post);
    if (!post)
        return error_no_memory();
    *post = (struct user_post){{.run = run_user_post}, worker, fn, arg};
    /* Before the check, so that whoever sets the flag sees one or the other. */
    worker->user_posts++;
    if (worker->refuses_posts) {
        worker->user_posts--;
        free(post);
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "the worker's server has stopped, and its worker_fini has begun");
    }
    scheduler_post(&worker->scheduler, &post->task);
    return SHUNT_OK;
}

struct shunt_timer {
    struct timer timer;
    struct scheduler *scheduler;
    shunt_time delay;
    void (*fn)(void *arg);
    void *arg;
};

static void fire_user_timer(struct timer *timer)
{
    const shunt_timer *user_timer = container_of(timer, shunt_timer, timer);

    if (!worker_of(user_timer->scheduler)->ignores_timers)
        user_timer->fn(user_timer->arg);
}

shunt_timer *shunt_timer_new(shunt_worker *worker, void (*fn)(void *arg), void *arg)
{
    shunt_timer *timer = malloc(sizeof *timer);

    if (!timer)
        return NULL;
    *timer = (shunt_timer){{.fire = fire_user_timer}, &worker->scheduler, 0, fn, arg};
    timer->scheduler->callback_count++;
    scheduler_hold(timer->scheduler);
    return timer;
}

static void start_user_timer(void *arg)
{
    shunt_timer *timer = arg;

    timer_start(timer->scheduler, &timer->timer, timer->delay);
}

static void stop_user_timer(void *timer)
{
    timer_stop(&((shunt_timer *)timer)->timer);
}

static bool change_timer(shunt_timer *timer, void (*change)(void *timer))
{
    if (scheduler_inherited(timer->scheduler))
        return false;
    if (owner_run(timer->scheduler, change, timer))
        return true;
    log_line(SHUNT_LOG_ERROR, "a change to a timer is ignored: %s", shunt_last_error());
    return false;
}

void shunt_timer_start(shunt_timer *timer, shunt_time delay)
{
    timer->delay = delay;
    change_timer(timer, start_user_timer);
}

void shunt_timer_stop(shunt_timer *timer)
{
    change_timer(timer, stop_user_timer);
}

void shunt_timer_free(shunt_timer *timer)
{
    if (!timer || !change_timer(timer, stop_user_timer))
        return;
    timer->scheduler->callback_count--;
    scheduler_release(timer->scheduler);
    free(timer);
}
