/* One worker's handshakes with clients that have arrived. */
#ifndef WIREUP_GREETER_H
#define WIREUP_GREETER_H

#include "conn/stats.h"
#include "plugin/site.h"
#include "wireup/plan.h"

struct greeter {
    struct site *site;
    struct stats *stats; /* optional */
    struct list greetings;
    /*
     * Called once for each greeter_start(), possibly inside it. The callee owns `lane`, which is
     * NULL if the handshake failed.
     */
    void (*done)(struct greeter *greeter, shunt_lane *lane, const struct terms *terms);
    /* Whether new clients have to wait for a handshake to end. */
    bool (*is_crowded)(struct greeter *greeter);

    /* Ages are in ticks, which stand still while the worker is held up: that is no client's fault.
     */
    struct timer tick; /* runs while there are greetings */
    uint64_t ticks, succeeded_at;
};

/*
 * Takes over a lane from the connection manager called `manager`. With a `refusal` the client is
 * only told that. The plan and the strings outlive the handshake.
 */
void greeter_start(struct greeter *greeter, shunt_lane *lane, const char *manager,
                   const struct plan *plan, const char *refusal);

/* Fails every unfinished handshake. */
void greeter_stop(struct greeter *greeter);

#endif
