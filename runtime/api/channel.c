/* A channel joins a call_queue, a connector and a worker. */
#include <stdio.h>

#include "api/keepalive.h"
#include "api/stats.h"
#include "base/text.h"
#include "process/log.h"
#include "process/thread.h"
#include "server/request.h"
#include "wireup/connect/connector.h"
#include "worker/news.h"
#include "worker/wait.h"

struct shunt_channel {
    struct call_queue queue; /* its last reference frees the channel */
    shunt_worker *worker;
    shunt_state_fn on_state;
    void *on_state_arg;
    shunt_channel_state told_state;
    struct task tell_state;
    bool wants_thread;
    struct keepalive keepalive;
    pthread_t thread;
    _Atomic shunt_channel_state state;
    const char *_Atomic lane;
    pthread_mutex_t lock; /* guards the next */
    char *explanation;
    char *bulk_news; /* its last lines, which stay until the next change of state */
    struct rail_list rail_list;
    struct connector connector;
};

static const char *state_name(shunt_channel_state state)
{
    return state == SHUNT_CHANNEL_READY    ? "ready"
           : state == SHUNT_CHANNEL_FAILED ? "failed"
                                           : "connecting";
}

static void set_explanation(shunt_channel *channel, const char *text)
{
    char *copy = strdup(text);

    pthread_mutex_lock(&channel->lock);
    free(channel->explanation);
    channel->explanation = copy;
    pthread_mutex_unlock(&channel->lock);
}

static const char *reason_for(const shunt_channel *channel, shunt_channel_state state)
{
    return state == SHUNT_CHANNEL_READY ? "" : channel->connector.failure_text;
}

static void publish_explanation(shunt_channel *channel, shunt_channel_state state)
{
    const char *why = reason_for(channel, state);
    char text[SHUNT_EXPLAIN_MAX];

    snprintf(text, sizeof text, "state: %s%s%s\n", state_name(state), *why ? ": " : "", why);
    connector_explain(&channel->connector, text, sizeof text);
    if (channel->bulk_news)
        text_append(text, sizeof text, "%s", channel->bulk_news);
    set_explanation(channel, text);
}

static void tell_state(struct task *task)
{
    shunt_channel *channel = container_of(task, shunt_channel, tell_state);
    shunt_channel_state state = channel->state;

    if (state == channel->told_state || !channel->on_state)
        return;
    channel->told_state = state;
    call_queue_hold(&channel->queue); /* for the sake of the text */
    channel->on_state(channel, state, reason_for(channel, state), channel->on_state_arg);
    call_queue_release(&channel->queue);
}

static void on_report(struct connector *connector, shunt_channel_state state)
{
    shunt_channel *channel = container_of(connector, shunt_channel, connector);

    if (channel->state != state) {
        free(channel->bulk_news);
        channel->bulk_news = NULL;
    }
    publish_explanation(channel, state);
    channel->lane = connector->lane_name;
    channel->state = state;
    if (channel->queue.scheduler->is_shared && !channel->wants_thread &&
        strcmp(channel->lane, "grpc") == 0)
        keepalive_start(&channel->keepalive, &channel->queue);
    if (owner_is_guest(channel->queue.scheduler) && channel->on_state &&
        state != channel->told_state)
        scheduler_post(channel->queue.scheduler, &channel->tell_state);
    else
        tell_state(&channel->tell_state);
}

static void on_connection_lost(struct call_queue *queue, const char *peer, const char *why)
{
    connector_lost_connection(&container_of(queue, shunt_channel, queue)->connector, peer, why);
}

static void on_reviewed(struct call_queue *queue)
{
    connector_review(&container_of(queue, shunt_channel, queue)->connector);
}

static void on_bulk_news(struct call_queue *queue, const char *peer, const char *news)
{
    shunt_channel *channel = container_of(queue, shunt_channel, queue);
    char text[SHUNT_EXPLAIN_MAX];

    snprintf(text, sizeof text, "%s", channel->bulk_news ? channel->bulk_news : "");
    text_append(text, sizeof text, "bulk with %s: %s\n", peer, news);
    free(channel->bulk_news);
    channel->bulk_news = strdup(text);
    publish_explanation(channel, channel->state);
}

/* Input that cannot be read here may be a GOAWAY, but a draining server serves a call even so. */
static bool catch_up(struct call_queue *queue)
{
    shunt_worker *worker = worker_of(queue->scheduler);

    return (call_queue_is_idle(queue) && worker_try_silent_round(worker)) || worker_peek(worker);
}

static void destroy(struct call_queue *queue)
{
    shunt_channel *channel = container_of(queue, shunt_channel, queue);

    pthread_mutex_destroy(&channel->lock);
    rail_list_destroy(&channel->rail_list);
    credentials_release(&channel->connector.config.credentials);
    free(channel->explanation);
    free(channel->bulk_news);
    free(channel);
}

