/*
 * A gRPC server sends PINGs, and closes a connection that leaves one unanswered. But a channel's
 * own worker stands still while the program is busy between two calls on a stream. So one thread of
 * the process gives such workers a round now and then, as long as that cannot call the program
 * back.
 */
#ifndef API_KEEPALIVE_H
#define API_KEEPALIVE_H

#include "client/call_queue.h"

/* Zeroed is not watched. */
struct keepalive {
    struct list link;
    struct call_queue *queue;
    uint64_t visits; /* of its worker, at the last look */
};

/* Both are for the worker's owner, and do nothing the second time. */
void keepalive_start(struct keepalive *keepalive, struct call_queue *queue);
void keepalive_stop(struct keepalive *keepalive);

#endif
