/* Echo calls in an open loop. */
#include "bench/client/calls.h"
#include "bench/client/schedule.h"

struct paced {
    struct calls calls;    /* first, so that a flight leads here */
    struct flight **spare; /* a ring, which keeps the clients in turn */
    uint64_t taken, returned;
    struct schedule schedule;
    bool is_overload;
};

static void on_reply(shunt_call *call, shunt_status status, const shunt_bench_Payload *reply,
                     void *arg)
{
    struct flight *flight = arg;
    struct paced *paced = (struct paced *)flight->calls;

    (void)call;
    if (paced->is_overload && is_shed(status)) {
        tally_land(&paced->calls.tally, 0);
        paced->calls.tally.shed++;
    } else {
        flight_land(flight, status, reply);
    }
    paced->spare[paced->returned++ % paced->calls.flight_count] = flight;
}

static bool start_when_due(void *arg, shunt_time due)
{
    struct paced *paced = arg;

    if (paced->taken == paced->returned)
        return false;

    struct flight *flight = paced->spare[paced->taken++ % paced->calls.flight_count];
    shunt_bench_Payload request = flight_take_off(flight);

    flight->started_at = due;

    shunt_status status = flight_start(flight, &request, on_reply);
    if (status != SHUNT_OK)
        on_reply(flight->call, status, NULL, flight);
    return true;
}

static void run_paced(struct trial *trial, shunt_time duration)
{
    struct paced *paced = trial->state;

    tally_start(&paced->calls.tally, duration);
    schedule_keep(&paced->schedule, trial->worker, UINT64_MAX);
    while (paced->returned - paced->taken < paced->calls.flight_count)
        shunt_worker_wait(trial->worker, SHUNT_FOREVER);
    tally_stop(&paced->calls.tally);
    schedule_settle(&paced->schedule);
}

static shunt_status open_paced(struct trial *trial)
{
    struct paced *paced = trial->state = or_exit(calloc(1, sizeof *paced));

    calls_init(&paced->calls, trial);
    paced->is_overload = trial->arguments->is_overload;
    schedule_init(&paced->schedule, &paced->calls.tally, trial->workload->rate, start_when_due,
                  paced);
    paced->spare = or_exit(calloc(paced->calls.flight_count, sizeof(struct flight *)));
    for (; paced->returned < paced->calls.flight_count; paced->returned++)
        paced->spare[paced->returned] = &paced->calls.flights[paced->returned];
    return SHUNT_OK;
}

static void close_paced(struct trial *trial)
{
    struct paced *paced = trial->state;

    trial->outcome.unsent = paced->schedule.scheduled - paced->schedule.sent;
    calls_release(&paced->calls, &trial->outcome);
    free(paced->spare);
    free(paced);
}

const struct driver paced_driver = {open_paced, run_paced, close_paced};
