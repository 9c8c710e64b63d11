#include "bench/options/plan.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/common/buffer.h"

enum {
    WORKLOADS_MAX = 10000,
    PACED_DEPTH = 256,
    IN_FLIGHT_MAX = 1 << 20
};

static void append(struct arguments *arguments, const struct workload *workload)
{
    if (arguments->workload_count == WORKLOADS_MAX)
        errx(EXIT_USAGE, "that makes more than %d measurements", WORKLOADS_MAX);
    arguments->workloads = or_exit(
        reallocarray(arguments->workloads, arguments->workload_count + 1, sizeof *workload));
    arguments->workloads[arguments->workload_count++] = *workload;
}

/* Enough that no call waits for a place, although each may hold one for its whole timeout. */
static size_t overload_depth(const struct workload *workload, shunt_time timeout)
{
    double calls = 2 * (double)workload->rate * (double)timeout / (double)SHUNT_SECOND;
    double depth = PACED_DEPTH + calls / (double)workload->clients;

    if (depth > IN_FLIGHT_MAX)
        errx(EXIT_USAGE, "--rate and --timeout would put more than %d calls in flight",
             IN_FLIGHT_MAX);
    return (size_t)depth;
}

/* For bulk, enough that the next transfer is there when one ends. An echo is for its round trip. */
static size_t default_depth(const struct workload *workload)
{
    if (workload->work == WORK_PACED)
        return PACED_DEPTH;
    if (workload->work != WORK_BULK || workload->bulk.mode == BULK_ECHO)
        return 1;

    uint64_t depth = (8 << 20) / workload->size;
    return depth < 2 ? 2 : depth > 32 ? 32 : (size_t)depth;
}

/* Whether the payload itself is the bulk. */
static bool sends_bulk(enum work work)
{
    return work == WORK_BULK || work == WORK_OVERLAP;
}

/*
 * Each transfer steps through the payloads of the working set by the depth. To verify, no two may
 * ever meet in one, which holds when their number is a multiple of the depth.
 */
static uint64_t count_payloads(const struct bulk_workload *bulk)
{
    uint64_t count = bulk->working_set / bulk->size, depth = bulk->depth;

    return bulk->verify ? (count + depth - 1) / depth * depth : count;
}

/* The small sizes of a sweep may not fill a page, or have one for every pool. */
static void settle_paging(struct bulk_workload *bulk)
{
    struct paging *paging = &bulk->paging;
    uint64_t pages = bulk->working_set / bulk->size * pages_for(bulk->size, paging->page);

    if (pages > PAGES_MAX)
        errx(EXIT_USAGE, "that makes %" PRIu64 " pages, but the limit is %d; raise --page", pages,
             PAGES_MAX);
    if (paging->page > bulk->size)
        paging->page = bulk->size;
    if (paging->pools > pages)
        paging->pools = (uint32_t)pages;
}

static void settle_bulk(struct workload *workload)
{
    struct bulk_workload *bulk = &workload->bulk;

    if (sends_bulk(workload->work))
        bulk->size = workload->size;
    if (bulk->size == 0)
        return;
    bulk->depth = workload->depth;
    if (bulk->working_set == 0)
        bulk->working_set = bulk->size;
    if (bulk->working_set < bulk->size)
        errx(EXIT_USAGE, "--working-set must hold at least one payload");
    bulk->working_set = count_payloads(bulk) * bulk->size;
    if (bulk->paging.page)
        settle_paging(bulk);
}

static void check_calls(const struct arguments *arguments, enum work work)
{
    if ((arguments->is_full || arguments->handler_time) && work != WORK_CALLS && work != WORK_PACED)
        errx(EXIT_USAGE, "--full and --handler-time are for echo calls, with or without --rate");
    if (arguments->is_full && arguments->handler_time)
        errx(EXIT_USAGE, "--full and --handler-time rule each other out");
    if (arguments->handler_time > LONGEST_HANDLER_TIME)
        errx(EXIT_USAGE, "--handler-time must be at most 1 second");
    if (arguments->is_overload && (work != WORK_PACED || arguments->timeout == 0))
        errx(EXIT_USAGE, "--overload needs --rate and --timeout");
}

/* The other kinds of work count in callbacks, which must run on the thread that measures. */
static void check_channel(const struct arguments *arguments, const struct workload *workload)
{
    bool is_blocking = workload->work == WORK_CALLS && workload->depth == 1;

    if (arguments->shares_channel && arguments->channel == CHANNEL_SUPPLIED)
        errx(EXIT_USAGE, "--share-channel needs --channel own or background");
    if (arguments->channel != CHANNEL_SUPPLIED &&
        (workload->clients > 1 || workload->work == WORK_CONNECT))
        errx(EXIT_USAGE, "--clients and --connect need --channel supplied, which is the default");
    if (arguments->shares_channel && !is_blocking)
        errx(EXIT_USAGE, "a shared channel is measured with echo calls at --depth 1");
    if (arguments->channel == CHANNEL_BACKGROUND && !is_blocking && workload->work != WORK_OVERLAP)
        errx(EXIT_USAGE,
             "a background channel is measured with echo calls at --depth 1, or with --compute");
}

