/* What a long-lived process holds. */
#ifndef SOAK_CENSUS_H
#define SOAK_CENSUS_H

#include <sys/types.h>

#include "soak/board.h"

enum holding {
    DESCRIPTORS,
    MAPPINGS,
    HEAP_KIB,
    RESIDENT_KIB,
    HOLDINGS
};

struct census {
    long of[HOLDINGS];
};

/* In the process itself, at each tick: only it can ask its allocator. */
void census_answer(struct process_board *process);

/* In the director, once the process has answered. */
struct census census_take(pid_t pid, const struct process_board *process);

#endif
