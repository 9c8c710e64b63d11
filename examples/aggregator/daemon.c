/* What the aggregator polls: daemon [ADDRESS] */
#include <stdlib.h>
#include <unistd.h>

#include "aggregator.shunt.h"
#include "common/common.h"

static void sample(shunt_request *rq, const monitor_SampleRequest *request, void *state)
{
    monitor_SampleReply reply = {.pid = getpid()};

    (void)request, (void)state;
    if (getloadavg(&reply.load, 1) == 1)
        monitor_Node_Sample_reply(rq, &reply);
    else
        shunt_request_fail(rq, SHUNT_INTERNAL, "the load average cannot be read");
}

int main(int argc, char **argv)
{
    shunt_server *server;

    /* Polls are far apart, so spinning for the next would only take time from the host's work. */
    check(shunt_server_new(SHUNT_SERVER_OPTIONS(.wait = SHUNT_WAIT_SLEEP), &server));
    check(monitor_Node_register(server, &(monitor_Node_handlers){.Sample = sample}, NULL));
    serve(server, argc > 1 ? argv[1] : DEFAULT_ADDRESS);
    shunt_server_free(server);
    return 0;
}