/* A depth or a count of clients that is 0 gets its default. */
static void add(struct arguments *arguments, struct workload workload)
{
    if (sends_bulk(workload.work) && workload.size == 0)
        errx(EXIT_USAGE, "--bulk needs a --size above 0");
    if (!sends_bulk(workload.work) && workload.size > 1 << 30)
        errx(EXIT_USAGE, "a --size above 1G needs --bulk");
    check_calls(arguments, workload.work);
    workload.clients = workload.clients ? workload.clients : 1;
    if (workload.depth == 0)
        workload.depth = arguments->is_overload ? overload_depth(&workload, arguments->timeout)
                                                : default_depth(&workload);
    check_channel(arguments, &workload);
    if (workload.depth * workload.clients > IN_FLIGHT_MAX)
        errx(EXIT_USAGE, "--depth times --clients is more than %d", IN_FLIGHT_MAX);
    settle_bulk(&workload);
    append(arguments, &workload);
}

/* Copies the first lane of the list, and returns the rest or NULL. */
static const char *take_lane(const char *lanes, char lane[NAME_SIZE])
{
    size_t length = lanes ? strcspn(lanes, ",") : 0;

    if (lanes && (length == 0 || length >= NAME_SIZE))
        errx(EXIT_USAGE, "--lanes must be names between commas, such as shm,tcp");
    snprintf(lane, NAME_SIZE, "%.*s", (int)length, lanes ? lanes : "");
    return lanes && lanes[length] ? lanes + length + 1 : NULL;
}

static size_t steps_of(const struct series *series)
{
    return series->count ? series->count : 1;
}

/* Takes the lowest digit off `*index`, which counts through several series like an odometer. */
static uint64_t next_digit(size_t *index, const struct series *series, uint64_t otherwise)
{
    size_t place = *index % steps_of(series);

    *index /= steps_of(series);
    return series->count ? series->values[place] : otherwise;
}

static void check_sweep(const struct sweep *sweep)
{
    bool has_one_client =
        sends_bulk(sweep->work) || sweep->work == WORK_BESIDE || sweep->work == WORK_CONNECT;

    if (sweep->depths.count && (sweep->work == WORK_BESIDE || sweep->work == WORK_CONNECT))
        errx(EXIT_USAGE, "--beside and --connect have no --depth");
    if (sweep->depths.count && sweep->work == WORK_OVERLAP)
        errx(EXIT_USAGE, "--compute has one transfer in flight, and no --depth");
    if (sweep->clients.count && has_one_client)
        errx(EXIT_USAGE, "--bulk, --beside and --connect have one client a thread; use --threads");
}

void plan_sweep(struct arguments *arguments, const struct sweep *sweep)
{
    struct workload workload = {.work = sweep->work, .bulk = sweep->bulk};
    const char *lanes = sweep->lanes;
    size_t count = steps_of(&sweep->sizes) * steps_of(&sweep->depths) * steps_of(&sweep->clients) *
                   steps_of(&sweep->rates);

    check_sweep(sweep);
    workload.bulk.size = sweep->beside;
    do {
        lanes = take_lane(lanes, workload.lane);
        for (size_t i = 0; i < count; i++) {
            size_t index = i;

            workload.rate = next_digit(&index, &sweep->rates, 0);
            workload.size =
                next_digit(&index, &sweep->sizes, sends_bulk(sweep->work) ? 1 << 20 : 32);
            workload.depth = next_digit(&index, &sweep->depths, 0);
            workload.clients = next_digit(&index, &sweep->clients, 0);
            add(arguments, workload);
        }
    } while (lanes);
}

void plan_overview(struct arguments *arguments, const char *lanes)
{
    struct workload workloads[] = {
        {WORK_CALLS, .size = 32},
        {WORK_CALLS, .size = 4096},
        {WORK_CALLS, .size = 32, .depth = 64},
        {WORK_STREAM, .size = 32, .depth = 64},
        {WORK_BULK, .size = 1 << 20},
        {WORK_BULK, .size = 1 << 20, .bulk.memory = shunt_bench_Memory_SHARED},
        {WORK_CONNECT, .size = 32},
    };

    do {
        char lane[NAME_SIZE];

        lanes = take_lane(lanes, lane);
        for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++) {
            memcpy(workloads[i].lane, lane, sizeof lane);
            add(arguments, workloads[i]);
        }
    } while (lanes);
}
