#include "sched/warnings.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "sched/scheduler.h"

enum {
    WARNING_BURST = 64,
    SUMMARY_BURST = 4
};

#define INTERVAL SHUNT_SECOND /* between lines, after a burst */

/* Each line moves its time on by INTERVAL. */
static _Atomic shunt_time warnings_spent_until, summaries_spent_until;
static atomic_size_t left_out;

static bool spend(_Atomic shunt_time *spent_until, int burst)
{
    shunt_time now = shunt_now(), seen = *spent_until;

    do {
        if (seen - now > (burst - 1) * INTERVAL)
            return false;
    } while (
        !atomic_compare_exchange_weak(spent_until, &seen, (seen > now ? seen : now) + INTERVAL));
    return true;
}

static void summarise(void)
{
    size_t count = left_out > 0 && spend(&summaries_spent_until, SUMMARY_BURST)
                       ? atomic_exchange(&left_out, 0)
                       : 0;

    if (count > 0)
        log_line(SHUNT_LOG_WARN,
                 "left out %zu more warnings about peers; SHUNT_LOG=debug shows them all", count);
}

void warnings_summarise(struct warnings *warnings)
{
    timer_stop(&warnings->summary);
    summarise();
}

static void on_summary_due(struct timer *timer)
{
    summarise();
    if (left_out > 0)
        timer_start(container_of(timer, struct scheduler, warnings.summary), timer, INTERVAL);
}

shunt_log_level warning_level(struct scheduler *scheduler)
{
    bool has_timers = scheduler && scheduler_runs_here(scheduler) && !scheduler->retired;

    if (spend(&warnings_spent_until, WARNING_BURST)) {
        if (!has_timers)
            summarise();
        return SHUNT_LOG_WARN;
    }
    left_out++;
    if (has_timers && !timer_running(&scheduler->warnings.summary)) {
        scheduler->warnings.summary.fire = on_summary_due;
        timer_start(scheduler, &scheduler->warnings.summary, INTERVAL);
    }
    return SHUNT_LOG_DEBUG;
}

void log_rationed(shunt_log_level level, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    log_line(level == SHUNT_LOG_WARN ? warning_level(NULL) : level, "%s", text);
}
