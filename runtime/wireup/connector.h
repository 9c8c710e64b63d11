/*
 * Keeps a router supplied with connections. It works in sweeps: resolve the addresses, dial them,
 * and, if that leaves a connection wanting, pause and sweep again.
 */
#ifndef WIREUP_CONNECTOR_H
#define WIREUP_CONNECTOR_H

#include <shunt/channel.h>

#include "rpc/router.h"
#include "wireup/dial.h"
#include "wireup/lookup.h"

struct connector {
    /* Set these before connector_start(). */
    struct router *router;
    struct site *site;
    struct plan plan;
    struct address_list *addresses; /* owned */
    bool round_robin;
    shunt_time min_backoff, max_backoff;
    /* The last thing that the connector does, so it may stop it. Also called for no change. */
    void (*report)(struct connector *connector, shunt_channel_state state);

    struct target *targets; /* one for each endpoint */
    size_t target_count, next_target;
    struct lookup *lookup;
    bool is_sweeping;
    bool has_excused_stall; /* the last sweep failed while the worker was left alone */
    shunt_time swept_at, connected_at, backoff;
    struct timer timer; /* the pause, the lookup's timeout, or a dial's head start */
    const char *lane_name;
    shunt_status failure;
    char lookup_problems[sizeof((struct resolution *)0)->problems];
    char failure_text[ERROR_TEXT_MAX]; /* also why the last connection was lost */
};

/* The first sweep begins at the worker's next progress. */
void connector_start(struct connector *connector);

/* Frees what it has. The router's connections stay. */
void connector_stop(struct connector *connector);

void connector_lost_connection(struct connector *connector, const char *peer, const char *why);

/* What was tried for each endpoint, cut to `capacity`. */
void connector_explain(const struct connector *connector, char *text, size_t capacity);

#endif
