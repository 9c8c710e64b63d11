/* Rations the warnings that peers can cause, so that a flood of connections cannot fill a disk. */
#ifndef BASE_WARNINGS_H
#define BASE_WARNINGS_H

#include "base/log.h"
#include "base/timer.h"

struct scheduler;

/* A scheduler's. Zeroed is ready. */
struct warnings {
    shunt_time spent_until; /* each warning moves this on */
    size_t left_out;
    struct timer summary;
};

/*
 * The level for one such line: WARN, or DEBUG while there are too many, which a later line counts.
 * Any thread, but only the scheduler's own is rationed.
 */
shunt_log_level warning_level(struct scheduler *scheduler);

/* Says now how many were left out, if any. */
void warnings_summarise(struct warnings *warnings);

#endif