/* ---- Making one ---- */

static shunt_status load_options(const shunt_channel_options *given, shunt_channel_options *options,
                                 struct settings *settings)
{
    shunt_status status = options_copy(options, sizeof *options, given, "shunt_channel_options");
    const struct setting_override overrides[] = {
        {SETTING_WAIT, options->wait},
        {SETTING_CONNECT_TIMEOUT, (uint64_t)options->connect_timeout},
        {SETTING_MIN_BACKOFF, (uint64_t)options->min_backoff},
        {SETTING_MAX_BACKOFF, (uint64_t)options->max_backoff},
        {SETTING_MAX_MESSAGE, options->max_message},
        {SETTING_STREAM_WINDOW, options->stream_window},
        {SETTING_MAX_BULK, options->max_bulk},
        {SETTING_REQUIRE_ENCRYPTION, options->require_encryption},
    };

    if (status != SHUNT_OK)
        return status;
    if (options->worker && (options->background || options->wait))
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "the background and wait options are for a channel's own worker, "
                           "and cannot go with the worker option");
    return settings_load_with(settings, overrides, COUNT_OF(overrides));
}

static shunt_status check_ports(const struct address_list *addresses)
{
    for (size_t i = 0; i < addresses->count; i++)
        if (!addresses->items[i].is_unix && addresses->items[i].port == 0)
            return shunt_error(SHUNT_INVALID_ARGUMENT,
                               "cannot connect to %s: port 0 is only for listening; "
                               "shunt_server_address() gives the port that it picked",
                               address_to_text(&addresses->items[i]).text);
    return SHUNT_OK;
}

static shunt_status configure_connector(struct connector *connector,
                                        const struct address_list *addresses,
                                        const shunt_channel_options *options,
                                        const struct settings *settings)
{
    shunt_status status = check_ports(addresses);

    if (status == SHUNT_OK)
        status = wireup_config_init(&connector->config, settings, options->lanes);
    if (status == SHUNT_OK)
        status = wireup_config_secure(&connector->config, options->credentials, false,
                                      &host_for_any_thread);
    if (status == SHUNT_OK)
        status = wireup_config_demand(&connector->config, addresses->demand, false);
    if (status == SHUNT_OK)
        status = connector_init(connector, addresses);
    connector->config.handshake_timeout = settings->of[SETTING_CONNECT_TIMEOUT];
    connector->round_robin = options->round_robin;
    connector->min_backoff = settings->of[SETTING_MIN_BACKOFF];
    connector->max_backoff = settings->of[SETTING_MAX_BACKOFF];
    connector->report = on_report;
    return status;
}

static shunt_status parse_and_configure(struct connector *connector, const char *address,
                                        const shunt_channel_options *options,
                                        const struct settings *settings)
{
    struct address_list *addresses;
    shunt_status status = address_list_parse(address, &addresses);

    if (status != SHUNT_OK)
        return status;
    status = configure_connector(connector, addresses, options, settings);
    free(addresses);
    return status;
}

static void assemble(shunt_channel *channel, const char *address,
                     const shunt_channel_options *options, const struct settings *settings)
{
    struct call_queue *queue = &channel->queue;

    call_queue_init(queue, &channel->worker->scheduler);
    queue->max_message = channel->connector.config.max_message;
    queue->max_bulk = (uint64_t)settings->of[SETTING_MAX_BULK];
    queue->retained.bytes.limit = (size_t)settings->of[SETTING_BULK_BUDGET];
    queue->bulk_worker = &channel->worker->bulk_worker;
    queue->tell = on_bulk_news;
    queue->wait_for_ready = options->wait_for_ready;
    queue->connection_lost = on_connection_lost;
    queue->reviewed = on_reviewed;
    queue->catch_up = catch_up;
    queue->destroy = destroy;
    text_escape(queue->address, sizeof queue->address, address, strlen(address));
    channel->on_state = options->on_state;
    channel->on_state_arg = options->on_state_arg;
    channel->state = channel->told_state = SHUNT_CHANNEL_CONNECTING;
    channel->tell_state.run = tell_state;
    channel->wants_thread = options->background;
    channel->lane = "";
    pthread_mutex_init(&channel->lock, NULL);
    rail_list_init(&channel->rail_list);
    channel->connector.rail_list = &channel->rail_list;
    channel->connector.queue = queue;
    channel->connector.transports = &channel->worker->transports;
    connector_start(&channel->connector);
}

