/*
 * The API at a glance. This file is compiled, so that it stays true, but it is part of no program:
 * client.c and server.c do the same with every error handled.
 */
#include <err.h>

#include "kv.shunt.h"

void sample_client(const void *data, size_t size, void *arg);
void sample_server(void);

static void on_reply(shunt_call *call, shunt_status status, const kv_PutReply *reply, void *arg)
{
    (void)reply, (void)arg;
    if (status != SHUNT_OK)
        warnx("%s", shunt_call_error(call));
}

void sample_client(const void *data, size_t size, void *arg)
{
    shunt_channel *channel;
    /* NULL: default options, a private worker */
    if (shunt_connect("node7:7100", NULL, &channel) != SHUNT_OK)
        errx(1, "%s", shunt_last_error());

    /* reusable: holds settings, the reply and the error text */
    shunt_call *call = shunt_call_new(channel);
    shunt_call_set_timeout(call, 50 * SHUNT_MS);
    kv_PutRequest request = {.key = shunt_str_of("a"), .value = shunt_bulk_of(data, size)};
    const kv_PutReply *reply; /* valid until the call is reused or freed */
    if (kv_Store_Put(call, &request, &reply) != SHUNT_OK)
        warnx("%s", shunt_call_error(call));
    kv_Store_Put_start(call, &request, on_reply, arg); /* the same, with a callback */
    shunt_call_wait(call);
    shunt_call_free(call);
    shunt_channel_close(channel);
}

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"
static void put(shunt_request *rq, const kv_PutRequest *request, void *state)
{
    /* or shunt_request_fail(); now or later */
    kv_Store_Put_reply(rq, &(kv_PutReply){.version = 1});
}
/* NOLINTEND(misc-unused-parameters) */

void sample_server(void)
{
    int state = 0;

    shunt_server *server;
    shunt_server_new(NULL, &server);
    kv_Store_register(server, &(kv_Store_handlers){.Put = put}, &state);
    shunt_server_listen(server, ":7100");
    shunt_server_run(server); /* until shunt_server_stop(), which a signal handler may call */
    shunt_server_free(server);
}
