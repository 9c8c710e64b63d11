/*
 * Keeps a call queue supplied with connections. Lookups and handshakes run side by side, so that
 * none waits for another. While it needs a connection, the connector makes a pass after each
 * backoff: it restarts every lookup and handshake that is not still under way.
 */
#ifndef WIREUP_CONNECT_CONNECTOR_H
#define WIREUP_CONNECT_CONNECTOR_H

#include <shunt/channel.h>

#include "client/call_queue.h"
#include "conn/rails.h"
#include "wireup/connect/client_handshake.h"
#include "wireup/lookup.h"

/* Between lookups of a name, with round robin or while no server answers. */
#define LOOKUP_INTERVAL (5 * SHUNT_SECOND)

struct connector {
    /* Set these before connector_start(). */
    struct call_queue *queue;
    struct transport_set *transports;
    struct rail_list *rail_list; /* for its connections */
    struct wireup_config config;
    bool round_robin;
    shunt_time min_backoff, max_backoff;
    /* Ends every event, even if the state is unchanged, so it may stop the connector. */
    void (*report)(struct connector *connector, shunt_channel_state state);

    struct source *sources; /* one for each address */
    size_t source_count;
    struct list targets; /* one for each endpoint, in the order of the addresses */
    size_t target_count;
    bool has_names;
    bool has_made_pass; /* since the start, or the loss of the last connection */
    bool had_answering_server;
    uint64_t connection_count; /* so far */
    shunt_time pass_began_at, connected_at, backoff;
    shunt_time next_start_at; /* when the newest handshake's head start is over */
    struct timer pause, head_start, refresh;
    const char *lane_name;
    shunt_status failure;
    char failure_text[ERROR_TEXT_MAX]; /* also why the last connection was lost */
};

/* Call it first. It copies the addresses to `sources`, the only thing to free before the start. */
shunt_status connector_init(struct connector *connector, const struct address_list *addresses);

/* The first pass begins at the worker's next progress. */
void connector_start(struct connector *connector);

/* Frees what it has. The call queue's connections stay. */
void connector_stop(struct connector *connector);

void connector_lost_connection(struct connector *connector, const char *peer, const char *why);

/* A server has gone silent, or answers again. */
void connector_review(struct connector *connector);

/* What was tried for each endpoint, cut to `capacity`. */
void connector_explain(const struct connector *connector, char *text, size_t capacity);

#endif
