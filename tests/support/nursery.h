/*
 * Some libraries, libfabric's verbs provider among them, cannot be used in the child of a process
 * that has used them. A nursery is forked before that, and forks the test's later processes for it.
 */
#ifndef TESTS_NURSERY_H
#define TESTS_NURSERY_H

#include <stdbool.h>
#include <stdlib.h>
#include <sys/types.h>

static inline bool nursery_is_wanted(void)
{
    return getenv("CONFORMANCE_NURSERY") != NULL;
}

/* Runs in the new process, on a copy of the order, and must not return. `fd` may be -1. */
typedef void (*nursling_fn)(void *order, int fd);

/*
 * Starts a child of this process. The first call forks the nursery, and every child has the memory
 * of that moment, with only the order and the environment brought up to date.
 */
pid_t nursery_spawn(nursling_fn run, const void *order, size_t size, int fd);

#endif