static shunt_status join_worker(shunt_channel *channel, const char *address,
                                const shunt_channel_options *options,
                                const struct settings *settings)
{
    shunt_worker *supplied = channel->worker = options->worker;
    bool acquires = supplied && worker_check_blocking(supplied) == SHUNT_OK;
    shunt_status status = acquires ? owner_acquire_or_refuse(&supplied->scheduler) : SHUNT_OK;

    if (status != SHUNT_OK)
        return status;
    status = supplied ? worker_share(supplied) : worker_new(settings, &channel->worker);
    if (status == SHUNT_OK && !supplied)
        channel->worker->scheduler.is_shared = true;
    if (status == SHUNT_OK)
        assemble(channel, address, options, settings);
    if (acquires)
        owner_release(&supplied->scheduler);
    return status;
}

/* All but the background thread. NULL on failure, with `*status`. */
static shunt_channel *make(const char *address, const shunt_channel_options *given,
                           shunt_status *status)
{
    shunt_channel_options options;
    struct settings settings = {0};

    *status = load_options(given, &options, &settings);
    if (*status != SHUNT_OK)
        return NULL;

    shunt_channel *channel = calloc(1, sizeof *channel);
    if (!channel) {
        *status = error_no_memory();
        return NULL;
    }
    *status = parse_and_configure(&channel->connector, address, &options, &settings);
    if (*status == SHUNT_OK)
        *status = join_worker(channel, address, &options, &settings);
    if (*status != SHUNT_OK) {
        credentials_release(&channel->connector.config.credentials);
        free(channel->connector.sources);
        free(channel);
        return NULL;
    }
    return channel;
}

static bool is_never(void *arg)
{
    (void)arg;
    return false;
}

/* Ends when the channel, the worker's only user, is closed. */
static void *run_background(void *arg)
{
    shunt_worker *worker = arg;

    worker->scheduler.background_thread = cpu_thread();
    if (owner_acquire(&worker->scheduler))
        worker_await(worker, &worker->background);
    return NULL;
}

/* Hands the channel over to the program, or closes it and keeps the error. */
static shunt_status deliver(shunt_channel *made, shunt_status status, shunt_channel **channel)
{
    char error[ERROR_TEXT_MAX];

    *channel = made;
    if (status == SHUNT_OK && made->wants_thread) {
        made->worker->background =
            (struct waiter){.is_done = is_never, .is_notified = true, .since = 1};
        made->worker->scheduler.background = &made->worker->background;
        pthread_mutex_lock(&made->lock); /* holds back the first callback, which may close it */
        status = thread_start(&made->thread, "shunt-channel", run_background, made->worker);
        if (status != SHUNT_OK)
            made->worker->scheduler.background = NULL;
        pthread_mutex_unlock(&made->lock);
    }
    if (status == SHUNT_OK)
        return SHUNT_OK;
    *channel = NULL;
    snprintf(error, sizeof error, "%s", shunt_last_error());
    shunt_channel_close(made);
    return shunt_error(status, "%s", error);
}

shunt_status shunt_channel_new(const char *address, const shunt_channel_options *options,
                               shunt_channel **channel)
{
    shunt_status status;
    shunt_channel *made = make(address, options, &status);

    *channel = NULL;
    return made ? deliver(made, status, channel) : status;
}

static bool has_settled(void *arg)
{
    const shunt_channel *channel = arg;

    return channel->queue.closed || channel->state == SHUNT_CHANNEL_READY ||
           (channel->state == SHUNT_CHANNEL_FAILED && !channel->queue.wait_for_ready);
}

static shunt_status await_connection(shunt_channel *channel)
{
    const struct connector *connector = &channel->connector;
    shunt_time timeout =
        channel->queue.wait_for_ready ? connector->config.handshake_timeout : SHUNT_FOREVER;
    shunt_status status = worker_acquire(channel->worker);

    if (status != SHUNT_OK && !scheduler_runs_here(channel->queue.scheduler))
        return status;
    if (status != SHUNT_OK)
        return shunt_error(status,
                           "shunt_connect() would block the worker whose callback it is in; "
                           "use shunt_channel_new()");
    if (!worker_await_until(channel->worker, has_settled, channel, time_add(shunt_now(), timeout)))
        return shunt_error(SHUNT_UNAVAILABLE, "not connected after %s to %s%s%s",
                           duration_text(timeout).text, channel->queue.address,
                           connector->failure_text[0] ? ": " : "", connector->failure_text);
    if (channel->state == SHUNT_CHANNEL_FAILED)
        return shunt_error(connector->failure, "%s", connector->failure_text);
    return SHUNT_OK;
}

static bool is_ready(void *channel)
{
    return ((const shunt_channel *)channel)->state == SHUNT_CHANNEL_READY;
}

