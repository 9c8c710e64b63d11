/* What the plugin has pinned in the whole process, against RLIMIT_MEMLOCK. Any thread. */
#ifndef TRANSPORTS_RDMA_MEMLOCK_H
#define TRANSPORTS_RDMA_MEMLOCK_H

#include <stddef.h>

enum memlock_use {
    MEMLOCK_BUFFERS,   /* of message lanes */
    MEMLOCK_CACHE,     /* kept between transfers */
    MEMLOCK_TRANSFERS, /* under way */
    MEMLOCK_USES
};

/* SIZE_MAX if there is none, or the process is exempt. It takes a system call or two. */
size_t memlock_limit(void);

size_t memlock_used(enum memlock_use use);
void memlock_charge(enum memlock_use use, size_t size);
void memlock_refund(enum memlock_use use, size_t size);

/* How much one more piece should pin. Pieces shrink as the limit nears, so that many still fit. */
size_t memlock_share(size_t limit);

/* The kernel charges every registration for all the pages that it touches. */
size_t memlock_cost(const void *data, size_t size);

#endif
