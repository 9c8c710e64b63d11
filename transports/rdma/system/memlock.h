/* What the plugin has pinned in the whole process, against RLIMIT_MEMLOCK. Any thread. */
#ifndef TRANSPORTS_RDMA_MEMLOCK_H
#define TRANSPORTS_RDMA_MEMLOCK_H

#include <stdbool.h>
#include <stddef.h>

enum memlock_use {
    MEMLOCK_BUFFERS,   /* of message lanes */
    MEMLOCK_QUEUES,    /* of message lanes and bulk QPs */
    MEMLOCK_CACHE,     /* kept between transfers */
    MEMLOCK_TRANSFERS, /* under way */
    MEMLOCK_USES
};

/* SIZE_MAX if there is none, or the process is exempt. It takes up to three system calls. */
size_t memlock_limit(void);

size_t memlock_used(enum memlock_use use);
void memlock_charge(enum memlock_use use, size_t size);
void memlock_refund(enum memlock_use use, size_t size);

/* How much one more piece should pin. Pieces shrink as the limit nears, so that many still fit. */
size_t memlock_share(size_t limit);

/* Whether so much more of what lasts as long as a connection leaves room for others. */
bool memlock_has_room(size_t limit, size_t size);

/* What queues of these sizes pin on the NICs that need most. No query gives the true figure. */
size_t memlock_queue_cost(size_t completions, size_t send_slots, size_t receive_slots);

/* Charges that cost, and returns it for the refund. */
size_t memlock_charge_queues(size_t completions, size_t send_slots, size_t receive_slots);
void memlock_refund_queues(size_t cost);

/* The kernel charges every registration for all the pages that it touches. */
size_t memlock_cost(const void *data, size_t size);

#endif
