#include "bench/options/settle.h"

#include <err.h>
#include <stdlib.h>
#include <unistd.h>

/* The schemes of gRPC's targets name no lanes. */
static bool demands_lane(const char *address)
{
    static const char *const schemes[] = {"dns:", "unix:", "unix-abstract:", "ipv4:", "ipv6:"};

    for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++)
        if (strncasecmp(address, schemes[i], strlen(schemes[i])) == 0)
            return false;
    return strstr(address, "://") != NULL;
}

static void settle_paging_options(struct given *given)
{
    struct bulk_workload *bulk = &given->sweep.bulk;

    if (bulk->paging.page == 0)
        errx(EXIT_USAGE, "--%s needs --page", given->paging);
    if (bulk->mode == BULK_MAP)
        errx(EXIT_USAGE, "--map and --page rule each other out, since a view is one range");
    if (bulk->mode == BULK_ECHO && given->ends && bulk->paging.ends != PAGED_CLIENT)
        errx(EXIT_USAGE, "with --echo the server has no buffer, so --paged can only be client");
    if (bulk->mode == BULK_ECHO)
        bulk->paging.ends = PAGED_CLIENT;
    if (bulk->paging.pools == 0)
        bulk->paging.pools = 1;
}

static void settle_computing_options(struct given *given)
{
    if (given->sweep.work != WORK_BULK)
        errx(EXIT_USAGE, "--%s needs --bulk", given->computing);
    if (given->sweep.bulk.computing.time == 0)
        errx(EXIT_USAGE, "--%s needs --compute", given->computing);
    given->sweep.work = WORK_OVERLAP;
}

static void settle_method_options(struct arguments *arguments, const struct given *given,
                                  bool is_launched)
{
    const struct method_options *method = &arguments->method;
    const struct sweep *sweep = &given->sweep;
    const char *rival = sweep->work != WORK_CALLS && sweep->work != WORK_PACED ? given->kind
                        : sweep->sizes.count                                   ? "size"
                        : arguments->is_full                                   ? "full"
                        : arguments->handler_time                              ? "handler-time"
                        : arguments->shares_channel                            ? "share-channel"
                        : arguments->channel == CHANNEL_BACKGROUND ? "channel background"
                                                                   : NULL;

    if (!method->name)
        errx(EXIT_USAGE, "--%s needs --method", given->method);
    if (rival)
        errx(EXIT_USAGE, "--method and --%s rule each other out", rival);
    if (method->folders.count > 0 && method->protos.count == 0)
        errx(EXIT_USAGE,
             "-I is for the imports of the files that --proto names, and there is none");
    if (arguments->meeting_address && !is_launched)
        errx(EXIT_USAGE, "with `run`, --at says where a launcher's ranks meet, and there are none");
    if (arguments->calls && arguments->duration == 0)
        arguments->duration = LONGEST_DURATION;
}

static void settle_groups(struct arguments *arguments, struct given *given, bool is_launched)
{
    const struct sweep *sweep = &given->sweep;

    if (given->bulk && sweep->work != WORK_BULK && sweep->work != WORK_BESIDE)
        errx(EXIT_USAGE, "--%s needs --bulk or --beside", given->bulk);
    if (given->method)
        settle_method_options(arguments, given, is_launched);
    if (given->paging)
        settle_paging_options(given);
    if (given->computing)
        settle_computing_options(given);
    if (sweep->lanes && arguments->address && demands_lane(arguments->address))
        errx(EXIT_USAGE, "the address demands a lane, which rules out --lanes");
    if (sweep->lanes && strchr(sweep->lanes, ',') && arguments->idle_connections)
        errx(EXIT_USAGE, "--idle-connections stay for the whole run, so --lanes may name only one");
    if (is_launched && arguments->cpu >= 0)
        errx(EXIT_USAGE, "--cpu would put a host's ranks on one CPU; let the launcher bind them");
}

void settle_options(struct arguments *arguments, struct given *given, bool is_launched)
{
    struct sweep *sweep = &given->sweep;
    bool is_both = arguments->role == ROLE_BOTH;

    settle_groups(arguments, given, is_launched);
    if (sweep->bulk.mode == BULK_MAP && !given->memory)
        sweep->bulk.memory = shunt_bench_Memory_SHARED;
    if (arguments->shares_channel && !given->channel)
        arguments->channel = CHANNEL_OWN;
    if (arguments->is_full && arguments->timeout == 0)
        arguments->timeout = 10 * SHUNT_SECOND;
    if (is_both && !is_launched && !sweep->lanes && !arguments->address && !getenv("SHUNT_LANES"))
        sweep->lanes =
            sweep->bulk.mode == BULK_MAP || arguments->idle_connections ? "shm" : "shm,tcp";
    if (is_both && !given->work && !arguments->is_full)
        plan_overview(arguments, sweep->lanes);
    else
        plan_sweep(arguments, sweep);
    if (arguments->duration == 0)
        arguments->duration = arguments->workload_count > 1 ? 200 * SHUNT_MS : 2 * SHUNT_SECOND;
    arguments->shows_progress |= arguments->workload_count > 1 && isatty(STDERR_FILENO);
}
