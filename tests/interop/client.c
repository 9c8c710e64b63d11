/*
 * The client of gRPC's interop cases. It takes the official clients' flags:
 *
 *     client --server_host=HOST --server_port=N --test_case=CASE
 *            [--use_tls=true --use_test_ca=true --ca_file=PEM [--server_host_override=NAME]]
 *
 * and these of its own:
 *
 *     --lane=NAME                       demands it, in place of grpc; empty for a bare address
 *     --cert_file=PEM --key_file=PEM    for mutual TLS
 *     --identity=NAME                   what the case peer_identity expects
 *
 * It connects before the case starts, so none passes without a server, and prints its lane after.
 */
#include <err.h>
#include <stdio.h>

#include "cases.h"
#include "common.h"

int main(int argc, char **argv)
{
    const char *host = "127.0.0.1", *port = NULL, *name = "large_unary", *lane = "grpc";
    const char *use_tls = "false", *use_test_ca = "true";
    shunt_credentials *credentials = SHUNT_CREDENTIALS();
    struct client client = {.identity = ""};
    char address[300];

    (void)argc;
    read_flags(argv, (struct flag[]){{"server_host", &host},
                                     {"server_port", &port},
                                     {"server_host_override", &credentials->server_name},
                                     {"test_case", &name},
                                     {"use_tls", &use_tls},
                                     {"use_test_ca", &use_test_ca},
                                     {"ca_file", &credentials->ca_file},
                                     {"lane", &lane},
                                     {"cert_file", &credentials->cert_file},
                                     {"key_file", &credentials->key_file},
                                     {"identity", &client.identity},
                                     {0}});
    case_fn run = find_case(name);
    if (!run)
        errx(2, "there is no case called %s", name);
    if (!port)
        errx(2, "--server_port is missing");
    credentials->without_tls = !is_true(use_tls);
    if (is_true(use_tls) && !is_true(use_test_ca))
        errx(2, "this client trusts only the authority that --ca_file names");

    snprintf(address, sizeof address, "%s%s%s:%s", lane, *lane ? "://" : "", host, port);
    if (shunt_connect(address, SHUNT_CHANNEL_OPTIONS(.credentials = credentials),
                      &client.channel) != SHUNT_OK)
        errx(1, "%s", shunt_last_error());
    client.call = shunt_call_new(client.channel);
    if (!client.call)
        errx(1, "out of memory");

    run(&client);
    printf("%s passed on %s\n", name, shunt_channel_lane(client.channel));
    shunt_call_free(client.call);
    shunt_channel_close(client.channel);
    return 0;
}
