/* Echo calls in an open loop. */
#include "bench/client/calls.h"
#include "bench/client/schedule.h"

struct paced {
    struct calls calls;  /* first, so that a slot leads here */
    struct slot **spare; /* a ring, which keeps the clients in turn */
    uint64_t taken, returned;
    struct schedule schedule;
    bool is_overload;
};

static void on_reply(shunt_call *call, shunt_status status, const shunt_bench_Payload *reply,
                     void *arg)
{
    struct slot *slot = arg;
    struct paced *paced = (struct paced *)slot->calls;

    (void)call;
    if (paced->is_overload && is_shed(status)) {
        tally_end_call(&paced->calls.tally, 0);
        paced->calls.tally.shed++;
    } else {
        slot_end(slot, status, reply);
    }
    paced->spare[paced->returned++ % paced->calls.slot_count] = slot;
}

static bool start_when_due(void *arg, shunt_time due)
{
    struct paced *paced = arg;

    if (paced->taken == paced->returned)
        return false;

    struct slot *slot = paced->spare[paced->taken++ % paced->calls.slot_count];
    shunt_bench_Payload request = slot_next_request(slot);

    slot->started_at = due;

    shunt_status status = slot_start(slot, &request, on_reply);
    if (status != SHUNT_OK)
        on_reply(slot->call, status, NULL, slot);
    return true;
}

static void run_paced(struct trial *trial, shunt_time duration)
{
    struct paced *paced = trial->state;

    tally_start(&paced->calls.tally, duration);
    schedule_keep(&paced->schedule, trial->worker, UINT64_MAX);
    while (paced->returned - paced->taken < paced->calls.slot_count)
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
    paced->spare = or_exit(calloc(paced->calls.slot_count, sizeof(struct slot *)));
    for (; paced->returned < paced->calls.slot_count; paced->returned++)
        paced->spare[paced->returned] = &paced->calls.slots[paced->returned];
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
