/*
 * One connection after another, each with a worker of its own and one call. The times run to that
 * call's reply; the rate also pays for closing.
 */
#include "bench/client/calls.h"

static void call_once(struct flight *flight)
{
    shunt_bench_Payload request = flight_take_off(flight);
    const shunt_bench_Payload *reply;
    shunt_status status = shunt_bench_Bench_Echo(flight->call, &request, &reply);

    flight_land(flight, status, reply);
}

static void visit(struct trial *trial, struct calls *calls)
{
    shunt_channel_options options = trial_channel_options(trial);
    struct flight flight = {.calls = calls, .started_at = tally_take_off(&calls->tally)};
    shunt_channel *channel;

    options.wait = trial->arguments->wait;

    shunt_status status = shunt_connect(trial->arguments->address, &options, &channel);
    if (status != SHUNT_OK) {
        tally_land(&calls->tally, 0);
        tally_add_error(&calls->tally, status, shunt_last_error());
        return;
    }
    flight.call = trial_call_new(trial, channel);
    call_once(&flight);
    shunt_call_free(flight.call);
    shunt_channel_close(channel);
}

static void run_visits(struct trial *trial, shunt_time duration)
{
    struct calls *calls = trial->state;

    tally_start(&calls->tally, duration);
    while (!calls->tally.is_stopping)
        visit(trial, calls);
    tally_stop(&calls->tally);
}

const struct driver connect_driver = {calls_open, run_visits, calls_close};
