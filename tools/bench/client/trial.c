#include "bench/client/trial.h"

#include <stdio.h>
#include <stdlib.h>

#include "bench/common/full.h"

#define LONGEST_WARM_UP (100 * SHUNT_MS)

static const struct driver *const drivers[] = {
    [WORK_CALLS] = &calls_driver,     [WORK_PACED] = &paced_driver, [WORK_STREAM] = &stream_driver,
    [WORK_CONNECT] = &connect_driver, [WORK_BULK] = &bulk_driver,   [WORK_BESIDE] = &beside_driver,
    [WORK_OVERLAP] = &overlap_driver,
};

shunt_call *trial_call_new(const struct trial *trial, shunt_channel *channel)
{
    shunt_call *call = or_exit(shunt_call_new(channel));

    if (trial->arguments->timeout)
        shunt_call_set_timeout(call, trial->arguments->timeout);
    if (trial->arguments->is_full)
        full_add_token(call);
    return call;
}

shunt_channel_options trial_channel_options(const struct trial *trial)
{
    return *SHUNT_CHANNEL_OPTIONS(.lanes = *trial->workload->lane ? trial->workload->lane : NULL);
}

static shunt_status open_channel(const struct trial *trial, shunt_channel **channel)
{
    const struct arguments *arguments = trial->arguments;
    shunt_channel_options options = trial_channel_options(trial);

    options.worker = trial->worker;
    options.background = arguments->channel == CHANNEL_BACKGROUND;
    if (!options.worker)
        options.wait = arguments->wait;

    shunt_status status = shunt_connect(arguments->address, &options, channel);
    if (status == SHUNT_OK && arguments->is_full)
        status = shunt_channel_intercept(*channel, full_set_trace_id, NULL, NULL);
    return status;
}

static shunt_status open_shared_channel(struct trial *trial)
{
    struct thread_group *group = trial->group;

    if (trial->is_first_thread) {
        group->status = open_channel(trial, &group->channel);
        snprintf(group->error, sizeof group->error, "%s", shunt_last_error());
    }
    thread_group_wait(group);
    trial->channels[0] = group->channel;
    return group->status == SHUNT_OK ? SHUNT_OK : shunt_error(group->status, "%s", group->error);
}

static shunt_status open_channels(struct trial *trial)
{
    const struct arguments *arguments = trial->arguments;
    shunt_status status = SHUNT_OK;

    if (arguments->shares_channel)
        return open_shared_channel(trial);
    if (arguments->channel == CHANNEL_SUPPLIED)
        status = shunt_worker_new(SHUNT_WORKER_OPTIONS(.wait = arguments->wait), &trial->worker);
    for (size_t i = 0; i < trial->workload->clients && status == SHUNT_OK; i++)
        status = open_channel(trial, &trial->channels[i]);
    if (status == SHUNT_OK && arguments->channel == CHANNEL_OWN)
        trial->worker = shunt_channel_worker(trial->channels[0]);
    return status;
}

/* The wait also keeps the group's figures until every thread has read them. */
static void close_channels(struct trial *trial)
{
    thread_group_wait(trial->group);
    if (trial->arguments->shares_channel && !trial->is_first_thread)
        return;
    for (size_t i = 0; i < trial->workload->clients; i++)
        shunt_channel_close(trial->channels[i]);
    if (trial->arguments->channel == CHANNEL_SUPPLIED)
        shunt_worker_free(trial->worker);
}

/* The warm-up touches the rings' pages, and tells how often to sample. */
static shunt_time warm_up_time(shunt_time duration)
{
    return duration / 10 < LONGEST_WARM_UP ? duration / 10 : LONGEST_WARM_UP;
}

/*
 * Threads that share a CPU start and stop at different times, so rates that each took over its own
 * time would add up to more than they ever reached together.
 */
static void rate_over_group(struct trial *trial, shunt_time own_time)
{
    const struct thread_group *group = trial->group;
    double share = (double)(own_time + 1) / (double)(group->stopped_at - group->started_at + 1);

    trial->outcome.calls_per_s *= share;
    trial->outcome.transfers_per_s *= share;
    trial->outcome.replies_per_s *= share;
    if (trial->is_first_thread)
        trial->outcome.cpu_ns = (uint64_t)(group->cpu_at_stop - group->cpu_at_start);
}

void trial_run(struct trial *trial, void (*when_ready)(void *arg), void *arg)
{
    const struct driver *driver =
        trial->arguments->loaded ? &load_driver : drivers[trial->workload->work];

    trial->channels = or_exit(calloc(trial->workload->clients, sizeof(shunt_channel *)));

    shunt_status status = open_channels(trial);
    if (status == SHUNT_OK) {
        snprintf(trial->outcome.lane, NAME_SIZE, "%s", shunt_channel_lane(trial->channels[0]));
        status = driver->open(trial);
    }
    if (status != SHUNT_OK)
        outcome_add_errors(&trial->outcome, 1, shunt_last_error());
    else if (trial->arguments->calls == 0)
        driver->run(trial, warm_up_time(trial->arguments->duration));
    when_ready(arg);

    shunt_time started_at = thread_group_start(trial->group);
    if (status == SHUNT_OK)
        driver->run(trial, trial->arguments->duration);

    shunt_time stopped_at = thread_group_stop(trial->group);
    if (trial->state)
        driver->close(trial);
    rate_over_group(trial, stopped_at - started_at);
    close_channels(trial);
    free(trial->channels);
}
