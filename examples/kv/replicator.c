/*
 * One store made of several: replicator ADDRESS REPLICA... A change must reach every replica. A
 * read goes to one, and also to the next whenever no answer has come for a while.
 *
 * It orders no concurrent changes and repairs no failed one, as a real store would have to.
 */
#include <err.h>

#include "common/common.h"
#include "kv.shunt.h"

enum {
    REPLICAS_MAX = 8,
    THREADS = 16
};

#define HEDGING_DELAY (10 * SHUNT_MS)

static shunt_channel *replicas[REPLICAS_MAX];
static size_t replica_count;

/* Each gets the request's deadline, cancellation and trace. */
static void make_calls(shunt_request *rq, shunt_call **calls)
{
    for (size_t i = 0; i < replica_count; i++) {
        if (!(calls[i] = shunt_call_new(replicas[i])))
            errx(1, "out of memory");
        shunt_call_set_timeout(calls[i], 10 * SHUNT_SECOND);
        shunt_call_set_parent(calls[i], rq);
    }
}

/* This cancels those that are still running. */
static void free_calls(shunt_call **calls)
{
    for (size_t i = 0; i < replica_count; i++)
        shunt_call_free(calls[i]);
}

static void put(shunt_request *rq, const kv_PutRequest *request, void *state)
{
    shunt_call *calls[REPLICAS_MAX] = {0};
    const kv_PutReply *reply;

    (void)state;
    make_calls(rq, calls);
    for (size_t i = 0; i < replica_count; i++)
        kv_Store_Put_start(calls[i], request, NULL, NULL); /* the wait gives a failure too */

    shunt_status status = shunt_call_wait_all(calls, replica_count, SHUNT_FOREVER);
    if (status == SHUNT_OK && (status = kv_Store_Put_finish(calls[0], &reply)) == SHUNT_OK)
        kv_Store_Put_reply(rq, reply);
    else
        shunt_request_fail(rq, status, "%s", shunt_last_error());
    free_calls(calls);
}

static void erase(shunt_request *rq, const kv_DeleteRequest *request, void *state)
{
    shunt_call *calls[REPLICAS_MAX] = {0};

    (void)state;
    make_calls(rq, calls);
    for (size_t i = 0; i < replica_count; i++)
        kv_Store_Delete_start(calls[i], request, NULL, NULL);

    shunt_status status = shunt_call_wait_all(calls, replica_count, SHUNT_FOREVER);
    if (status == SHUNT_OK)
        kv_Store_Delete_reply(rq, &(kv_DeleteReply){0});
    else
        shunt_request_fail(rq, status, "%s", shunt_last_error());
    free_calls(calls);
}

static void get(shunt_request *rq, const kv_GetRequest *request, void *state)
{
    shunt_call *calls[REPLICAS_MAX] = {0};
    shunt_status status = SHUNT_UNAVAILABLE;
    size_t started = 0, ended = 0, first = 0;
    const kv_GetReply *reply;

    (void)state;
    make_calls(rq, calls);
    while (status != SHUNT_OK && status != SHUNT_NOT_FOUND && ended < replica_count) {
        if (started < replica_count)
            kv_Store_Get_start(calls[started++], request, NULL, NULL);
        status = shunt_call_wait_any(
            calls, started, started < replica_count ? HEDGING_DELAY : SHUNT_FOREVER, &first);
        ended += status != SHUNT_WOULD_BLOCK;
    }
    if (status == SHUNT_OK && (status = kv_Store_Get_finish(calls[first], &reply)) == SHUNT_OK)
        kv_Store_Get_reply(rq, reply);
    else
        shunt_request_fail(rq, status, "%s", shunt_last_error());
    free_calls(calls);
}

int main(int argc, char **argv)
{
    kv_Store_handlers handlers = {.Put = put, .Get = get, .Delete = erase};
    shunt_server *server;

    if (argc < 3 || argc > 2 + REPLICAS_MAX)
        errx(2, "usage: replicator ADDRESS REPLICA..., with at most %d replicas", REPLICAS_MAX);
    for (; replica_count < (size_t)argc - 2; replica_count++)
        check(shunt_channel_new(argv[2 + replica_count], NULL, &replicas[replica_count]));
    check(shunt_server_new(NULL, &server));
    check(kv_Store_register(server, &handlers, NULL));
    check(shunt_server_set_threads(server, "kv.Store", THREADS));
    serve(server, argv[1]);
    shunt_server_free(server);
    for (size_t i = 0; i < replica_count; i++)
        shunt_channel_close(replicas[i]);
    return 0;
}
