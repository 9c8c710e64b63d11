/* shunt_server_run(): a server's threads, their pinning and their hooks. */
#include <semaphore.h>
#include <stdio.h>

#include "api/server.h"
#include "base/error.h"
#include "process/exit.h"
#include "process/thread.h"
#include "worker/wait.h"

/* The thread of one server_worker. */
struct runner {
    shunt_server *server;
    unsigned index;
    pthread_t thread;
    sem_t is_prepared;
    shunt_status status;
    char error[ERROR_TEXT_MAX];
};

static shunt_status prepare(shunt_server *server, unsigned index)
{
    const shunt_server_options *options = &server->options;
    shunt_status status = SHUNT_OK;

    if (options->cpus)
        status = thread_pin(options->cpus[index % options->cpu_count]);
    if (status == SHUNT_OK && options->worker_init)
        status = options->worker_init(server->workers[index].worker, index, options->hook_arg);
    exception_barrier();
    return status;
}

static bool worker_has_stopped(void *server_worker)
{
    return ((const struct server_worker *)server_worker)->has_stopped;
}

static bool server_has_stopped(void *server)
{
    return shunt_server_stopped(server);
}

/* Nobody progresses the worker until the server is freed, so a later read would never end. */
static void end_reads(shunt_worker *worker)
{
    worker->bulk_worker.refuses_reads = true;
    while (worker->bulk_worker.reads_from_anywhere > 0)
        worker_progress(worker);
}

/* The rounds around the hook run what the stop and the hook have left for the worker to do. */
static void finish_worker(shunt_server *server, unsigned index)
{
    shunt_worker *worker = server->workers[index].worker;

    if (!server->options.worker)
        end_reads(worker);
    worker_progress(worker);
    if (!server->options.worker_fini)
        return;
    worker->refuses_posts = true;
    while (worker->user_posts > 0)
        worker_progress(worker);
    server->options.worker_fini(worker, index, server->options.hook_arg);
    exception_barrier();
    worker->ignores_timers = true;
    worker_progress(worker);
}

static void *run_worker(void *arg)
{
    struct runner *runner = arg;
    struct server_worker *server_worker = &runner->server->workers[runner->index];

    runner->status = prepare(runner->server, runner->index);
    snprintf(runner->error, sizeof runner->error, "%s", shunt_last_error());
    sem_post(&runner->is_prepared);
    if (runner->status == SHUNT_OK) {
        worker_run_until(server_worker->worker, worker_has_stopped, server_worker);
        finish_worker(runner->server, runner->index);
    }
    return NULL;
}

/* Inits run one after another, so hooks need no lock to fill in what the workers share. */
static shunt_status start_runner(struct runner *runner)
{
    char name[24];

    snprintf(name, sizeof name, "shunt-%u", runner->index);
    sem_init(&runner->is_prepared, 0, 0);

    shunt_status status = thread_start(&runner->thread, name, run_worker, runner);
    while (status == SHUNT_OK && sem_wait(&runner->is_prepared) != 0)
        continue;
    if (status == SHUNT_OK && runner->status != SHUNT_OK) {
        pthread_join(runner->thread, NULL);
        status = shunt_error(runner->status, "%s", runner->error);
    }
    sem_destroy(&runner->is_prepared);
    return status;
}

static shunt_status run_on_threads(shunt_server *server)
{
    struct runner *runners = calloc(server->worker_count, sizeof *runners);
    shunt_status status = SHUNT_OK;
    unsigned started = 0;

    if (!runners)
        return error_no_memory();
    while (started < server->worker_count && status == SHUNT_OK) {
        runners[started] = (struct runner){.server = server, .index = started};
        status = start_runner(&runners[started]);
        started += status == SHUNT_OK;
    }
    if (status == SHUNT_OK) {
        worker_run_until(server->worker, server_has_stopped, server);
    } else {
        server->stop_by = 0;
        server_begin_stopping(server);
    }
    exit_note_idle();
    for (unsigned i = 0; i < started; i++)
        pthread_join(runners[i].thread, NULL);
    free(runners);
    return status;
}

static shunt_status run_here(shunt_server *server)
{
    cpu_set_t cpus;
    bool restores =
        server->options.cpus && pthread_getaffinity_np(pthread_self(), sizeof cpus, &cpus) == 0;

    server->acceptor.is_held = true; /* the hook may progress the worker */
    acceptor_review(&server->acceptor);

    shunt_status status = prepare(server, 0);
    server->acceptor.is_held = false;
    acceptor_review(&server->acceptor);

    if (status == SHUNT_OK) {
        worker_run_until(server->worker, server_has_stopped, server);
        finish_worker(server, 0);
    }
    if (restores)
        pthread_setaffinity_np(pthread_self(), sizeof cpus, &cpus);
    return status;
}

struct run {
    shunt_server *server;
    shunt_status status;
};

static void *run_server(void *arg)
{
    struct run *run = arg;

    run->status =
        run->server->worker_count > 1 ? run_on_threads(run->server) : run_here(run->server);
    return NULL;
}

shunt_status shunt_server_run(shunt_server *server)
{
    struct run run = {.server = server};
    shunt_status status = worker_check_blocking(server->worker);

    if (status != SHUNT_OK)
        return status;
    if (server->has_run)
        return shunt_error(SHUNT_FAILED_PRECONDITION, "a server runs only once; make a new one");
    if (!shunt_server_address(server, 0))
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "the server listens nowhere; call shunt_server_listen() first, "
                           "and check its result");
    server->has_run = true;
    server->is_running = true;
    method_table_freeze(server->method_table);
    exit_prepare();
    exit_run_pausable(run_server, &run);
    server->is_running = false;
    return run.status;
}
