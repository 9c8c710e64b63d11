#include <stdio.h>
#include <stdlib.h>

#include "shunt/verbs/remote.h"

static const char usage[] =
    "Usage: shunt health ADDR [SERVICE]\n"
    "\n"
    "Asks whether the server, or one of its services, is serving. If not, the exit status is 1.\n"
    "\n"
    "Example:\n"
    "  shunt health node7:7100 kv.Store\n";

int health_main(int argc, char **argv)
{
    static struct remote remote = {"health", usage, .most_operands = 1,
                                   .timeout = 5 * SHUNT_SECOND};
    bool is_serving;

    remote_parse(&remote, argc, argv);
    remote_connect(&remote, false);

    shunt_status status = remote_ask_health(&remote, remote.operands[0], &is_serving);
    remote_check_built_in(&remote, status,
                          remote_speaks_grpc(&remote)
                              ? "the server does not offer grpc.health.v1.Health; "
                                "`shunt ping` says whether it answers at all"
                              : "the server has switched its health service off; "
                                "see its SHUNT_SERVICES");
    printf(remote.json ? "{\"status\":\"%s\"}\n" : "%s\n", is_serving ? "SERVING" : "NOT_SERVING");
    return remote_finish(&remote, is_serving ? EXIT_SUCCESS : EXIT_FAILURE);
}
