/*
 * One connection after another, each with a worker of its own and one call. The times run to that
 * call's reply; the rate also pays for closing.
 */
#include "bench/client/calls.h"

static void call_once(struct slot *slot)
{
    shunt_bench_Payload request = slot_next_request(slot);
    const shunt_bench_Payload *reply;
    shunt_status status = shunt_bench_Bench_Echo(slot->call, &request, &reply);

    slot_end(slot, status, reply);
}

static void connect_and_call(struct trial *trial, struct calls *calls)
{
    shunt_channel_options options = trial_channel_options(trial);
    struct slot slot = {.calls = calls, .started_at = tally_begin_call(&calls->tally)};
    shunt_channel *channel;

    options.wait = trial->arguments->wait;

    shunt_status status = shunt_connect(trial->arguments->address, &options, &channel);
    if (status != SHUNT_OK) {
        tally_end_call(&calls->tally, 0);
        tally_add_error(&calls->tally, status, shunt_last_error());
        return;
    }
    slot.call = trial_call_new(trial, channel);
    call_once(&slot);
    shunt_call_free(slot.call);
    shunt_channel_close(channel);
}

static void run_connects(struct trial *trial, shunt_time duration)
{
    struct calls *calls = trial->state;

    tally_start(&calls->tally, duration);
    while (!calls->tally.is_stopping)
        connect_and_call(trial, calls);
    tally_stop(&calls->tally);
}

const struct driver connect_driver = {calls_open, run_connects, calls_close};
