/*
 * The state and the bytes of each rail, as bulk lanes report them. Only a connection's worker
 * counts; any thread may read a channel's list.
 */
#ifndef CONN_RAILS_H
#define CONN_RAILS_H

#include <pthread.h>

#include <shunt/transport_bulk.h>

#include "base/list.h"

enum {
    RAILS_MAX = 64 /* of one connection; further ones count only towards their port's bytes */
};

struct connection;

/* The rails of all of a channel's connections. */
struct rail_list {
    pthread_mutex_t lock; /* guards the links */
    struct list rails;
};

void rail_list_init(struct rail_list *list);
void rail_list_destroy(struct rail_list *list);

/* Appends a line for each rail that fits in `capacity`, and one for all the others. */
void rail_list_explain(struct rail_list *list, char *text, size_t capacity);

/* As `count_rail` of shunt_bulk_link. */
void connection_count_rail(struct connection *connection, const char *port, const char *peer,
                           shunt_rail_state state, uint64_t sent, uint64_t received);

void connection_forget_rails(struct connection *connection);

#endif
