/*
 * What a server's calls and connections are waiting for. It is worked out from their state when
 * someone asks, on their worker, so calls pay nothing for it.
 */
#ifndef SERVER_WAITS_WAITS_H
#define SERVER_WAITS_WAITS_H

#include "server/method_table.h"

struct server_conn;

enum wait {
    /* For a limit. */
    WAIT_MAX_CALLS,
    WAIT_MAX_CALLS_PER_CONNECTION,
    WAIT_MAX_BUFFERED,
    WAIT_UNREAD_REPLIES,
    WAIT_BULK_BUDGET,
    WAIT_UNREAD_BULK,
    WAIT_THREAD,
    /* For someone. */
    WAIT_HANDLER,
    WAIT_OUTGOING_CALL,
    WAIT_WORKER,
    WAIT_BULK,
    WAIT_CLIENT_SENDING,
    WAIT_CLIENT_READING,
    WAIT_COUNT,
};

struct wait_words {
    const char *name;   /* for programs */
    const char *text;   /* follows "waits for" */
    const char *remedy; /* NULL unless it is a limit */
};

extern const struct wait_words wait_words[WAIT_COUNT];

/* A call that is not over; or, without an entry, something else that its connection waits for. */
struct wait_state {
    const struct method_entry *entry;
    enum wait wait;
    shunt_time arrived_at, deadline;
    bool is_cancelled;
};

typedef void (*waits_visitor)(const struct wait_state *state, void *arg);

/* For a lane that keeps calls and messages itself. */
struct lane_waits {
    /* Visits the calls that have no request, yet or any more. */
    void (*visit)(const struct server_conn *conn, waits_visitor visitor, void *arg);
    /* Changes `*wait` if the lane holds up the request in that slot. */
    void (*amend)(const struct server_conn *conn, uint32_t slot, enum wait *wait);
    size_t (*held_bytes)(const struct server_conn *conn); /* beside the connection's budget */
};

/* Leaves out the calls that are exempt from admission. The visitor must change nothing. */
void waits_visit(const struct server_conn *conn, waits_visitor visitor, void *arg);

#endif
