#include "server/waits/waits.h"

#include "bulk/bulk_rx.h"
#include "rpc/stream_wait.h"
#include "server/admission.h"
#include "server/server_conn.h"

const struct wait_words wait_words[WAIT_COUNT] = {
    [WAIT_MAX_CALLS] = {"max_calls", "a place among the server's SHUNT_MAX_CALLS",
                        "see with `shunt calls` which requests stay unanswered, or raise it"},
    [WAIT_MAX_CALLS_PER_CONNECTION] = {"max_calls_per_connection",
                                       "a place among its SHUNT_MAX_CALLS_PER_CONNECTION",
                                       "answer cancelled requests too, or raise it"},
    [WAIT_MAX_BUFFERED] = {"max_buffered", "room in SHUNT_MAX_BUFFERED",
                           "see with `shunt conns` who holds that, or raise it"},
    [WAIT_UNREAD_REPLIES] = {"unread_replies",
                             "the client to read earlier replies, which fill its part of "
                             "SHUNT_MAX_BUFFERED",
                             "it may not be progressing its worker"},
    [WAIT_BULK_BUDGET] = {"bulk_budget",
                          "room in SHUNT_BULK_BUDGET, of which one connection may use half",
                          "answer requests and let go of retained messages, or raise it"},
    [WAIT_UNREAD_BULK] = {"unread_bulk",
                          "the client to read or release the bulk of earlier replies, since "
                          "SHUNT_BULK_BUDGET is nearly full of such copies",
                          "see with `shunt conns` who holds that, or raise it"},
    [WAIT_THREAD] = {"thread", "a thread of a pool whose threads are all busy",
                     "see with `shunt calls` what they run, or give "
                     "shunt_server_set_threads() more"},
    [WAIT_HANDLER] = {"handler", "its handler to answer", NULL},
    [WAIT_OUTGOING_CALL] = {"outgoing_call", "a call that its handler has made for it", NULL},
    [WAIT_WORKER] = {"worker", "its turn on a busy worker", NULL},
    [WAIT_BULK] = {"bulk", "its bulk to arrive", NULL},
    [WAIT_CLIENT_SENDING] = {"client_sending", "the client to send", NULL},
    [WAIT_CLIENT_READING] = {"client_reading", "the client to read", NULL},
};

static enum wait wait_in_handler(shunt_request *rq)
{
    static const enum wait of_stream[] = {
        [STREAM_WAITS_FOR_NOTHING] = WAIT_HANDLER,
        [STREAM_WAITS_FOR_QUOTA] = WAIT_BULK_BUDGET,
        [STREAM_WAITS_FOR_COPIES] = WAIT_UNREAD_BULK,
        [STREAM_WAITS_FOR_BULK] = WAIT_BULK,
        [STREAM_WAITS_FOR_READER] = WAIT_CLIENT_READING,
        [STREAM_WAITS_FOR_SENDER] = WAIT_CLIENT_SENDING,
    };
    enum wait wait = rq->stream ? of_stream[stream_find_wait(rq->stream)] : WAIT_HANDLER;

    if (rq->conn->lane_waits && connection_is_open(&rq->conn->base))
        rq->conn->lane_waits->amend(rq->conn, rq->sendq.slot, &wait);
    return wait == WAIT_HANDLER && cancel_scope_has_members(&rq->scope) ? WAIT_OUTGOING_CALL : wait;
}

/* `for_admission` is what the connection's first waiting call, and so each, waits for. */
static enum wait wait_of(shunt_request *rq, enum wait for_admission)
{
    if (rq->phase != REQUEST_OPEN)
        return WAIT_CLIENT_READING;
    if (list_linked(&rq->waiting))
        return for_admission;
    if (rq->entry->pooled && handler_pool_is_waiting(rq))
        return WAIT_THREAD;
    if (rq->rx && list_linked(&rq->rx->claim.link))
        return WAIT_BULK_BUDGET;
    if (rq->rx && (!bulk_rx_is_settled(rq->rx) || !list_empty(&rq->rx->reads)))
        return WAIT_BULK;
    return wait_in_handler(rq);
}

/* Returns how many requests are in slots. */
static size_t visit_requests(const struct server_conn *conn, waits_visitor visitor, void *arg)
{
    enum wait for_admission = conn->waiting_count > 0 ? admission_wait(conn) : WAIT_MAX_CALLS;
    size_t count = 0;

    for (uint32_t slot = 0; slot < conn->slot_capacity && count < conn->request_count; slot++) {
        shunt_request *rq = conn->slots[slot];

        count += rq != NULL;
        if (rq && rq->entry && !rq->is_exempt)
            visitor(&(struct wait_state){rq->entry, wait_of(rq, for_admission), rq->arrived_at,
                                         admission_deadline(rq), rq->scope.cancelled != SHUNT_OK},
                    arg);
    }
    return count;
}

static void visit_other(enum wait wait, shunt_time since, waits_visitor visitor, void *arg)
{
    visitor(&(struct wait_state){.wait = wait, .arrived_at = since}, arg);
}

void waits_visit(const struct server_conn *conn, waits_visitor visitor, void *arg)
{
    const struct connection *connection = &conn->base;
    size_t in_slots = visit_requests(conn, visitor, arg);
    shunt_time now = conn->conns->scheduler->now;

    if (!connection_is_open(connection))
        return;
    if (conn->lane_waits)
        conn->lane_waits->visit(conn, visitor, arg);
    /* Otherwise the hold is only the effect of a wait that has been visited. */
    if (list_linked(&conn->hold) && conn->waiting_count == 0 &&
        !quota_share_is_waiting(connection->share))
        visit_other(WAIT_MAX_BUFFERED, conn->held_since, visitor, arg);
    if (connection->backlog.bytes > 0)
        visit_other(WAIT_WORKER, now, visitor, arg);
    if (connection->partial_count > 0)
        visit_other(WAIT_CLIENT_SENDING, now, visitor, arg);
    /* A request that has left its slot stays for the bulk of its reply. */
    if (in_slots < conn->request_count)
        visit_other(WAIT_CLIENT_READING, now, visitor, arg);
}
