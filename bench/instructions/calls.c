/*
 * Makes calls for callgrind to count, with the client and the server on one worker, so that neither
 * ever waits for the other and the count does not depend on timing.
 *
 *     count-calls LANE blocking|overlapped|stream FEATURES SIZE
 *
 * prints how many calls counted_calls() has made. FEATURES is "bare", "full", or some of those in
 * `feature_names`, joined by "+".
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench.shunt.h"
#include "worker/worker.h"

enum {
    PATIENCE_SECONDS = 60,
    DEPTH = 64,
    CALLS = 100 * DEPTH
};

enum feature {
    DEADLINE = 1 << 0,
    TOKEN = 1 << 1,
    TRACE = 1 << 2, /* a client interceptor sets a new id for each call */
    AUTH = 1 << 3,  /* a server interceptor checks the token */
    IDEMPOTENT = 1 << 4,
    FULL = (1 << 5) - 1,
    AFTER = 1 << 5, /* a server interceptor sets a trailer */
};

static const char *const feature_names[] = {"deadline", "token",      "trace",
                                            "auth",     "idempotent", "after"};
static const char token[] = "Bearer 0123456789abcdef0123456789abcdef";

struct work {
    shunt_method method;
    void (*make_calls)(struct work *work);
    shunt_worker *worker;
    shunt_call *calls[DEPTH];
    shunt_bench_Payload request;
    unsigned started, ended;
};

static void check(shunt_status status)
{
    if (status != SHUNT_OK)
        errx(EXIT_FAILURE, "%s: %s", shunt_status_name(status), shunt_last_error());
}

/* ---- The server ---- */

static void echo(shunt_request *rq, const shunt_bench_Payload *request, void *state)
{
    (void)state;
    shunt_bench_Bench_Echo_reply(rq, request);
}

static void echo_message(shunt_request *rq, const shunt_bench_Payload *message, void *arg)
{
    (void)arg;
    if (message)
        check(shunt_bench_Bench_EchoStream_write(rq, message));
    else
        shunt_request_finish(rq);
}

static void echo_stream(shunt_request *rq, void *state)
{
    shunt_bench_Bench_EchoStream_on_message(rq, echo_message, state);
}

static shunt_status check_token(shunt_request *rq, void **context, void *arg)
{
    shunt_str given = shunt_metadata_get(shunt_request_metadata(rq), "authorization");

    (void)context, (void)arg;
    if (given.size != sizeof token - 1 || memcmp(given.data, token, sizeof token - 1) != 0)
        return shunt_error(SHUNT_UNAUTHENTICATED, "the token is wrong");
    return SHUNT_OK;
}

static void add_trailer(shunt_request *rq, shunt_status status, void *context, void *arg)
{
    (void)status, (void)context, (void)arg;
    check(shunt_metadata_add(shunt_request_trailers(rq), "served-by", shunt_str_of("node7")));
}

/* ---- The client ---- */

static shunt_status set_trace_id(shunt_call *call, void **context, void *arg)
{
    static char id[] = "4bf92f3577b34da6";
    static unsigned count;

    (void)context, (void)arg;
    id[0] = (char)('0' + count++ % 8);
    return shunt_metadata_set(shunt_call_metadata(call), "x-trace-id",
                              (shunt_str){id, sizeof id - 1});
}

static void call_blocking(struct work *work)
{
    const void *reply;

    for (unsigned i = 0; i < CALLS; i++)
        check(shunt_stub_call(work->calls[0], &work->method, &work->request, &reply));
}

static void on_reply(shunt_call *call, shunt_status status, const shunt_bench_Payload *reply,
                     void *arg)
{
    struct work *work = arg;

    (void)reply;
    check(status);
    work->ended++;
    if (work->started++ < CALLS)
        check(
            shunt_stub_start(call, &work->method, &work->request, NULL, (shunt_fn)on_reply, work));
}

static void call_overlapped(struct work *work)
{
    for (work->started = work->ended = 0; work->started < DEPTH; work->started++)
        check(shunt_stub_start(work->calls[work->started], &work->method, &work->request, NULL,
                               (shunt_fn)on_reply, work));
    while (work->ended < CALLS)
        shunt_worker_progress(work->worker);
}

static void on_echo(shunt_call *call, const shunt_bench_Payload *reply, void *arg)
{
    struct work *work = arg;

    (void)reply;
    if (work->started++ < CALLS)
        check(shunt_bench_Bench_EchoStream_send(call, &work->request));
    if (++work->ended == CALLS)
        shunt_call_close_send(call);
}

static void on_stream_done(shunt_call *call, shunt_status status, void *arg)
{
    (void)call, (void)arg;
    check(status);
}

