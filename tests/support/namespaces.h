/* Hosts and containers made of namespaces that belong to the test, and vanish with it. */
#ifndef TESTS_NAMESPACES_H
#define TESTS_NAMESPACES_H

#include <shunt/types.h>

/*
 * Moves the test into network and mount namespaces of its own, with only loopback, as root. Skips
 * the test where that is not allowed. It must come before any thread.
 */
void isolate(void);

/* Makes another network namespace, with loopback up, and returns a descriptor for it. */
int network_new(void);

/* Moves this thread, and the processes that it starts from now on. */
void network_enter(int network);

/* Joins two networks by a veth pair whose ends are both called `name`, and gives them addresses. */
void network_join(const char *name, int a, const char *a_address, int b, const char *b_address);

/* Runs a shell command, which must succeed, in the current network. */
void shell(const char *format, ...) SHUNT_PRINTF(1, 2);

/* The same, returning the exit status, with stdout and stderr in `output`. */
int shell_output(char *output, size_t capacity, const char *format, ...) SHUNT_PRINTF(3, 4);

/* After isolate(): has the resolver use this text as /etc/hosts, and nothing else. */
void set_hosts(const char *text);

/* Continues in a grandchild that has network, PID and mount namespaces of its own. */
void become_container(void);

#endif
