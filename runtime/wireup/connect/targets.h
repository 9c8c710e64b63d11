/* A connector's endpoints, and the addresses that they come from. */
#ifndef WIREUP_CONNECT_TARGETS_H
#define WIREUP_CONNECT_TARGETS_H

#include "wireup/connect/connector.h"

/* One address of the channel. */
struct source {
    struct connector *connector;
    struct address address;
    bool is_name;
    bool has_answer; /* it has been resolved, well or not */
    bool is_awaited; /* the channel has not failed before this lookup ends or times out */
    struct lookup *lookup;
    struct timer timeout;
    char problem[sizeof((struct resolution *)0)->problems]; /* of its last lookup, or empty */
};

struct target {
    struct list link;
    struct source *source;
    struct endpoint endpoint;
    bool is_listed;       /* by the last lookup of its source that found anything */
    bool is_due;          /* for a handshake */
    bool has_failed;      /* since the channel last began to connect */
    bool failed_in_stall; /* its last handshake failed while nobody progressed the worker */
    bool was_passed_over;
    struct client_handshake *handshake;
    shunt_time started_at;
    struct client_conn *conn; /* NULL unless it is connected */
    uint64_t number;          /* of that connection, among the connector's */
    char *trace;              /* of its last handshake */
    char *why;                /* its last handshake failed, or its connection ended */
    shunt_status status;
};

static inline struct target *target_at(const struct list *link)
{
    return container_of(link, struct target, link);
}

/* NULL if there is none. */
struct target *targets_find(const struct connector *connector, const char *peer);

/*
 * Takes what a source resolved to, and frees it. New targets are due, and those that are missing
 * are no longer listed, unless it found nothing.
 */
void targets_update(struct source *source, struct resolution *resolution);

/* Cancels its handshake. Its connection stays. */
void target_free(struct target *target);

#endif
