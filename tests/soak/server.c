/* A server of the soak: it checks and echoes payloads, and notes when it loses a client. */
#include <signal.h>

#include "soak/payload.h"
#include "soak/resource_usage.h"

#define DRAIN_TIME (30 * SHUNT_MS)

struct echo_stream {
    soak_Payload answer;
    uint8_t bytes[STREAM_MESSAGE_MAX];
};

static struct shared_state *shared;
static struct process_state *self;
static shunt_server *server;
static shunt_timer *ticker;

static void close_call(shunt_request *rq, void *state)
{
    (void)rq;
    free(state);
    self->open_calls--;
}

static void open_call(shunt_request *rq, void *state)
{
    CHECK_TEXT(shunt_request_lane(rq), shared->lane);
    CHECK_EQUAL(shunt_request_peer_proof(rq), shared->has_tls ? SHUNT_PROOF_PSK : SHUNT_PROOF_NONE);
    self->open_calls++;
    shunt_request_on_done(rq, close_call, state);
}

static void echo(shunt_request *rq, const soak_Payload *payload, void *state)
{
    (void)state;
    open_call(rq, NULL);
    payload_check(payload);
    soak_Soak_Echo_reply(rq, payload);
}

static void end_stream(shunt_request *rq, shunt_status status)
{
    if (status == SHUNT_OK)
        shunt_request_finish(rq);
    else
        shunt_request_fail(rq, status, "the stream was cut short");
}

static void write_answer(shunt_request *rq, void *arg)
{
    struct echo_stream *echo_stream = arg;
    shunt_status status = soak_Soak_EchoStream_write(rq, &echo_stream->answer);

    if (status == SHUNT_OK)
        shunt_request_resume(rq);
    else if (status == SHUNT_WOULD_BLOCK)
        shunt_request_pause(rq);
    else
        end_stream(rq, status);
}

static void echo_stream_one(shunt_request *rq, const soak_Payload *payload, void *arg)
{
    struct echo_stream *echo_stream = arg;

    if (!payload) {
        end_stream(rq, shunt_request_cancelled(rq));
        return;
    }
    payload_check(payload);
    CHECK(payload->size <= sizeof echo_stream->bytes);
    echo_stream->answer = payload_fill(echo_stream->bytes, payload->seed, payload->size, false);
    write_answer(rq, echo_stream);
}

static void echo_stream_all(shunt_request *rq, void *state)
{
    struct echo_stream *echo_stream = malloc(sizeof *echo_stream);

    (void)state;
    CHECK(echo_stream);
    open_call(rq, echo_stream);
    shunt_request_on_writable(rq, write_answer, echo_stream);
    soak_Soak_EchoStream_on_message(rq, echo_stream_one, echo_stream);
}

static void end_watch(shunt_request *rq, void *arg)
{
    struct watch *watch = arg;

    watch->ended_at = shunt_now();
    shunt_request_fail(rq, SHUNT_UNAVAILABLE, "the watch is over");
}

static void begin_watch(shunt_request *rq, const soak_Watcher *watcher, void *state)
{
    (void)state;
    CHECK(watcher->link < LINKS);

    struct watch *watch = &shared->links[watcher->link].at_server;
    watch->began_at = shunt_now();
    shunt_request_on_cancel(rq, end_watch, watch);
}

static void tick(void *arg)
{
    (void)arg;
    resource_usage_answer(self);
    shunt_timer_start(ticker, 4 * TICK);
}

static void drain(int number)
{
    (void)number;
    shunt_server_drain(server, DRAIN_TIME); /* NOLINT(bugprone-signal-handler): it is safe */
}

void run_server(struct shared_state *state, enum role role)
{
    soak_Soak_handlers handlers = {
        .Echo = echo, .EchoStream = echo_stream_all, .Watch = begin_watch};
    shunt_worker *worker;

    shared = state;
    self = &shared->processes[role];
    CHECK_OK(shunt_worker_new(NULL, &worker));
    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.worker = worker), &server));
    CHECK_OK(soak_Soak_register(server, &handlers, NULL));
    for (enum link link = 0; link < LINKS; link++)
        if (server_of(link) == role)
            CHECK_OK(shunt_server_listen(server, shared->links[link].address));
    ticker = shunt_timer_new(worker, tick, NULL);
    CHECK(ticker);
    tick(NULL);
    signal(SIGTERM, drain);
    self->is_up = true;
    CHECK_OK(shunt_server_run(server));
    shunt_timer_free(ticker);
    shunt_server_free(server);
    shunt_worker_free(worker);
    CHECK_EQUAL(self->open_calls, 0);
}
