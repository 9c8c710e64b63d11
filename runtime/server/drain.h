/*
 * A drain ends by agreement. After the GOAWAY the server serves every call that arrives, and the
 * client closes the connection once its calls are over. Only an idle connection is closed from this
 * end, since its client may not be progressing its worker.
 */
#ifndef SERVER_DRAIN_H
#define SERVER_DRAIN_H

#include "server/server_conn.h"

#define DRAIN_CHECK_INTERVAL (5 * SHUNT_MS)

/* Checks are counted, not time, so that a worker which is held up takes nobody for idle. */
enum {
    DRAIN_IDLE_CHECKS = 50
};

/* Tells every client, and every later one, to take new calls elsewhere. */
void drain_begin(struct server_conn_set *conns);

void drain_send_goaway(struct server_conn *conn);

/* Closes the connections that have been idle for DRAIN_IDLE_CHECKS of these in a row. */
void drain_check(struct server_conn_set *conns);

#endif
