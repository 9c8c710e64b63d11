#include "support/fixture.h"

struct server server;
struct client client;
const probe_Answer *answer;

void begin_with(const shunt_server_options *server_options, const shunt_channel_options *options)
{
    server = server_start(&(struct server_spec){.options = server_options});
    client = client_open(server.address, options);
}

void begin(void)
{
    begin_with(NULL, NULL);
}

void finish(void)
{
    client_check_echo(&client, 10);
    client_close(&client);
    server_stop(&server);
}
