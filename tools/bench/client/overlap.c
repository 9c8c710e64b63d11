/* Steps in which the caller starts a transfer, computes, and waits for the transfer. */
#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "bench/client/transfers.h"

struct overlap {
    struct transfers transfers;
    struct tally steps;
};

static shunt_time thread_cpu_time(void)
{
    struct timespec time;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * SHUNT_SECOND + time.tv_nsec;
}

/* By this thread's own clock, so that the time which a channel's thread takes from it is not free.
 */
static void spin_for(shunt_time time)
{
    for (shunt_time end = thread_cpu_time() + time; thread_cpu_time() < end;)
        continue;
}

static void sleep_for(shunt_time time)
{
    struct timespec left = {time / SHUNT_SECOND, time % SHUNT_SECOND};

    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

static void take_step(struct overlap *overlap, const struct computing *computing)
{
    shunt_time started_at = tally_begin_call(&overlap->steps);
    shunt_call *call = transfers_start_one(&overlap->transfers);

    if (computing->is_serial)
        shunt_call_wait(call);
    (computing->is_asleep ? sleep_for : spin_for)(computing->time);
    shunt_call_wait(call); /* its callback counts a failure */
    tally_end_call(&overlap->steps, started_at);
}

static void run_overlap(struct trial *trial, shunt_time duration)
{
    struct overlap *overlap = trial->state;
    struct transfers *transfers = &overlap->transfers;

    tally_start(&transfers->tally, SHUNT_FOREVER);
    tally_start(&overlap->steps, duration);
    while (transfers->tally.errors == 0 &&
           (!overlap->steps.is_stopping || transfers->started < transfers->payloads))
        take_step(overlap, &trial->workload->bulk.computing);
    tally_stop(&overlap->steps);
    tally_stop(&transfers->tally);
}

static shunt_status open_overlap(struct trial *trial)
{
    struct overlap *overlap = trial->state = or_exit(calloc(1, sizeof *overlap));

    return transfers_init(&overlap->transfers, trial);
}

static void close_overlap(struct trial *trial)
{
    struct overlap *overlap = trial->state;
    const struct tally *tally = &overlap->transfers.tally;

    outcome_add_errors(&trial->outcome, tally->errors, tally->first_error);
    outcome_set_calls(&trial->outcome, &overlap->steps);
    transfers_release(&overlap->transfers, &trial->outcome);
    free(overlap);
}

const struct driver overlap_driver = {open_overlap, run_overlap, close_overlap};
