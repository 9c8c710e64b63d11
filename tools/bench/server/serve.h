/* The server, of which a process has one. */
#ifndef BENCH_SERVE_H
#define BENCH_SERVE_H

#include "bench/common/bench.h"

/* Serves until it is interrupted, and returns the exit status. `announce` is given its address. */
int serve(const struct arguments *arguments, void (*announce)(const char *address));

/* Has it finish its calls and return. Any thread. */
void serve_no_more(void);

#endif