static void call_on_stream(struct work *work)
{
    check(shunt_bench_Bench_EchoStream_start(work->calls[0], on_echo, on_stream_done, work));
    for (work->started = work->ended = 0; work->started < DEPTH; work->started++)
        check(shunt_bench_Bench_EchoStream_send(work->calls[0], &work->request));
    check(shunt_call_wait(work->calls[0]));
}

void counted_calls(struct work *work);

__attribute__((noinline)) void counted_calls(struct work *work)
{
    work->make_calls(work);
    printf("%d\n", CALLS);
}

/*
 * Descriptors are polled by the clock. Here that is never on shm, and in every round on tcp. The
 * time moves one last step, so that the server stops judging calls as slow by the warm-up's clock.
 */
static void ignore_time(shunt_worker *worker, bool polls_fds)
{
    worker->scheduler.now++;
    worker->scheduler.stale_at = worker->scheduler.now_lasts = UINT64_MAX;
    worker->scheduler.turn = (struct turn){.flush_at = SHUNT_FOREVER, .ends_at = SHUNT_FOREVER};
    worker->closely_until = UINT64_MAX;
    worker->poll_fds_at = polls_fds ? 0 : UINT64_MAX;
}

static shunt_channel *connect_to_self(shunt_worker *worker, const char *lane, unsigned features)
{
    static const shunt_bench_Bench_handlers handlers = {.Echo = echo, .EchoStream = echo_stream};
    shunt_server *server;
    shunt_channel *channel;

    check(shunt_server_new(SHUNT_SERVER_OPTIONS(.worker = worker, .lanes = lane), &server));
    check(shunt_bench_Bench_register(server, &handlers, NULL));
    if (features & AUTH)
        check(shunt_server_intercept(server, check_token, NULL, NULL));
    if (features & AFTER)
        check(shunt_server_intercept(server, NULL, add_trailer, NULL));
    check(shunt_server_listen(server, "127.0.0.1:0"));
    check(shunt_connect(shunt_server_address(server, 0),
                        SHUNT_CHANNEL_OPTIONS(.worker = worker, .lanes = lane), &channel));
    if (features & TRACE)
        check(shunt_channel_intercept(channel, set_trace_id, NULL, NULL));
    return channel;
}

static shunt_call *make_call(shunt_channel *channel, unsigned features)
{
    shunt_call *call = shunt_call_new(channel);

    if (!call)
        errx(EXIT_FAILURE, "out of memory");
    if (features & DEADLINE)
        shunt_call_set_timeout(call, 3600 * SHUNT_SECOND);
    if (features & TOKEN)
        check(shunt_metadata_set(shunt_call_metadata(call), "authorization", shunt_str_of(token)));
    return call;
}

static unsigned features_in(const char *text)
{
    unsigned features = strstr(text, "full") ? FULL : 0;

    for (size_t i = 0; i < sizeof feature_names / sizeof *feature_names; i++)
        features |= strstr(text, feature_names[i]) ? 1U << i : 0;
    if (!features && strcmp(text, "bare") != 0)
        errx(2, "%s names no feature", text);
    return features;
}

int main(int argc, char **argv)
{
    static uint8_t bytes[1 << 20];
    static struct work work;
    size_t size = argc == 5 ? strtoul(argv[4], NULL, 10) : SIZE_MAX;

    if (size > sizeof bytes)
        errx(2, "usage: count-calls LANE blocking|overlapped|stream FEATURES SIZE");
    work.request.data = shunt_bytes_of(bytes, size);
    work.make_calls = strcmp(argv[2], "overlapped") == 0 ? call_overlapped
                      : strcmp(argv[2], "stream") == 0   ? call_on_stream
                                                         : call_blocking;
    check(shunt_worker_new(SHUNT_WORKER_OPTIONS(.wait = SHUNT_WAIT_SPIN), &work.worker));

    unsigned features = features_in(argv[3]);
    shunt_channel *channel = connect_to_self(work.worker, argv[1], features);
    work.method = shunt_bench_Bench_Echo_method;
    work.method.flags |= features & IDEMPOTENT ? SHUNT_METHOD_IDEMPOTENT : 0;
    for (size_t i = 0; i < DEPTH; i++)
        work.calls[i] = make_call(channel, features);
    work.worker->idle_check_at = SHUNT_FOREVER; /* a lane that was left out would need poll_fds() */
    alarm(PATIENCE_SECONDS);
    work.make_calls(&work);
    ignore_time(work.worker, strcmp(argv[1], "shm") != 0);
    counted_calls(&work);
    return EXIT_SUCCESS;
}
