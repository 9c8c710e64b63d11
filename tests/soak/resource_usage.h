/* What a long-lived process holds. */
#ifndef SOAK_RESOURCE_USAGE_H
#define SOAK_RESOURCE_USAGE_H

#include <sys/types.h>

#include "soak/shared_state.h"

enum holding {
    DESCRIPTORS,
    MAPPINGS,
    HEAP_KIB,
    RESIDENT_KIB,
    HOLDINGS
};

struct resource_usage {
    long of[HOLDINGS];
};

/* Once the process has cleared `wants_usage`. */
struct resource_usage resource_usage_read(pid_t pid, const struct process_state *process);

#endif
