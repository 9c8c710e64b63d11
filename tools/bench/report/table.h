/* The report for people. */
#ifndef BENCH_TABLE_H
#define BENCH_TABLE_H

#include "bench/report/row.h"

/* The first row comes after the headings, as does each of --method. */
void table_print(const struct row *row, bool is_first);

struct text {
    char chars[24];
};

/* As --size takes it, such as "16K". */
struct text size_text(uint64_t size);

#endif
