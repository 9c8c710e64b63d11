/*
 * Logs the limits that hold a connection's calls back for seconds. While anything may be waiting
 * for one, a worker looks at its connections twice a second. It judges connections and not calls,
 * since in a stall calls with short deadlines come and go.
 */
#ifndef SERVER_WAITS_LONG_WAITS_H
#define SERVER_WAITS_LONG_WAITS_H

#include <shunt/message.h>

#include "server/server_conn_set.h"

#define LONG_WAITS_INTERVAL (500 * SHUNT_MS)

/* A connection's. Zeroed is none. */
struct long_wait {
    shunt_time since, seen_at, quiet_until;
};

void long_waits_init(struct server_conn_set *conns);

/* Something has begun to wait for a limit, or may come to without a further word. */
static inline void long_waits_watch(struct server_conn_set *conns)
{
    if (!timer_running(&conns->long_waits))
        timer_start(conns->scheduler, &conns->long_waits, LONG_WAITS_INTERVAL);
}

/* Such a stream comes to wait for the budget of copies on whichever thread writes to it. */
static inline bool long_waits_concern_stream(const shunt_method *method)
{
    return (method->flags & SHUNT_METHOD_SERVER_STREAMS) &&
           (method->reply->flags & SHUNT_TYPE_HAS_BULK);
}

#endif
