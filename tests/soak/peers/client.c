#include "soak/peers/client.h"

#include <signal.h>
#include <stdlib.h>

#include "soak/peers/payload.h"

/* With no Watch call, only a background thread frees what the long-lived client has left unused. */
shunt_channel *client_open_channel(enum link link, shunt_worker *worker)
{
    shunt_channel *channel;

    CHECK_OK(
        shunt_channel_new(peer_target(link),
                          SHUNT_CHANNEL_OPTIONS(.worker = worker, .wait_for_ready = true,
                                                .background = !worker && link == STEADY_TO_REPLICAS,
                                                .round_robin = link >= WATCHED_LINKS),
                          &channel));
    return channel;
}

shunt_call *client_new_call(shunt_channel *channel)
{
    shunt_call *call = shunt_call_new(channel);

    CHECK(call);
    return call;
}

static void leave(int number)
{
    (void)number;
    peer_leave(); /* NOLINT(bugprone-signal-handler): it is safe */
}

void client_leave_at_sigterm(void)
{
    signal(SIGTERM, leave);
}

void caller_open(struct caller *caller, shunt_channel *channel, enum link link, enum work work)
{
    *caller = (struct caller){job_open(link, work), channel, .call = client_new_call(channel)};

    size_t size = job_size_max(caller->job);
    if (work == REGION_BULK)
        CHECK_OK(shunt_mem_alloc(SHUNT_HOST, size, &caller->buffer));
    else
        caller->buffer = malloc(size);
    CHECK(caller->buffer);
    if (own_role == STEADY_CLIENT)
        memset(caller->buffer, 0xff, size); /* resident from the start */
}

void caller_close(struct caller *caller)
{
    shunt_call_free(caller->call);
    if (caller->job->work == REGION_BULK)
        shunt_mem_free(caller->buffer);
    else
        free(caller->buffer);
}

void caller_renew_call(struct caller *caller)
{
    shunt_call_free(caller->call);
    caller->call = client_new_call(caller->channel);
}

soak_Payload caller_payload(struct caller *caller)
{
    const struct job *job = caller->job;
    uint64_t seed = job_seed(job, caller->sent);
    size_t size = job_size(job, caller->sent);

    memcpy(caller->buffer, peer_pattern(seed), size);

    soak_Payload payload = payload_of(seed, caller->buffer, size, job->work >= HEAP_BULK);
    payload.link = job->link;
    return payload;
}

void caller_receive(struct caller *caller, const soak_Payload *reply)
{
    shunt_bytes bytes = payload_bytes(reply);

    job_receive(caller->job, reply->seed, bytes.data, bytes.size);
}
