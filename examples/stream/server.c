/*
 * The three kinds of stream: server [ADDRESS]. No handler blocks or queues, so a client that stops
 * reading holds up only its own stream, and costs a bounded amount of memory.
 */
#include <stdlib.h>

#include "common/common.h"
#include "stream.shunt.h"

static void free_state(shunt_request *rq, void *state)
{
    (void)rq;
    free(state);
}

/* Zeroed memory that lasts as long as the request. NULL once it has failed the request. */
static void *new_state(shunt_request *rq, size_t size)
{
    void *state = calloc(1, size);

    if (state)
        shunt_request_on_done(rq, free_state, state);
    else
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
    return state;
}

/* Every request has to be answered, a cancelled one too. */
static void end_stream(shunt_request *rq, shunt_status status)
{
    if (status == SHUNT_OK)
        shunt_request_finish(rq);
    else
        shunt_request_fail(rq, status, "the stream was cut short");
}

/* Count: write until the client is behind, and carry on when it has caught up. */

struct counter {
    uint64_t written, last;
};

static void count_on(shunt_request *rq, void *arg)
{
    struct counter *counter = arg;
    shunt_status status = SHUNT_OK;

    while (status == SHUNT_OK && counter->written < counter->last) {
        status = demo_Numbers_Count_write(rq, &(demo_Number){.value = counter->written + 1});
        if (status == SHUNT_OK)
            counter->written++;
    }
    if (status != SHUNT_WOULD_BLOCK)
        end_stream(rq, status);
}

static void count(shunt_request *rq, const demo_Number *last, void *state)
{
    struct counter *counter = new_state(rq, sizeof *counter);

    (void)state;
    if (!counter)
        return;
    counter->last = last->value;
    shunt_request_on_writable(rq, count_on, counter); /* a cancel runs it too */
    count_on(rq, counter);
}

/* Sum: take each message as it comes. NULL follows the last, or a cancel. */

static void add(shunt_request *rq, const demo_Number *number, void *arg)
{
    demo_Number *total = arg;

    if (number)
        total->value += number->value;
    else if (shunt_request_cancelled(rq) == SHUNT_OK)
        demo_Numbers_Sum_reply(rq, total);
    else
        end_stream(rq, shunt_request_cancelled(rq));
}

static void sum(shunt_request *rq, void *state)
{
    demo_Number *total = new_state(rq, sizeof *total);

    (void)state;
    if (total)
        demo_Numbers_Sum_on_message(rq, add, total);
}

/* Double: stop reading while an answer cannot be written, which holds the client back in turn. */

static void write_answer(shunt_request *rq, void *answer)
{
    shunt_status status = demo_Numbers_Double_write(rq, answer);

    if (status == SHUNT_OK)
        shunt_request_resume(rq);
    else if (status == SHUNT_WOULD_BLOCK)
        shunt_request_pause(rq);
    else
        end_stream(rq, status);
}

static void double_one(shunt_request *rq, const demo_Number *number, void *arg)
{
    demo_Number *answer = arg;

    if (!number) {
        end_stream(rq, shunt_request_cancelled(rq));
        return;
    }
    answer->value = 2 * number->value;
    write_answer(rq, answer);
}

/* A client may keep this stream open for ever, which would hold a drain up. */
static void end_for_drain(shunt_request *rq, void *arg)
{
    (void)arg;
    shunt_request_fail(rq, SHUNT_UNAVAILABLE, "the server is draining; open the stream again");
}

static void double_all(shunt_request *rq, void *state)
{
    demo_Number *answer = new_state(rq, sizeof *answer);

    (void)state;
    if (!answer)
        return;
    shunt_request_on_writable(rq, write_answer, answer);
    shunt_request_on_drain(rq, end_for_drain, NULL);
    demo_Numbers_Double_on_message(rq, double_one, answer);
}

int main(int argc, char **argv)
{
    demo_Numbers_handlers handlers = {.Count = count, .Sum = sum, .Double = double_all};
    shunt_server *server;

    check(shunt_server_new(NULL, &server));
    check(demo_Numbers_register(server, &handlers, NULL));
    serve(server, argc > 1 ? argv[1] : DEFAULT_ADDRESS);
    shunt_server_free(server);
    return 0;
}
