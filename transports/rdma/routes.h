/*
 * Judges, from the kernel's routing tables, whether an interface reaches a destination.
 * docs/routes.md states the rules. This needs libnl-route-3 and nothing of libshunt.
 */
#ifndef SHUNT_RDMA_ROUTES_H
#define SHUNT_RDMA_ROUTES_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>

enum route_rule {
    /* No interface has a more specific route to the destination. */
    ROUTE_RULE_BEST,
    /* Any matching route will do, except a default route when a more specific one exists. */
    ROUTE_RULE_ROCE
};

/* The routes of the network namespace of the thread that opened it. One thread at a time. */
struct routes;

/* Returns NULL on failure, with the reason in `why`. */
struct routes *routes_open(char *why, size_t capacity);

/* Accepts NULL. */
void routes_close(struct routes *routes);

/* Follows changes to the tables. `why` gets one sentence either way. */
bool routes_reach(struct routes *routes, enum route_rule rule, const struct sockaddr *destination,
                  int ifindex, char *why, size_t capacity);

#endif
