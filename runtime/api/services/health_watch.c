/* Any thread notes a change under the health's lock, and the watcher's own worker sends it. */
#include "api/services/admin.h"
#include "server/request.h"

enum {
    UNSENT_MAX = 16,
    SERVICE_NAME_MAX = 4096, /* each change looks every watcher's name up */
};

struct watcher {
    shunt_server *server; /* NULL once that is freed */
    shunt_request *rq;
    shunt_str service; /* in the request */
    struct task send;
    enum health_status sending; /* what the stream had no room for, or 0 */

    /* Under the health's lock. */
    struct list link;
    enum health_status latest;
    uint8_t unsent[UNSENT_MAX];
    size_t unsent_count;
    bool is_ending;
};

/* Only a first status can be a third one. So in a full queue, a change undoes the last. */
static void update_locked(struct watcher *watcher)
{
    shunt_server *server = watcher->server;

    watcher->is_ending = server->stop_by != SHUNT_FOREVER;

    enum health_status status =
        watcher->is_ending ? HEALTH_NOT_SERVING : health_status_locked(server, watcher->service);
    if (status == watcher->latest && !watcher->is_ending)
        return;
    if (status != watcher->latest && watcher->unsent_count == UNSENT_MAX)
        watcher->unsent_count--;
    else if (status != watcher->latest)
        watcher->unsent[watcher->unsent_count++] = (uint8_t)status;
    watcher->latest = status;
    scheduler_post(watcher->rq->scheduler, &watcher->send);
}

void health_tell_watchers_locked(shunt_server *server, const char *service)
{
    list_for_each (link, &server->health.watchers) {
        struct watcher *watcher = container_of(link, struct watcher, link);

        if (!*service || strcmp(watcher->service.data, service) == 0)
            update_locked(watcher);
    }
}

void health_disown_watchers(struct health *health)
{
    for (struct list *link; (link = list_pop(&health->watchers));) {
        struct watcher *watcher = container_of(link, struct watcher, link);

        scheduler_unpost(watcher->rq->scheduler, &watcher->send);
        watcher->server = NULL;
    }
}

/* ---- The worker ---- */

static void end(struct watcher *watcher, shunt_status status, const char *why)
{
    shunt_request *rq = watcher->rq;

    if (!request_is_open(rq))
        return;
    if (watcher->server) {
        pthread_mutex_lock(&watcher->server->health.lock);
        list_remove(&watcher->link);
        pthread_mutex_unlock(&watcher->server->health.lock);
    }
    scheduler_unpost(rq->scheduler, &watcher->send);
    shunt_request_fail(rq, status, "%s", why);
}

/* False if there is none. */
static bool take_next(struct watcher *watcher, bool *is_ending)
{
    pthread_mutex_lock(&watcher->server->health.lock);
    if (!watcher->sending && watcher->unsent_count > 0) {
        watcher->sending = watcher->unsent[0];
        memmove(watcher->unsent, watcher->unsent + 1, --watcher->unsent_count);
    }
    *is_ending = watcher->is_ending;
    pthread_mutex_unlock(&watcher->server->health.lock);
    return watcher->sending;
}

/* A stop does not wait for room. */
static void catch_up(shunt_request *rq, void *arg)
{
    struct watcher *watcher = arg;
    shunt_status status = SHUNT_OK;
    bool is_ending = false;

    while (status == SHUNT_OK && take_next(watcher, &is_ending)) {
        status = grpc_health_v1_Health_Watch_write(
            rq, &(grpc_health_v1_HealthCheckResponse){.status = (int32_t)watcher->sending});
        if (status == SHUNT_OK)
            watcher->sending = 0;
    }
    if (status != SHUNT_OK && status != SHUNT_WOULD_BLOCK)
        end(watcher, status, shunt_last_error());
    else if (is_ending)
        end(watcher, SHUNT_UNAVAILABLE, "the server is stopping; watch another");
}

static void run_send(struct task *task)
{
    struct watcher *watcher = container_of(task, struct watcher, send);

    catch_up(watcher->rq, watcher);
}

static void on_cancel(shunt_request *rq, void *watcher)
{
    end(watcher, shunt_request_cancelled(rq), "the watch was cancelled");
}

static void on_done(shunt_request *rq, void *watcher)
{
    (void)rq;
    free(watcher);
}

void health_watch(shunt_request *rq, const grpc_health_v1_HealthCheckRequest *request, void *state)
{
    shunt_server *server = state;

    if (request->service.size > SERVICE_NAME_MAX) {
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT,
                           "a watched service's name may have at most %d bytes", SERVICE_NAME_MAX);
        return;
    }

    struct watcher *watcher = malloc(sizeof *watcher);
    if (!watcher) {
        admin_fail_for_memory(rq);
        return;
    }
    *watcher = (struct watcher){server, rq, request->service, .send.run = run_send};
    shunt_request_on_cancel(rq, on_cancel, watcher);
    shunt_request_on_done(rq, on_done, watcher);
    shunt_request_on_writable(rq, catch_up, watcher);
    pthread_mutex_lock(&server->health.lock);
    list_append(&server->health.watchers, &watcher->link);
    update_locked(watcher);
    pthread_mutex_unlock(&server->health.lock);
}
