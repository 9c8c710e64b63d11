/*
 * An open loop. Each call has its time on a fixed schedule, and is timed from then and not from
 * when it could be sent. So a stall counts against every call that it held up, as it would for
 * users who do not wait for each other; a closed loop would count it once.
 */
#include <sys/prctl.h>

#include "bench/client/calls.h"

enum {
    UNSENT_BATCHES = 1000
};

#define WAKE_EARLY (150 * SHUNT_US) /* a worker's timers may be later than a fast call is long */

struct paced {
    struct calls calls;    /* first, so that a flight leads here */
    struct flight **spare; /* a ring, which keeps the clients in turn */
    uint64_t taken, returned;
    double interval;
    uint64_t sent, scheduled;
    bool is_overload;
};

static shunt_time time_of(const struct paced *paced, uint64_t number)
{
    return paced->calls.tally.started_at + (shunt_time)((double)number * paced->interval);
}

static void on_reply(shunt_call *call, shunt_status status, const shunt_bench_Payload *reply,
                     void *arg)
{
    struct flight *flight = arg;
    struct paced *paced = (struct paced *)flight->calls;

    (void)call;
    if (paced->is_overload &&
        (status == SHUNT_DEADLINE_EXCEEDED || status == SHUNT_RESOURCE_EXHAUSTED)) {
        tally_land(&paced->calls.tally, 0);
        paced->calls.tally.shed++;
    } else {
        flight_land(flight, status, reply);
    }
    paced->spare[paced->returned++ % paced->calls.flight_count] = flight;
}

static void send_next(struct paced *paced)
{
    struct flight *flight = paced->spare[paced->taken++ % paced->calls.flight_count];
    shunt_bench_Payload request = flight_take_off(flight);

    flight->started_at = time_of(paced, paced->sent++);

    shunt_status status = flight_start(flight, &request, on_reply);
    if (status != SHUNT_OK)
        on_reply(flight->call, status, NULL, flight);
}

static void keep_schedule(struct paced *paced, shunt_worker *worker)
{
    const struct tally *tally = &paced->calls.tally;

    for (shunt_time now = shunt_now(); now < tally->stop_at && !tally->errors; now = shunt_now()) {
        shunt_time next = time_of(paced, paced->sent);

        for (; next <= now && paced->taken < paced->returned && !tally->errors;
             next = time_of(paced, paced->sent))
            send_next(paced);
        if (next <= now || next > tally->stop_at)
            shunt_worker_wait(worker, tally->stop_at - now);
        else if (next - now > WAKE_EARLY)
            shunt_worker_wait(worker, next - now - WAKE_EARLY);
        else
            shunt_worker_progress(worker);
    }
}

/* They would have taken at least as long as they have waited. */
static void count_unsent(struct paced *paced)
{
    struct tally *tally = &paced->calls.tally;
    uint64_t batch = (paced->scheduled - paced->sent) / UNSENT_BATCHES + 1;
    shunt_time now = shunt_now();

    for (uint64_t first = paced->sent; first < paced->scheduled; first += batch)
        histogram_add(&tally->times, now - time_of(paced, first),
                      batch < paced->scheduled - first ? batch : paced->scheduled - first);
}

static void run_paced(struct trial *trial, shunt_time duration)
{
    struct paced *paced = trial->state;
    struct tally *tally = &paced->calls.tally;

    tally_start(tally, duration);
    tally->step = 1;
    paced->sent = 0;
    paced->scheduled = (uint64_t)((double)(duration - 1) / paced->interval) + 1;
    keep_schedule(paced, trial->worker);
    while (paced->sent < paced->scheduled && paced->taken < paced->returned && !tally->errors)
        send_next(paced);
    while (paced->returned - paced->taken < paced->calls.flight_count)
        shunt_worker_wait(trial->worker, SHUNT_FOREVER);
    if (tally->errors || paced->sent > paced->scheduled)
        paced->scheduled = paced->sent;
    count_unsent(paced);
    tally_stop(tally);
    if (tally->elapsed < time_of(paced, paced->scheduled) - tally->started_at)
        tally->elapsed = time_of(paced, paced->scheduled) - tally->started_at;
}

static shunt_status open_paced(struct trial *trial)
{
    struct paced *paced = trial->state = or_exit(calloc(1, sizeof *paced));

    prctl(PR_SET_TIMERSLACK, 1); /* a late start would count against the call */
    calls_init(&paced->calls, trial);
    paced->is_overload = trial->arguments->is_overload;
    paced->interval = (double)SHUNT_SECOND / (double)trial->workload->rate;
    paced->spare = or_exit(calloc(paced->calls.flight_count, sizeof(struct flight *)));
    for (; paced->returned < paced->calls.flight_count; paced->returned++)
        paced->spare[paced->returned] = &paced->calls.flights[paced->returned];
    return SHUNT_OK;
}

static void close_paced(struct trial *trial)
{
    struct paced *paced = trial->state;

    trial->outcome.unsent = paced->scheduled - paced->sent;
    calls_release(&paced->calls, &trial->outcome);
    free(paced->spare);
    free(paced);
}

const struct driver paced_driver = {open_paced, run_paced, close_paced};
