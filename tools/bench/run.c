#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "idle.h"
#include "load.h"

#define LONGEST_WARM_UP (100 * SHUNT_MS)

static void report(struct load *load, const struct arguments *arguments)
{
    struct summary summary = samples_summarise(&load->samples);
    const char *lane = shunt_channel_lane(load->channel);
    double rate =
        (double)(load->calls - load->errors) * (double)SHUNT_SECOND / (double)(load->elapsed + 1);

    if (arguments->json) {
        printf("{\"lane\": \"%s\", \"calls\": %" PRIu64 ", \"errors\": %" PRIu64
               ", \"calls_per_s\": %.1f, \"mean_ns\": %.1f, \"p50_ns\": %" PRId64
               ", \"p99_ns\": %" PRId64 ", \"p999_ns\": %" PRId64 "}\n",
               lane, load->calls, load->errors, rate, summary.mean, summary.p50, summary.p99,
               summary.p999);
        return;
    }
    printf("lane        %s\n", lane);
    printf("calls       %" PRIu64 " of %zu bytes, %zu in flight, %" PRIu64 " failed\n", load->calls,
           load->size, load->depth, load->errors);
    printf("rate        %.0f calls/s\n", rate);
    printf("round trip  mean %.0f ns, p50 %" PRId64 " ns, p99 %" PRId64 " ns, p99.9 %" PRId64
           " ns\n",
           summary.mean, summary.p50, summary.p99, summary.p999);
}

/* The warm-up touches the rings' pages, and tells how often to sample. */
static shunt_status measure(shunt_channel *channel, const struct arguments *arguments)
{
    shunt_time warm_up = arguments->duration / 10;
    struct load load;

    load_init(&load, channel, arguments);
    load_run(&load, warm_up < LONGEST_WARM_UP ? warm_up : LONGEST_WARM_UP);
    if (load.errors == 0)
        load_run(&load, arguments->duration);
    report(&load, arguments);
    load_release(&load);
    if (load.errors > 0)
        return shunt_error(SHUNT_UNKNOWN, "%" PRIu64 " of the calls failed, the first with %s",
                           load.errors, load.first_error);
    return SHUNT_OK;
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
