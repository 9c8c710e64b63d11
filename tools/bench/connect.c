/*
 * One connection after another, each with a worker of its own and one call. The times run to that
 * call's reply; the rate also pays for closing.
 */
#include "payload.h"
#include "trial.h"

struct churn {
    struct payload payload;
    struct tally tally;
};

static void call_once(struct churn *churn, shunt_call *call, shunt_time started_at)
{
    uint64_t number = churn->tally.calls;
    shunt_bench_Payload request = payload_stamp(&churn->payload, number);
    const shunt_bench_Payload *reply;
    shunt_status status = shunt_bench_Bench_Echo(call, &request, &reply);

    tally_land(&churn->tally, started_at);
    if (status != SHUNT_OK)
        tally_add_error(&churn->tally, status, shunt_call_error(call));
    else if (!payload_is_echoed(&churn->payload, number, reply->data))
        tally_add_error(&churn->tally, SHUNT_DATA_LOSS, WRONG_ECHO);
}

static void visit(struct trial *trial, struct churn *churn)
{
    shunt_channel_options options = trial_channel_options(trial);
    shunt_time started_at = tally_take_off(&churn->tally);
    shunt_channel *channel;

    options.wait = trial->arguments->wait;

    shunt_status status = shunt_connect(trial->arguments->address, &options, &channel);
    if (status != SHUNT_OK) {
        tally_land(&churn->tally, 0);
        tally_add_error(&churn->tally, status, shunt_last_error());
        return;
    }

    shunt_call *call = or_exit(shunt_call_new(channel));
    if (trial->arguments->timeout)
        shunt_call_set_timeout(call, trial->arguments->timeout);
    call_once(churn, call, started_at);
    shunt_call_free(call);
    shunt_channel_close(channel);
}

static void run_churn(struct trial *trial, shunt_time duration)
{
    struct churn *churn = trial->state;

    tally_start(&churn->tally, duration);
    while (!churn->tally.is_stopping)
        visit(trial, churn);
    tally_stop(&churn->tally);
}

static shunt_status open_churn(struct trial *trial)
{
    struct churn *churn = trial->state = or_exit(calloc(1, sizeof *churn));

    churn->payload = payload_new(trial->workload->size);
    return SHUNT_OK;
}

static void close_churn(struct trial *trial)
{
    struct churn *churn = trial->state;

    outcome_set_calls(&trial->outcome, &churn->tally);
    free(churn->payload.bytes);
    free(churn);
}

const struct driver connect_driver = {open_churn, run_churn, close_churn};
