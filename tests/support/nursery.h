/*
 * Some libraries, libfabric's verbs provider among them, cannot be used in the child of a process
 * that has used them. A nursery is forked before that, and forks the test's later servers for it.
 */
#ifndef TESTS_NURSERY_H
#define TESTS_NURSERY_H

#include <stddef.h>
#include <sys/types.h>

/* Runs in the new process, on a copy of the order, and must not return. `fd` is the one passed. */
typedef void (*nursling_fn)(void *order, int fd);

/*
 * Starts a child of this process. The first call forks the nursery, and every child has the memory
 * of that moment, with only the order and the environment brought up to date.
 */
pid_t nursery_spawn(nursling_fn run, const void *order, size_t size, int fd);

#endif
