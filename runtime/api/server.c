/* The making, stopping and freeing of a server. */
#include "api/server.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/services/catalog.h"
#include "api/services/statistics.h"
#include "base/error.h"
#include "base/text.h"
#include "process/exit.h"
#include "process/log.h"
#include "process/standard_streams.h"

#define HANDOVER_LIMIT SHUNT_SECOND

enum {
    WORKERS_MAX = 1024
};

static shunt_status check_options(const shunt_server_options *options)
{
    if (options->workers > WORKERS_MAX)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "a server can have at most %d workers",
                           WORKERS_MAX);
    if (!options->cpus != !options->cpu_count)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "the cpus and cpu_count options go together");
    if (options->worker && (options->workers > 1 || options->cpus || options->wait ||
                            options->worker_init || options->worker_fini))
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "the workers, cpus, wait and hook options are for a server's own "
                           "workers, and cannot go with the worker option");
    return SHUNT_OK;
}

static shunt_status load_options(const shunt_server_options *given, shunt_server_options *options,
                                 struct settings *settings)
{
    shunt_status status = options_copy(options, sizeof *options, given, "shunt_server_options");
    const struct setting_override overrides[] = {
        {SETTING_WAIT, options->wait},
        {SETTING_HANDSHAKE_TIMEOUT, (uint64_t)options->handshake_timeout},
        {SETTING_STALL_TIMEOUT, (uint64_t)options->stall_timeout},
        {SETTING_MAX_MESSAGE, options->max_message},
        {SETTING_STREAM_WINDOW, options->stream_window},
        {SETTING_MAX_CONNECTIONS, options->max_connections},
        {SETTING_MAX_HANDSHAKES, options->max_handshakes},
        {SETTING_MAX_CALLS, options->max_calls},
        {SETTING_MAX_CALLS_PER_CONNECTION, options->max_calls_per_connection},
        {SETTING_MAX_BUFFERED, options->max_buffered},
        {SETTING_MAX_BULK, options->max_bulk},
        {SETTING_BULK_BUDGET, options->bulk_budget},
        {SETTING_REQUIRE_ENCRYPTION, options->require_encryption},
    };

    if (status == SHUNT_OK)
        status = check_options(options);
    return status != SHUNT_OK ? status
                              : settings_load_with(settings, overrides, COUNT_OF(overrides));
}

static shunt_status load_socket_mode(uint32_t option, mode_t *mode)
{
    char text[32], shown[100];

    setting_trimmed(SETTING_SOCKET_MODE, text, sizeof text);
    if (option > ACCESSPERMS)
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "the socket_mode option is %u, but must be at most 0777; write it in "
                           "octal, such as 0660",
                           option);
    *mode = option;
    if (option || !*text)
        return SHUNT_OK;

    unsigned long value = strtoul(text, NULL, 8);
    *mode = (mode_t)value;
    if (!text[strspn(text, "01234567")] && value > 0 && value <= ACCESSPERMS)
        return SHUNT_OK;
    text_escape(shown, sizeof shown, text, strlen(text));
    return shunt_error(SHUNT_INVALID_ARGUMENT,
                       "SHUNT_SOCKET_MODE is \"%s\", but must be an octal mode from 1 to 777, such "
                       "as 660",
                       shown);
}

/*
 * A drain drops clients that are still in their handshake, so that they try another server. One
 * that came by an inherited socket may have no other, and the next server cannot take it over.
 */
static bool awaits_handshakes(shunt_server *server)
{
    shunt_time now = shunt_now();

    if (!server->handover_by)
        server->handover_by = now + HANDOVER_LIMIT;
    return acceptor_has_inherited(&server->acceptor) && server->counts.handshakes > 0 &&
           now < time_min(server->handover_by, server->stop_by);
}

static void stop_workers(struct timer *timer)
{
    shunt_server *server = container_of(timer, shunt_server, handover);

    timer_stop(timer);
    if (awaits_handshakes(server)) {
        timer->fire = stop_workers;
        timer_start(&server->worker->scheduler, timer, SHUNT_MS);
        return;
    }
    for (size_t i = 0; i < server->worker_count; i++)
        server_worker_stop(&server->workers[i], server->stop_by);
}

void server_begin_stopping(shunt_server *server)
{
    acceptor_close(&server->acceptor);
    health_note_stop(server);
    stop_workers(&server->handover);
}

static void on_stop_signal(shunt_watch *watch, uint32_t events)
{
    eventfd_t count;

    (void)events;
    if (eventfd_read(watch->fd, &count) == 0)
        server_begin_stopping(container_of(watch, shunt_server, stop_signal));
}

