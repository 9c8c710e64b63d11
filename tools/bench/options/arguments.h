/* The command line. */
#ifndef BENCH_ARGUMENTS_H
#define BENCH_ARGUMENTS_H

#include "bench/common/bench.h"

/* Exits on a mistake, and after --help or --version. */
void parse_arguments(int argc, char **argv, bool is_launched, struct arguments *arguments);

#endif
