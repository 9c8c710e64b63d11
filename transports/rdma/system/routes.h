/*
 * Judges, from the kernel's routing tables, whether an interface reaches a destination.
 * docs/routes.md states the rules. This needs libnl-route-3 and nothing of libshunt.
 */
#ifndef SHUNT_RDMA_ROUTES_H
#define SHUNT_RDMA_ROUTES_H

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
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

/*
 * Reads the tables afresh, so it follows changes to them. `why` gets one sentence either way, with
 * no full stop. An IPv4-mapped destination counts as IPv4.
 */
bool routes_reach(struct routes *routes, enum route_rule rule, const struct sockaddr *destination,
                  int ifindex, char *why, size_t capacity);

enum route_state {
    ROUTE_USABLE,
    ROUTE_LOCAL,    /* the destination is an address of this host */
    ROUTE_REJECTS,  /* unreachable, blackhole, prohibit or throw */
    ROUTE_SHADOWED, /* by a route of the same table that rejects */
    ROUTE_DOWN      /* the next hop is dead or has no carrier */
};

/* One next hop of a route that covers a destination. */
struct route_match {
    enum route_state state;
    char prefix[INET6_ADDRSTRLEN + 4]; /* "10.1.0.0/16" or "default" */
    char type[16], table_name[16];     /* as `ip route` calls them */
    char interface[IF_NAMESIZE];       /* empty, with ifindex 0, if the route rejects */
    int ifindex;
    uint32_t length, table, metric;
};

/*
 * The routes behind the last verdict, the most specific first, until the next routes_reach().
 * Returns false if there was no verdict: the question was bad or the tables could not be read.
 */
bool routes_evidence(const struct routes *routes, const struct route_match **matches,
                     size_t *count);

#endif