static void on_counts_changed(struct task *task)
{
    shunt_server *server = container_of(task, shunt_server, counts.changed);

    acceptor_review(&server->acceptor);
    if (server->counts.workers_serving == 0)
        server->has_stopped = true;
}

static shunt_status make_accepting_worker(shunt_server *server, struct settings settings)
{
    shunt_worker *given = server->options.worker;
    shunt_status status;

    if (server->options.workers > 1)
        settings.of[SETTING_WAIT] = SHUNT_WAIT_SLEEP;
    status = given ? worker_share(given) : worker_new(&settings, &server->worker);
    if (status != SHUNT_OK)
        return status;
    if (given)
        server->worker = given;
    server->counts.scheduler = &server->worker->scheduler;
    reserve_standard_streams();
    server->stop_signal.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (server->stop_signal.fd < 0)
        return error_system(errno, "cannot make a server");
    return server->worker->host.watch(&server->worker->host, &server->stop_signal, EPOLLIN);
}

static shunt_status make_workers(shunt_server *server, const struct settings *settings)
{
    size_t count = server->options.workers > 1 ? server->options.workers : 1;

    server->workers = calloc(count, sizeof *server->workers);
    if (!server->workers)
        return error_no_memory();
    for (; server->worker_count < count; server->worker_count++) {
        shunt_worker *worker = server->worker;
        shunt_status status = count == 1 ? worker_share(worker) : worker_new(settings, &worker);

        if (status == SHUNT_OK)
            status = server_worker_init(&server->workers[server->worker_count], worker,
                                        &server->counts, server->method_table, settings, count,
                                        server->worker_count > 0 ? server->workers : NULL);
        if (status != SHUNT_OK)
            return status;
    }
    return SHUNT_OK;
}

static shunt_status assemble(shunt_server *server, const int *cpus, const struct settings *settings)
{
    size_t cpus_size = server->options.cpu_count * sizeof *cpus;
    struct acceptor *acceptor = &server->acceptor;
    shunt_status status = wireup_config_init(&acceptor->config, settings, server->options.lanes);
    int *own_cpus = cpus && cpus_size > 0 ? malloc(cpus_size) : NULL;

    server->options.cpus = own_cpus ? memcpy(own_cpus, cpus, cpus_size) : NULL;
    server->method_table = method_table_new();
    if (status == SHUNT_OK && (!server->method_table || (cpus && !own_cpus)))
        status = error_no_memory();
    if (status == SHUNT_OK)
        status = load_socket_mode(server->options.socket_mode, &acceptor->socket_mode);
    if (status == SHUNT_OK)
        status = wireup_config_secure(&acceptor->config, server->options.credentials, true,
                                      &host_for_any_thread);
    if (status == SHUNT_OK)
        status = admin_register(server, server->options.services);
    if (status == SHUNT_OK)
        status = make_accepting_worker(server, *settings);
    if (status == SHUNT_OK)
        status = make_workers(server, settings);
    if (status != SHUNT_OK)
        return status;
    statistics_offer_page(server);
    acceptor->config.handshake_timeout = settings->of[SETTING_HANDSHAKE_TIMEOUT];
    acceptor->transports = &server->worker->transports;
    acceptor->counts = &server->counts;
    acceptor->method_table = server->method_table;
    acceptor->workers = server->workers;
    acceptor->worker_count = server->worker_count;
    return SHUNT_OK;
}

shunt_status shunt_server_new(const shunt_server_options *given, shunt_server **server)
{
    shunt_server_options options;
    struct settings settings = {0};
    shunt_status status = load_options(given, &options, &settings);

    *server = NULL;
    if (status != SHUNT_OK)
        return status;

    shunt_server *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory();
    *made = (shunt_server){
        .options = options,
        .counts = {.max_connections = (size_t)settings.of[SETTING_MAX_CONNECTIONS],
                   .max_handshakes = (size_t)settings.of[SETTING_MAX_HANDSHAKES],
                   .changed.run = on_counts_changed},
        .stop_signal = {.fd = -1, .ready = on_stop_signal},
        .stop_by = SHUNT_FOREVER,
        .catalog_lock = PTHREAD_MUTEX_INITIALIZER,
        .made_at = shunt_now(),
    };
    health_init(&made->health);
    status = assemble(made, options.cpus, &settings);
    if (status == SHUNT_OK)
        *server = made;
    else
        shunt_server_free(made);
    return status;
}

static bool is_inherited(const shunt_server *server)
{
    return server->worker && scheduler_inherited(&server->worker->scheduler);
}

static bool is_on_own_pool(const shunt_server *server)
{
    for (size_t i = 0; server->method_table && i < server->method_table->pool_count; i++)
        if (server->method_table->pools[i] == handler_pool_current())
            return true;
    return false;
}

