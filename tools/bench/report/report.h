/* Prints each workload's outcome as it comes: a row of a table or of CSV, or a line of JSON. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "bench/common/outcome.h"

/* Says on stderr what is being measured, until the next report(). */
void report_progress(const struct arguments *arguments, size_t index);

/* A failure is told on stderr too. */
void report(const struct arguments *arguments, size_t index, unsigned parties,
            const struct outcome *outcome);

#endif
