#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "idle.h"
#include "load.h"
#include "report.h"

#define LONGEST_WARM_UP (100 * SHUNT_MS)

/* The warm-up touches the rings' pages, and tells how often to sample. */
static shunt_time warm_up_time(const struct arguments *arguments)
{
    shunt_time tenth = arguments->duration / 10;

    return tenth < LONGEST_WARM_UP ? tenth : LONGEST_WARM_UP;
}

static shunt_status measure_calls(shunt_channel *channel, const struct arguments *arguments)
{
    struct load load;

    load_init(&load, channel, arguments);
    load_run(&load, warm_up_time(arguments));
    if (load.tally.errors == 0)
        load_run(&load, arguments->duration);
    report(arguments, shunt_channel_lane(channel), &load.tally, NULL);
    load_release(&load);
    return tally_check(&load.tally);
}

static shunt_status measure_calls_beside(struct transfers *transfers,
                                         const struct arguments *arguments)
{
    struct load load;

    load_init(&load, transfers->channel, arguments);
    transfers_start(transfers, arguments->duration);
    load_run_beside(&load, &transfers->in_flight);
    report(arguments, shunt_channel_lane(transfers->channel), &load.tally, transfers);
    load_release(&load);
    return tally_check(transfers->tally.errors > 0 ? &transfers->tally : &load.tally);
}

static shunt_status measure_transfers(struct transfers *transfers,
                                      const struct arguments *arguments)
{
    transfers_run(transfers, warm_up_time(arguments));
    if (transfers->tally.errors == 0 && arguments->depth > 0)
        return measure_calls_beside(transfers, arguments);
    if (transfers->tally.errors == 0)
        transfers_run(transfers, arguments->duration);
    report(arguments, shunt_channel_lane(transfers->channel), &transfers->tally, transfers);
    return tally_check(&transfers->tally);
}

static shunt_status measure(shunt_channel *channel, const struct arguments *arguments)
{
    struct transfers transfers;
    char why[1024];

    if (arguments->bulk.size == 0)
        return measure_calls(channel, arguments);

    shunt_status status = transfers_init(&transfers, channel, arguments);
    if (status == SHUNT_OK)
        status = measure_transfers(&transfers, arguments);
    snprintf(why, sizeof why, "%s", shunt_last_error()); /* the release cancels a call */
    transfers_release(&transfers);
    return status == SHUNT_OK ? SHUNT_OK : shunt_error(status, "%s", why);
}

int run(const struct arguments *arguments)
{
    shunt_channel *channel = NULL;
    struct idlers idlers;

    if (arguments->cpu >= 0)
        pin_to_cpu(arguments->cpu);

    shunt_status status = idlers_open(&idlers, arguments->address, arguments->idle_connections);
    if (status == SHUNT_OK)
        status = shunt_connect(arguments->address, SHUNT_CHANNEL_OPTIONS(.wait = arguments->wait),
                               &channel);
    if (status == SHUNT_OK)
        status = measure(channel, arguments);
    if (status == SHUNT_OK)
        status = idlers_check(&idlers);
    if (status != SHUNT_OK)
        warnx("%s", shunt_last_error());
    shunt_channel_close(channel);
    idlers_release(&idlers);
    return status == SHUNT_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
