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
    const shunt_admin_HealthReply *reply;

    remote_parse(&remote, argc, argv);
    remote_connect(&remote, false);

    shunt_admin_HealthRequest request = {.service = shunt_str_of(remote.operands[0])};
    remote_check_built_in(&remote, shunt_admin_Health_Check(remote.call, &request, &reply),
                          "health");

    bool is_serving = reply->status == shunt_admin_HealthReply_Status_SERVING;
    printf(remote.json ? "{\"status\":\"%s\"}\n" : "%s\n", is_serving ? "SERVING" : "NOT_SERVING");
    return remote_finish(&remote, is_serving ? EXIT_SUCCESS : EXIT_FAILURE);
}
