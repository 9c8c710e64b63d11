#include "base/warnings.h"

#include "base/scheduler.h"

enum {
    BURST = 64
};

#define INTERVAL SHUNT_SECOND /* between warnings, after a burst */

void warnings_summarise(struct warnings *warnings)
{
    timer_stop(&warnings->summary);
    if (warnings->left_out > 0)
        log_line(SHUNT_LOG_WARN,
                 "left out %zu more warnings about peers; SHUNT_LOG=debug shows them all",
                 warnings->left_out);
    warnings->left_out = 0;
}

static void on_summary_due(struct timer *timer)
{
    warnings_summarise(container_of(timer, struct warnings, summary));
}

shunt_log_level warning_level(struct scheduler *scheduler)
{
    struct warnings *warnings = &scheduler->warnings;

    if (!scheduler_runs_here(scheduler))
        return SHUNT_LOG_WARN;

    shunt_time now = scheduler_now(scheduler);
    if (warnings->spent_until < now)
        warnings->spent_until = now;
    if (warnings->spent_until - now <= (BURST - 1) * INTERVAL) {
        warnings->spent_until += INTERVAL;
        return SHUNT_LOG_WARN;
    }
    if (warnings->left_out++ == 0) {
        warnings->summary.fire = on_summary_due;
        timer_start(scheduler, &warnings->summary, INTERVAL);
    }
    return SHUNT_LOG_DEBUG;
}
