#include "bench/client/schedule.h"

#include <sys/prctl.h>

enum {
    UNSENT_BATCHES = 1000
};

#define WAKE_EARLY (150 * SHUNT_US) /* a worker's timers may be later than a fast call is long */

void schedule_init(struct schedule *schedule, struct tally *tally, uint64_t rate,
                   bool (*start)(void *arg, shunt_time due), void *arg)
{
    prctl(PR_SET_TIMERSLACK, 1); /* a late start would count against the call */
    *schedule = (struct schedule){tally, (double)SHUNT_SECOND / (double)rate, start, .arg = arg};
}

static shunt_time time_of(const struct schedule *schedule, uint64_t number)
{
    return schedule->tally->started_at + (shunt_time)((double)number * schedule->interval);
}

static bool has_more(const struct schedule *schedule)
{
    return schedule->sent < schedule->scheduled && !schedule->tally->errors;
}

static void start_those_due(struct schedule *schedule, shunt_time now)
{
    for (shunt_time due; has_more(schedule) && (due = time_of(schedule, schedule->sent)) <= now &&
                         schedule->start(schedule->arg, due);)
        schedule->sent++;
}

void schedule_keep(struct schedule *schedule, shunt_worker *worker, uint64_t most)
{
    struct tally *tally = schedule->tally;
    uint64_t fitting =
        (uint64_t)((double)(tally->stop_at - tally->started_at - 1) / schedule->interval) + 1;

    tally->step = 1;
    schedule->sent = 0;
    schedule->scheduled = fitting < most ? fitting : most;
    for (shunt_time now = shunt_now(); now < tally->stop_at; now = shunt_now()) {
        start_those_due(schedule, now);
        if (tally->errors || schedule->sent == most)
            return;

        shunt_time next = time_of(schedule, schedule->sent);
        if (next <= now || !has_more(schedule))
            shunt_worker_wait(worker, tally->stop_at - now);
        else if (next - now > WAKE_EARLY)
            shunt_worker_wait(worker, next - now - WAKE_EARLY);
        else
            shunt_worker_progress(worker);
    }
    start_those_due(schedule, tally->stop_at);
}

/* They would have taken at least as long as they have waited. */
static void count_unsent(const struct schedule *schedule)
{
    uint64_t end = schedule->scheduled, batch = (end - schedule->sent) / UNSENT_BATCHES + 1;
    shunt_time now = shunt_now();

    for (uint64_t first = schedule->sent; first < end; first += batch)
        histogram_add(&schedule->tally->times, now - time_of(schedule, first),
                      batch < end - first ? batch : end - first);
}

void schedule_settle(struct schedule *schedule)
{
    struct tally *tally = schedule->tally;

    if (tally->errors)
        schedule->scheduled = schedule->sent;
    count_unsent(schedule);
    if (tally->elapsed < time_of(schedule, schedule->scheduled) - tally->started_at)
        tally->elapsed = time_of(schedule, schedule->scheduled) - tally->started_at;
}
