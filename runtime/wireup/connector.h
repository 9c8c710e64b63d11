/*
 * Keeps a call_queue supplied with connections. Each name is looked up, and each endpoint dialled,
 * on its own, so that none waits for another. While a connection is wanting it sweeps after each
 * pause: it starts again every lookup and dial that is not still under way.
 */
#ifndef WIREUP_CONNECTOR_H
#define WIREUP_CONNECTOR_H

#include <shunt/channel.h>

#include "client/call_queue.h"
#include "wireup/client_handshake.h"
#include "wireup/lookup.h"

/* Between lookups of a name, with round robin or while no server answers. */
#define LOOKUP_INTERVAL (5 * SHUNT_SECOND)

struct connector {
    /* Set these before connector_start(). */
    struct call_queue *queue;
    struct transport_set *transports;
    struct wireup_config config;
    bool round_robin;
    shunt_time min_backoff, max_backoff;
    /* The last thing that the connector does, so it may stop it. Also called for no change. */
    void (*report)(struct connector *connector, shunt_channel_state state);

    struct source *sources; /* one for each address */
    size_t source_count;
    struct list targets; /* one for each endpoint, in the order of the addresses */
    size_t target_count;
    bool has_names;
    bool has_swept; /* since the start, or the loss of the last connection */
    bool had_answering_server;
    uint64_t connection_count; /* so far */
    shunt_time swept_at, connected_at, backoff;
    shunt_time next_dial_at; /* when the newest dial's head start is over */
    struct timer pause, head_start, refresh;
    const char *lane_name;
    shunt_status failure;
    char failure_text[ERROR_TEXT_MAX]; /* also why the last connection was lost */
};

/* Copies the addresses. It comes first. Until the start, `sources` is all there is to free. */
shunt_status connector_init(struct connector *connector, const struct address_list *addresses);

/* The first sweep begins at the worker's next progress. */
void connector_start(struct connector *connector);

/* Frees what it has. The call_queue's connections stay. */
void connector_stop(struct connector *connector);

void connector_lost_connection(struct connector *connector, const char *peer, const char *why);

/* A server has gone silent, or answers again. */
void connector_review(struct connector *connector);

/* What was tried for each endpoint, cut to `capacity`. */
void connector_explain(const struct connector *connector, char *text, size_t capacity);

#endif
