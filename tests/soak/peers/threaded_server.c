#include <unistd.h>

#include "soak/peers/programs.h"
#include "soak/peers/server.h"
#include "support/harness.h"

enum {
    THREADS = 4 /* fewer than there are calls, so that some wait for a thread */
};

static void open_request(shunt_request *rq)
{
    CHECK(gettid() != getpid()); /* the worker is on the main thread */
    server_open_request(rq, NULL);
}

static void echo(shunt_request *rq, const soak_Payload *payload, void *state)
{
    (void)state;
    open_request(rq);
    server_check(rq, payload);
    while (payload->is_of_burst && peer_holds_burst())
        usleep(TICK / SHUNT_US);
    soak_Soak_Echo_reply(rq, payload);
}

static void echo_stream(shunt_request *rq, void *state)
{
    const soak_Payload *payload;
    shunt_status status;

    (void)state;
    open_request(rq);
    while ((status = soak_Soak_EchoStream_read(rq, &payload)) == SHUNT_OK) {
        server_check(rq, payload);
        status = soak_Soak_EchoStream_write_wait(rq, payload);
        if (status != SHUNT_OK)
            break;
    }
    server_end_stream(rq, status == SHUNT_END_OF_STREAM ? SHUNT_OK : status);
}

void run_threaded_server(void)
{
    server_run((soak_Soak_handlers){.Echo = echo, .EchoStream = echo_stream}, THREADS);
}
