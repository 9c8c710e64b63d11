#include "report.h"

#include <inttypes.h>
#include <stdio.h>

static double gbytes_per_second(const struct transfers *transfers)
{
    return tally_rate(&transfers->tally) * (double)transfers->arguments->size / 1e9;
}

static void print_bulk_members(const struct transfers *transfers)
{
    const struct path *path = &transfers->path;

    if (transfers->arguments->mode == BULK_MAP)
        printf(", \"maps_per_s\": %.1f", tally_rate(&transfers->tally));
    else
        printf(", \"gbytes_per_s\": %.6g", gbytes_per_second(transfers));
    printf(", \"transfers\": %" PRIu64 ", \"working_set\": %" PRIu64
           ", \"path\": \"%s\", \"staged_by_sender\": %s, \"staged_by_receiver\": %s",
           transfers->tally.calls, transfers->source.size, path->way,
           path->staged_by_sender ? "true" : "false", path->staged_by_receiver ? "true" : "false");
}

static void print_json(const char *lane, struct tally *calls, const struct transfers *transfers)
{
    struct summary summary = samples_summarise(&calls->samples);
    bool is_beside = transfers && calls != &transfers->tally;

    printf("{\"lane\": \"%s\", \"calls\": %" PRIu64 ", \"errors\": %" PRIu64
           ", \"calls_per_s\": %.1f, \"mean_ns\": %.1f, \"p50_ns\": %" PRId64
           ", \"p99_ns\": %" PRId64 ", \"p999_ns\": %" PRId64,
           lane, calls->calls, calls->errors + (is_beside ? transfers->tally.errors : 0),
           tally_rate(calls), summary.mean, summary.p50, summary.p99, summary.p999);
    if (transfers)
        print_bulk_members(transfers);
    printf("}\n");
}

static void print_counts(const char *label, const struct tally *tally, uint64_t size, size_t depth)
{
    printf("%-12s%" PRIu64 " of %" PRIu64 " bytes, %zu in flight, %" PRIu64 " failed\n", label,
           tally->calls, size, depth, tally->errors);
}

static void print_bulk_lines(const struct transfers *transfers)
{
    const struct bulk_arguments *arguments = transfers->arguments;
    const struct path *path = &transfers->path;

    print_counts("transfers", &transfers->tally, arguments->size, arguments->depth);
    printf("working set %" PRIu64 " bytes\n", transfers->source.size);
    printf("path        %s%s%s\n", path->way[0] ? path->way : "none",
           path->staged_by_sender ? ", staged by the sender" : "",
           path->staged_by_receiver ? ", staged by the receiver" : "");
    if (arguments->mode == BULK_MAP)
        printf("mapping     %.0f maps/s\n", tally_rate(&transfers->tally));
    else
        printf("bandwidth   %.3f GB/s%s%s\n", gbytes_per_second(transfers),
               arguments->mode == BULK_ECHO ? " each way" : "",
               arguments->verify ? ", slowed by --verify" : "");
}

void report(const struct arguments *arguments, const char *lane, struct tally *calls,
            const struct transfers *transfers)
{
    if (arguments->json) {
        print_json(lane, calls, transfers);
        return;
    }
    printf("lane        %s\n", lane);
    if (transfers)
        print_bulk_lines(transfers);
    if (!transfers || calls != &transfers->tally)
        print_counts("calls", calls, arguments->size, arguments->depth);

    struct summary summary = samples_summarise(&calls->samples);
    printf("rate        %.0f calls/s\n", tally_rate(calls));
    printf("round trip  mean %.0f ns, p50 %" PRId64 " ns, p99 %" PRId64 " ns, p99.9 %" PRId64
           " ns\n",
           summary.mean, summary.p50, summary.p99, summary.p999);
}
