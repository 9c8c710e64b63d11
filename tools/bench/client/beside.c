/*
 * Single calls while transfers run on their connection. Each follows a random pause: back to back,
 * most calls would fall into the moments when the way is free.
 */
#include "bench/client/calls.h"
#include "bench/client/transfers.h"

#define LONGEST_PAUSE (500 * SHUNT_US)

struct beside {
    struct calls calls;
    struct transfers transfers;
};

static void run_beside(struct trial *trial, shunt_time duration)
{
    struct beside *both = trial->state;
    struct tally *tally = &both->calls.tally;

    transfers_start(&both->transfers, duration);
    tally_start(tally, SHUNT_FOREVER);
    while (both->transfers.in_flight > 0) {
        if (tally->errors == 0)
            slot_call(&both->calls.slots[0]);

        shunt_time now = shunt_now(), next = now + random() % LONGEST_PAUSE;
        for (; now < next; now = shunt_now())
            shunt_worker_wait(trial->worker, next - now);
    }
    tally_stop(tally);
}

static shunt_status open_beside(struct trial *trial)
{
    struct beside *both = trial->state = or_exit(calloc(1, sizeof *both));

    calls_init(&both->calls, trial);
    return transfers_init(&both->transfers, trial);
}

static void close_beside(struct trial *trial)
{
    struct beside *both = trial->state;
    const struct tally *tally = &both->transfers.tally;

    outcome_add_errors(&trial->outcome, tally->errors, tally->first_error);
    transfers_release(&both->transfers, &trial->outcome);
    calls_release(&both->calls, &trial->outcome);
    free(both);
}

const struct driver beside_driver = {open_beside, run_beside, close_beside};
