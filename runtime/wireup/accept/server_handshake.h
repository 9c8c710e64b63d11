/* One worker's handshakes with clients that have arrived. */
#ifndef WIREUP_ACCEPT_SERVER_HANDSHAKE_H
#define WIREUP_ACCEPT_SERVER_HANDSHAKE_H

#include "conn/stats.h"
#include "plugin/transport_set.h"
#include "wireup/accept/scrape.h"
#include "wireup/config.h"

struct handshake_set {
    struct transport_set *transports;
    struct stats *stats; /* optional */
    struct metrics_page metrics;
    struct list pending;
    /*
     * Called once for each server_handshake_start(), possibly inside it. The callee owns `lane`,
     * which is NULL if the handshake failed.
     */
    void (*done)(struct handshake_set *handshakes, shunt_lane *lane,
                 const struct conn_params *params);
    bool has_served_page; /* inside `done`: there is no lane, but nothing has failed */
    /* Whether new clients have to wait for a handshake to end. */
    bool (*is_crowded)(struct handshake_set *handshakes);

    /* Ages are in ticks, which stop while the worker is held up: that is no client's fault. */
    struct timer tick; /* runs while there are handshakes */
    uint64_t ticks, succeeded_at;
};

/*
 * Takes over a lane from the connection manager called `manager`. With a `refusal` the client is
 * only told that. The config and the strings outlive the handshake.
 */
void server_handshake_start(struct handshake_set *handshakes, shunt_lane *lane, const char *manager,
                            const struct wireup_config *config, const char *refusal);

/* Fails every unfinished handshake. */
void handshake_set_stop(struct handshake_set *handshakes);

/* The same, but spares those whose client may have selected its lane and sent calls already. */
void handshake_set_stop_unproved(struct handshake_set *handshakes);

#endif
