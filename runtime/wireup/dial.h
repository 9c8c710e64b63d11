/*
 * A client's handshake with one endpoint. Connection managers race, each with a head start on the
 * next; the first to bring an answer carries the hello; then lanes are asked for, best first.
 */
#ifndef WIREUP_DIAL_H
#define WIREUP_DIAL_H

#include "plugin/site.h"
#include "wireup/plan.h"

struct dial;

struct dial_result {
    shunt_lane *lane; /* for the callback to own; NULL on failure */
    const struct terms *terms;
    shunt_status status;
    const char *why;   /* on failure */
    const char *trail; /* each step, a line each */
};

/*
 * `done` is called once, never inside this, and then the dial is gone. `plan` outlives it. NULL
 * when out of memory.
 */
struct dial *dial_start(struct site *site, const struct plan *plan, const struct endpoint *endpoint,
                        void (*done)(void *owner, const struct dial_result *result), void *owner);

/* `done` is not called. */
void dial_cancel(struct dial *dial);

#endif