shunt_status shunt_channel_wait_ready(shunt_channel *channel, shunt_time timeout)
{
    shunt_status status = worker_acquire(channel->worker);
    char text[SHUNT_EXPLAIN_MAX];

    if (status != SHUNT_OK ||
        worker_await_until(channel->worker, is_ready, channel, time_add(shunt_now(), timeout)))
        return status;
    shunt_channel_explain(channel, text, sizeof text);
    return shunt_error(SHUNT_WOULD_BLOCK, "the channel to %s is not ready yet (%.*s)",
                       channel->queue.address, (int)strcspn(text, "\n"), text);
}

shunt_status shunt_connect(const char *address, const shunt_channel_options *options,
                           shunt_channel **channel)
{
    shunt_status status;
    shunt_channel *made = make(address, options, &status);

    *channel = NULL;
    if (!made)
        return status;
    call_queue_hold(&made->queue);
    status = await_connection(made);

    bool is_closed = made->queue.closed;
    call_queue_release(&made->queue);
    if (is_closed)
        return shunt_error(SHUNT_CANCELLED, "the channel was closed by its state callback");
    return deliver(made, status, channel);
}

/* ---- Closing ---- */

struct closing {
    shunt_channel *channel;
    bool is_in_callback, has_closed;
};

static void close_on_worker(void *arg)
{
    struct closing *closing = arg;
    shunt_channel *channel = closing->channel;
    shunt_worker *worker = channel->worker;
    struct scheduler *scheduler = &worker->scheduler;

    if (channel->queue.closed)
        return;
    scheduler_unpost(scheduler, &channel->tell_state);
    keepalive_stop(&channel->keepalive);
    connector_stop(&channel->connector);
    call_queue_close(&channel->queue);
    if (channel->queue.never_progressed_in == scheduler->rounds)
        log_line(warning_level(scheduler),
                 "a channel was closed whose worker was never progressed after %u of its calls "
                 "had started; call shunt_worker_progress() or shunt_call_wait(), "
                 "or use the background option",
                 channel->queue.never_progressed);
    if (!closing->is_in_callback)
        scheduler_run_tasks(scheduler); /* a shared worker may not be progressed again for long */
    closing->has_closed = true;
    worker_release(worker);
}

void shunt_channel_close(shunt_channel *channel)
{
    if (!channel || scheduler_inherited(channel->queue.scheduler) || channel->queue.closed)
        return;

    struct scheduler *scheduler = channel->queue.scheduler;
    struct closing closing = {channel, .is_in_callback = scheduler_runs_here(scheduler)};
    if (!owner_run(scheduler, close_on_worker, &closing))
        log_line(SHUNT_LOG_ERROR, "shunt_channel_close() is ignored: %s", shunt_last_error());
    if (!closing.has_closed)
        return;
    if (scheduler->background && closing.is_in_callback)
        pthread_detach(channel->thread);
    else if (scheduler->background)
        pthread_join(channel->thread, NULL);
    call_queue_release(&channel->queue);
}

/* ---- Asking ---- */

shunt_channel_state shunt_channel_get_state(const shunt_channel *channel)
{
    return channel->state;
}

const char *shunt_channel_lane(const shunt_channel *channel)
{
    return channel->lane;
}

size_t shunt_channel_explain(shunt_channel *channel, char *text, size_t size)
{
    char whole[SHUNT_EXPLAIN_MAX];

    if (scheduler_inherited(channel->queue.scheduler))
        return (size_t)snprintf(text, size, "state: inherited across fork()\n");
    pthread_mutex_lock(&channel->lock);
    snprintf(whole, sizeof whole, "%s",
             channel->explanation ? channel->explanation
                                  : "state: connecting: its worker has not been progressed\n");
    pthread_mutex_unlock(&channel->lock);
    rail_list_explain(&channel->rail_list, whole, sizeof whole);
    return (size_t)snprintf(text, size, "%s", whole);
}

shunt_status shunt_stats_add_channel(shunt_stats *stats, const shunt_channel *channel)
{
    return stats_add_calls(stats, channel->queue.address, &channel->queue.stats);
}

shunt_worker *shunt_channel_worker(const shunt_channel *channel)
{
    return channel->worker;
}

shunt_status shunt_channel_intercept(shunt_channel *channel, shunt_call_before_fn before,
                                     shunt_call_after_fn after, void *arg)
{
    if (channel->queue.call_count > 0)
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "add a channel's interceptors before making its first shunt_call");
    return interceptors_add(&channel->queue.interceptors,
                            (struct interceptor){(shunt_fn)before, (shunt_fn)after, arg});
}

shunt_call *shunt_call_new(shunt_channel *channel)
{
    return call_new(&channel->queue);
}

void shunt_call_set_parent(shunt_call *call, shunt_request *rq)
{
    request_add_cleanup(rq, CLEANUP_CHILDREN);
    call_set_parent(call, &rq->scope, rq->deadline, &rq->metadata);
}
