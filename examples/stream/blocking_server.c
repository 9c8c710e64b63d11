/*
 * The same service as server.c, with handlers that block: blocking_server [ADDRESS]. They are much
 * shorter, but each open stream takes one of the threads.
 */
#include "common/common.h"
#include "stream.shunt.h"

enum {
    THREADS = 16
};

/* Every request has to be answered, a cancelled one too. */
static void end_stream(shunt_request *rq, shunt_status status)
{
    if (status == SHUNT_OK || status == SHUNT_END_OF_STREAM)
        shunt_request_finish(rq);
    else
        shunt_request_fail(rq, status, "%s", shunt_last_error());
}

static void count(shunt_request *rq, const demo_Number *last, void *state)
{
    shunt_status status = SHUNT_OK;

    (void)state;
    for (uint64_t written = 0; written < last->value && status == SHUNT_OK; written++)
        status = demo_Numbers_Count_write_wait(rq, &(demo_Number){.value = written + 1});
    end_stream(rq, status);
}

static void sum(shunt_request *rq, void *state)
{
    demo_Number total = {0};
    const demo_Number *number;
    shunt_status status;

    (void)state;
    while ((status = demo_Numbers_Sum_read(rq, &number)) == SHUNT_OK)
        total.value += number->value;
    if (status == SHUNT_END_OF_STREAM)
        demo_Numbers_Sum_reply(rq, &total);
    else
        end_stream(rq, status);
}

/* A client may keep this stream open for ever, so a drain ends it, between two messages. */
static void double_all(shunt_request *rq, void *state)
{
    const demo_Number *number;
    shunt_status status = SHUNT_OK;

    (void)state;
    while (status == SHUNT_OK) {
        shunt_request_wait_readable(rq, SHUNT_FOREVER);
        if (shunt_request_draining(rq))
            status =
                shunt_error(SHUNT_UNAVAILABLE, "the server is draining; open the stream again");
        else if ((status = demo_Numbers_Double_read(rq, &number)) == SHUNT_OK)
            status = demo_Numbers_Double_write_wait(rq, &(demo_Number){.value = 2 * number->value});
    }
    end_stream(rq, status);
}

int main(int argc, char **argv)
{
    demo_Numbers_handlers handlers = {.Count = count, .Sum = sum, .Double = double_all};
    shunt_server *server;

    check(shunt_server_new(NULL, &server));
    check(demo_Numbers_register(server, &handlers, NULL));
    check(shunt_server_set_threads(server, "demo.Numbers", THREADS));
    serve(server, argc > 1 ? argv[1] : DEFAULT_ADDRESS);
    shunt_server_free(server);
    return 0;
}
