/* Which transports one end will use, and on what limits: its address, options and settings. */
#ifndef WIREUP_PLAN_H
#define WIREUP_PLAN_H

#include "base/settings.h"
#include "wireup/address.h"

enum {
    NAMES_MAX = 8
};

struct names {
    size_t count;
    char of[NAMES_MAX][TRANSPORT_NAME_MAX];
};

struct plan {
    struct names lanes, wireup; /* best first */
    bool wireup_was_chosen;     /* by the user, rather than left to Shunt */
    char lanes_origin[48];      /* such as "SHUNT_LANES" or "shm://" */
    size_t max_message;
    uint32_t stream_window;
    uint32_t max_calls;
    shunt_time handshake_timeout;
    shunt_time wireup_delay;
};

/* `lanes` is the option, or NULL. The caller sets `handshake_timeout`. */
shunt_status plan_init(struct plan *plan, const struct settings *settings, const char *lanes);

/* Narrows it to the transport of a NAME:// address. An empty name changes nothing. */
shunt_status plan_demand(struct plan *plan, const char *name, bool is_server);

/* The connection managers for an endpoint. */
struct names plan_wireup_for(const struct plan *plan, const struct endpoint *endpoint);

bool names_have(const struct names *names, const char *name);

#endif
