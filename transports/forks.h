/* Keeps forks out of calls into the loader and into libraries that have process-wide locks. */
#ifndef TRANSPORTS_FORKS_H
#define TRANSPORTS_FORKS_H

#include <shunt/transport.h>

static inline bool can_block_forks(const shunt_host *host)
{
    return host->size > offsetof(shunt_host, unblock_forks) && host->block_forks;
}

static inline void block_forks(shunt_host *host)
{
    if (can_block_forks(host))
        host->block_forks();
}

static inline void unblock_forks(shunt_host *host)
{
    if (can_block_forks(host))
        host->unblock_forks();
}

#endif
