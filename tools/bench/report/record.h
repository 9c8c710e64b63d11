/* The report for programs: a line of JSON, or a row of CSV. */
#ifndef BENCH_RECORD_H
#define BENCH_RECORD_H

#include "bench/report/row.h"

/* The first row of CSV comes after a header. */
void record_print(const struct row *row, bool is_first);

#endif
