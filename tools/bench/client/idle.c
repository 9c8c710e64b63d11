#include "bench/client/idle.h"

#include <stdlib.h>

#include "bench/common/full.h"

static shunt_status call_once(shunt_channel *channel, bool needs_token)
{
    shunt_call *call = shunt_call_new(channel);
    const shunt_bench_Payload *reply;

    if (!call)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "out of memory");
    if (needs_token)
        full_add_token(call);

    shunt_status status = shunt_bench_Bench_Echo(call, &(shunt_bench_Payload){0}, &reply);
    shunt_call_free(call);
    return status;
}

static void note_loss(shunt_channel *channel, shunt_channel_state state, const char *why, void *arg)
{
    struct idlers *idlers = arg;

    (void)channel, (void)why;
    idlers->losses += state != SHUNT_CHANNEL_READY;
}

shunt_status idlers_open(struct idlers *idlers, const struct arguments *arguments)
{
    const char *address = arguments->address, *lane = arguments->workloads[0].lane;
    size_t count = arguments->idle_connections;

    *idlers = (struct idlers){0};
    if (count == 0)
        return SHUNT_OK;
    idlers->channels = calloc(count, sizeof *idlers->channels);
    if (!idlers->channels)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "out of memory");

    shunt_status status = shunt_worker_new(NULL, &idlers->worker);
    const shunt_channel_options *options =
        SHUNT_CHANNEL_OPTIONS(.worker = idlers->worker, .lanes = *lane ? lane : NULL,
                              .on_state = note_loss, .on_state_arg = idlers);
    for (; idlers->count < count && status == SHUNT_OK; idlers->count++) {
        status = shunt_connect(address, options, &idlers->channels[idlers->count]);
        if (status == SHUNT_OK && !arguments->loaded)
            status = call_once(idlers->channels[idlers->count], arguments->is_full);
    }
    if (status != SHUNT_OK)
        return shunt_error(status, "idle connection %zu: %s", idlers->count, shunt_last_error());
    return SHUNT_OK;
}

shunt_status idlers_check(struct idlers *idlers)
{
    if (idlers->count > 0)
        shunt_worker_wait(idlers->worker, 0);
    if (idlers->losses > 0)
        return shunt_error(SHUNT_UNAVAILABLE, "the server dropped idle connections");
    return SHUNT_OK;
}

void idlers_release(struct idlers *idlers)
{
    for (size_t i = 0; i < idlers->count; i++)
        shunt_channel_close(idlers->channels[i]);
    shunt_worker_free(idlers->worker);
    free(idlers->channels);
}
