/*
 * Some libraries, libfabric's verbs provider among them, cannot be used in the child of a process
 * that has used them. A fork server is forked before that, and forks the test's later processes for
 * it.
 */
#ifndef TESTS_FORK_SERVER_H
#define TESTS_FORK_SERVER_H

#include <stdbool.h>
#include <stdlib.h>
#include <sys/types.h>

static inline bool fork_server_is_wanted(void)
{
    return getenv("CONFORMANCE_FORK_SERVER") != NULL;
}

/* Runs in the new process, on a copy of the order, and must not return. `fd` may be -1. */
typedef void (*fork_child_fn)(void *order, int fd);

/*
 * Starts a child of this process. The first call forks the fork server, and every child has the
 * memory of that moment, with only the order and the environment brought up to date.
 */
pid_t fork_server_spawn(fork_child_fn run, const void *order, size_t size, int fd);

#endif
