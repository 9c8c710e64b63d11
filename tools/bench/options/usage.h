/* The text of --help. */
#ifndef BENCH_USAGE_H
#define BENCH_USAGE_H

#include <stdbool.h>

/* False if it could not be written. */
bool print_usage(void);

#endif
