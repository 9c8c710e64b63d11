/*
 * What an older libshunt lacks. A program that has one linked in still loads the installed plugins,
 * so a plugin checks for each member that came after the first release.
 */
#ifndef TRANSPORTS_COMPAT_H
#define TRANSPORTS_COMPAT_H

#include <shunt/transport.h>

/* For a pointer to a struct that records its size. */
#define HAS_MEMBER(pointer, member) \
    ((pointer)->size >= offsetof(__typeof__(*(pointer)), member) + sizeof(pointer)->member)
#define HAS_FUNCTION(pointer, member) (HAS_MEMBER(pointer, member) && (pointer)->member)

/* Comes before a descriptor is made, unless the host has seen to it. */
static inline void keep_off_standard_streams(shunt_host *host)
{
    if (HAS_FUNCTION(host, reserve_standard_streams))
        host->reserve_standard_streams();
}

/* These go round calls into the loader, and into libraries that have process-wide locks. */
static inline void block_forks(shunt_host *host)
{
    if (HAS_FUNCTION(host, block_forks))
        host->block_forks();
}

static inline void unblock_forks(shunt_host *host)
{
    if (HAS_FUNCTION(host, unblock_forks))
        host->unblock_forks();
}

/* Starts an alarm that gives up on a peer. */
static inline void start_peer_timeout(shunt_host *host, shunt_alarm *alarm, shunt_time delay)
{
    (HAS_FUNCTION(host, timeout_start) ? host->timeout_start : host->alarm_start)(host, alarm,
                                                                                  delay);
}

#endif