void shunt_server_free(shunt_server *server)
{
    if (!server || is_inherited(server))
        return;
    if (server->is_running) {
        log_line(SHUNT_LOG_ERROR,
                 "shunt_server_free() is ignored during shunt_server_run(); "
                 "call shunt_server_stop(), and free it once the run has returned");
        return;
    }
    if (is_on_own_pool(server)) {
        log_line(SHUNT_LOG_ERROR, "shunt_server_free() is ignored on one of the server's own "
                                  "threads; call shunt_server_stop() there");
        return;
    }
    acceptor_close(&server->acceptor);
    timer_stop(&server->handover);
    for (size_t i = 0; i < server->worker_count; i++)
        server_worker_destroy(&server->workers[i]);
    for (size_t i = 0; server->method_table && i < server->method_table->pool_count; i++)
        handler_pool_join(server->method_table->pools[i]);
    acceptor_destroy(&server->acceptor);
    if (server->worker) {
        scheduler_unpost(&server->worker->scheduler, &server->counts.changed);
        server->worker->host.unwatch(&server->worker->host, &server->stop_signal);
        worker_release(server->worker);
    }
    if (server->stop_signal.fd >= 0)
        close(server->stop_signal.fd);
    credentials_release(&server->acceptor.config.credentials);
    health_release(&server->health);
    catalog_free(server->catalog);
    pthread_mutex_destroy(&server->catalog_lock);
    method_table_release(server->method_table);
    free((void *)server->options.cpus);
    free(server->workers);
    free(server);
}

shunt_status shunt_server_listen(shunt_server *server, const char *address)
{
    if (is_inherited(server))
        return error_inherited();
    if (server->has_run || server->stop_by != SHUNT_FOREVER)
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "listen before shunt_server_run(), and before a stop");
    return acceptor_listen(&server->acceptor, address);
}

const char *shunt_server_address(const shunt_server *server, size_t index)
{
    return acceptor_address(&server->acceptor, index);
}

shunt_status shunt_stub_register(shunt_server *server, const shunt_method *const *methods,
                                 const shunt_fn *handlers, size_t count, void *state)
{
    for (size_t i = 0; i < count; i++)
        admin_give_way(server->method_table, methods[i]);
    return method_table_add(server->method_table, methods, handlers, count, state);
}

shunt_status shunt_server_set_delivery(shunt_server *server, const char *method,
                                       shunt_delivery delivery)
{
    return method_table_set_delivery(server->method_table, method, delivery);
}

shunt_status shunt_server_set_allocator(shunt_server *server, const char *method,
                                        const shunt_allocator *allocator)
{
    return method_table_set_allocator(server->method_table, method, allocator);
}

shunt_status shunt_server_set_threads(shunt_server *server, const char *names, unsigned threads)
{
    return is_inherited(server) ? error_inherited()
                                : method_table_set_threads(server->method_table, names, threads);
}

shunt_status shunt_server_on_connection(shunt_server *server, shunt_connection_fn on_open,
                                        shunt_connection_fn on_close, void *arg)
{
    struct connection_hooks *hooks = &server->method_table->hooks;
    shunt_status status = method_table_check_open(server->method_table);

    if (status != SHUNT_OK)
        return status;
    if (hooks->on_open || hooks->on_close)
        return shunt_error(SHUNT_ALREADY_EXISTS, "the server already has hooks for connections");
    *hooks = (struct connection_hooks){on_open, on_close, arg};
    return SHUNT_OK;
}

shunt_status shunt_server_intercept(shunt_server *server, shunt_request_before_fn before,
                                    shunt_request_after_fn after, void *arg)
{
    shunt_status status = method_table_check_open(server->method_table);

    if (status != SHUNT_OK)
        return status;
    return interceptors_add(&server->method_table->interceptors,
                            (struct interceptor){(shunt_fn)before, (shunt_fn)after, arg});
}

/* Only what a signal handler may do. */
static void ask_to_stop(shunt_server *server, shunt_time stop_by)
{
    shunt_time asked = server->stop_by;
    int saved_errno = errno;

    if (is_inherited(server))
        return;
    while (stop_by < asked && !atomic_compare_exchange_weak(&server->stop_by, &asked, stop_by))
        continue;
    eventfd_write(server->stop_signal.fd, 1);
    exit_resume(0);
    errno = saved_errno;
}

void shunt_server_stop(shunt_server *server)
{
    ask_to_stop(server, 0);
}

void shunt_server_drain(shunt_server *server, shunt_time timeout)
{
    ask_to_stop(server,
                time_min(time_add(shunt_now(), timeout > 0 ? timeout : 0), SHUNT_FOREVER - 1));
}

bool shunt_server_stopped(const shunt_server *server)
{
    return server->has_stopped;
}
