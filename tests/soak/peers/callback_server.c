#include <stdlib.h>

#include "soak/peers/payload.h"
#include "soak/peers/programs.h"
#include "soak/peers/server.h"

struct held_echo {
    shunt_request *rq;
    const soak_Payload *payload;
    shunt_timer *timer;
};

struct echo_stream {
    soak_Payload answer;
    uint8_t bytes[STREAM_MESSAGE_MAX];
};

static void reply_unless_held(void *arg)
{
    struct held_echo *held = arg;

    if (peer_holds_burst()) {
        shunt_timer_start(held->timer, 2 * TICK);
        return;
    }
    shunt_timer_free(held->timer);
    soak_Soak_Echo_reply(held->rq, held->payload);
}

static void hold(shunt_request *rq, const soak_Payload *payload)
{
    struct held_echo *held = malloc(sizeof *held);

    CHECK(held);
    *held = (struct held_echo){rq, payload,
                               shunt_timer_new(shunt_request_worker(rq), reply_unless_held, held)};
    CHECK(held->timer);
    server_open_request(rq, held);
    reply_unless_held(held);
}

static void echo(shunt_request *rq, const soak_Payload *payload, void *state)
{
    (void)state;
    server_check(rq, payload);
    if (payload->is_of_burst) {
        hold(rq, payload);
        return;
    }
    server_open_request(rq, NULL);
    soak_Soak_Echo_reply(rq, payload);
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
        server_end_stream(rq, status);
}

static void echo_stream_one(shunt_request *rq, const soak_Payload *payload, void *arg)
{
    struct echo_stream *echo_stream = arg;

    if (!payload) {
        server_end_stream(rq, shunt_request_cancelled(rq));
        return;
    }
    server_check(rq, payload);
    CHECK(payload->size <= sizeof echo_stream->bytes);
    memcpy(echo_stream->bytes, peer_pattern(payload->seed), payload->size);
    echo_stream->answer = payload_of(payload->seed, echo_stream->bytes, payload->size, false);
    write_answer(rq, echo_stream);
}

static void echo_stream_all(shunt_request *rq, void *state)
{
    struct echo_stream *echo_stream = malloc(sizeof *echo_stream);

    (void)state;
    CHECK(echo_stream);
    server_open_request(rq, echo_stream);
    shunt_request_on_writable(rq, write_answer, echo_stream);
    soak_Soak_EchoStream_on_message(rq, echo_stream_one, echo_stream);
}

void run_callback_server(void)
{
    server_run((soak_Soak_handlers){.Echo = echo, .EchoStream = echo_stream_all}, 0);
}
