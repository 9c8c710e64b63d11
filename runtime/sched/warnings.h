/*
 * Rations the warnings that peers can cause, so that a flood of connections cannot fill a disk. The
 * ration is the process's, since a client may have a new worker for each connection.
 */
#ifndef SCHED_WARNINGS_H
#define SCHED_WARNINGS_H

#include "process/log.h"
#include "sched/timer.h"

struct scheduler;

/* A scheduler's. Zeroed is ready. */
struct warnings {
    struct timer summary;
};

/*
 * The level for one such line: WARN, or DEBUG while there are too many, which a later line counts.
 * Any thread. `scheduler` may be NULL; the count then waits for the next warning or worker's end.
 */
shunt_log_level warning_level(struct scheduler *scheduler);

/* log_line(), with warnings rationed. Any thread. */
void log_rationed(shunt_log_level level, const char *format, ...) SHUNT_PRINTF(2, 3);

/* Says now how many were left out, if any, unless that too has been said too often. */
void warnings_summarise(struct warnings *warnings);

#endif
