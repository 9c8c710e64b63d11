/* The steady server's own statistics, as the shunt tool gets them on a new connection. */
#ifndef SOAK_SERVER_STATS_H
#define SOAK_SERVER_STATS_H

#include "soak/group.h"

/* A figure by its series, such as `shunt_budget_used{budget="calls"}`. It is 0 if there is none. */
uint64_t server_stats_value(const struct group *group, const char *series);

/* Whether the server gives them to a client that expects this name in its certificate. */
bool server_stats_come_from(const struct group *group, const char *name);

#endif
