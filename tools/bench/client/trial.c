#include "bench/client/trial.h"

#include <stdio.h>
#include <stdlib.h>

#define LONGEST_WARM_UP (100 * SHUNT_MS)

static const struct driver *const drivers[] = {
    [WORK_CALLS] = &calls_driver,     [WORK_PACED] = &paced_driver, [WORK_STREAM] = &stream_driver,
    [WORK_CONNECT] = &connect_driver, [WORK_BULK] = &bulk_driver,   [WORK_BESIDE] = &beside_driver,
};

shunt_call *trial_call_new(const struct trial *trial, shunt_channel *channel)
{
    shunt_call *call = or_exit(shunt_call_new(channel));

    if (trial->arguments->timeout)
        shunt_call_set_timeout(call, trial->arguments->timeout);
    return call;
}

shunt_channel_options trial_channel_options(const struct trial *trial)
{
    return *SHUNT_CHANNEL_OPTIONS(.lanes = *trial->workload->lane ? trial->workload->lane : NULL);
}

static shunt_status connect_clients(struct trial *trial)
{
    shunt_channel_options options = trial_channel_options(trial);
    shunt_status status =
        shunt_worker_new(SHUNT_WORKER_OPTIONS(.wait = trial->arguments->wait), &trial->worker);

    options.worker = trial->worker;
    for (size_t i = 0; i < trial->workload->clients && status == SHUNT_OK; i++)
        status = shunt_connect(trial->arguments->address, &options, &trial->channels[i]);
    if (status == SHUNT_OK)
        snprintf(trial->outcome.lane, NAME_SIZE, "%s", shunt_channel_lane(trial->channels[0]));
    return status;
}

/* The warm-up touches the rings' pages, and tells how often to sample. */
static shunt_time warm_up_time(shunt_time duration)
{
    return duration / 10 < LONGEST_WARM_UP ? duration / 10 : LONGEST_WARM_UP;
}

void trial_run(struct trial *trial, void (*when_ready)(void *arg), void *arg)
{
    const struct driver *driver = drivers[trial->workload->work];

    trial->channels = or_exit(calloc(trial->workload->clients, sizeof(shunt_channel *)));

    shunt_status status = connect_clients(trial);
    if (status == SHUNT_OK)
        status = driver->open(trial);
    if (status == SHUNT_OK)
        driver->run(trial, warm_up_time(trial->arguments->duration));
    else
        outcome_add_errors(&trial->outcome, 1, shunt_last_error());
    when_ready(arg);
    if (status == SHUNT_OK)
        driver->run(trial, trial->arguments->duration);
    if (trial->state)
        driver->close(trial);
    for (size_t i = 0; i < trial->workload->clients; i++)
        shunt_channel_close(trial->channels[i]);
    shunt_worker_free(trial->worker);
    free(trial->channels);
}
