/* No one channel has enough in flight to be refused, so the server may only make calls wait. */
#include "soak/peers/client.h"
#include "soak/peers/payload.h"
#include "soak/peers/programs.h"

static shunt_call *start_call(shunt_channel *channel, uint64_t seed)
{
    shunt_call *call = client_new_call(channel);
    soak_Payload payload =
        payload_of(seed, peer_pattern(seed), shared->burst.size, shared->burst.is_bulk);

    payload.link = STEADY_LINK;
    payload.is_of_burst = true;
    CHECK_OK(soak_Soak_Echo_start(call, &payload, NULL, NULL));
    return call;
}

static void finish_call(shunt_call *call, uint64_t seed)
{
    const soak_Payload *reply;
    shunt_status status = soak_Soak_Echo_finish(call, &reply);

    if (status != SHUNT_OK)
        peer_fail("a call of a burst ended with %s: %s", shunt_status_name(status),
                  shunt_call_error(call));

    shunt_bytes bytes = payload_bytes(reply);
    peer_check_bytes(seed, shared->burst.size, bytes.data, bytes.size);
    shunt_call_free(call);
}

void run_burst_client(void)
{
    shunt_channel *channels[BURST_CHANNELS];
    shunt_call *calls[BURST_CALLS_MAX];
    unsigned count = shared->burst.calls;
    shunt_worker *worker;

    CHECK_OK(shunt_worker_new(NULL, &worker));
    for (size_t i = 0; i < BURST_CHANNELS; i++)
        CHECK_OK(shunt_connect(shared->links[STEADY_LINK].address,
                               SHUNT_CHANNEL_OPTIONS(.worker = worker), &channels[i]));
    for (unsigned i = 0; i < count; i++)
        calls[i] = start_call(channels[i % BURST_CHANNELS], own_seed + i);
    peer_set_up();
    for (size_t i; shunt_call_wait_any(calls, count, SHUNT_FOREVER, &i) != SHUNT_END_OF_STREAM;) {
        CHECK(i < count);
        finish_call(calls[i], own_seed + i);
        calls[i] = NULL;
    }
    for (size_t i = 0; i < BURST_CHANNELS; i++)
        shunt_channel_close(channels[i]);
    shunt_worker_free(worker);
}
