/* How a request that is over becomes a spare. It is inline for the sake of a warm call. */
#ifndef SERVER_RECYCLING_H
#define SERVER_RECYCLING_H

#include "server/server_conn.h"

enum {
    SPARES_MAX = 256
};

/* For a request that has nothing to clean up. */
static ALWAYS_INLINE void request_recycle(shunt_request *rq)
{
    struct server_conn *conn = rq->conn;
    struct server_conn_set *conns = conn->conns;

    if (unlikely(rq->charged)) {
        budget_refund(&conn->base.budget, rq->charged);
        rq->charged = 0;
    }
    conns->call_count--;
    if (likely(conns->spare_count < SPARES_MAX)) {
        arena_reset(&rq->arena);
        rq->next_spare = conns->spares;
        conns->spares = rq;
        conns->spare_count++;
    } else {
        request_free(rq);
    }
    if (--conn->request_count == 0 && unlikely(!connection_is_open(&conn->base)))
        server_conn_settle(conn);
}

void request_clean_up_and_recycle(shunt_request *rq);

/* request_settle() */
static ALWAYS_INLINE void request_settle_inline(shunt_request *rq)
{
    if (unlikely(request_cleanup(rq)))
        request_clean_up_and_recycle(rq);
    else
        request_recycle(rq);
}

#endif
