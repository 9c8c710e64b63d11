/*
 * The shm transport: a ring each way, and a unix socket beside them. The socket carries the memfd
 * once; from then on a byte on it wakes an end that has stopped polling or brings a descriptor, and
 * its EOF tells of a peer that is gone.
 */
#ifndef TRANSPORTS_SHM_LANE_H
#define TRANSPORTS_SHM_LANE_H

#include "descriptors.h"
#include "shm/region.h"
#include "shm/ring.h"

struct shm_lane {
    shunt_lane lane;
    struct ring out, in;
    _Atomic uint32_t *own_wake_for, *peer_wake_for;
    bool is_open;
    bool is_polled;
    bool is_paused;
    bool has_heard;
    bool has_unflushed; /* frames have been committed since the last flush */
    bool expects_line;  /* the last frame that came was of one line */
    uint64_t streak;    /* inside a poll, the frames read since `in` was last empty; else 0 */
    uint64_t last_streak;
    unsigned batch_room; /* for further frames behind `batch_head`, which is unpublished; or 0 */
    struct ring_record batch_head;
    size_t wanted_room; /* the reservation that failed, or 0 */
    uint64_t announced; /* how far `in` had been read when the peer was last checked for room */
    shunt_poller poller;
    shunt_host *host;
    shunt_watch socket;
    shunt_watch name; /* a server's listening socket, from the accept to the first frame */
    struct region region;
    unsigned end; /* REGION_CLIENT or REGION_SERVER */
    struct fd_queue passed_fds;
    uint32_t fds_sent, fds_taken;
    bool is_flooded; /* with descriptors */
    bool is_trim_due;
    uint64_t traffic_when_idle, traffic_when_trimmed;
    shunt_alarm trim;
};

extern const shunt_transport shm_transport;

/* A lane with no socket and no memory yet. NULL when out of memory. */
struct shm_lane *shm_lane_new(shunt_host *host);

/* NULL if it is another transport's. */
struct shm_lane *shm_lane_from(shunt_lane *lane);

/* Starts to carry frames, once it has its region and its connected socket. */
shunt_status shm_lane_open(struct shm_lane *lane, unsigned end);

/*
 * Moves the listening socket out of `socket`, and keeps it until the client's proof has come. Were
 * its name free, a stranger who had connected first could take it, and relay between the two ends.
 */
shunt_status shm_lane_keep_name(struct shm_lane *lane);

void shm_lane_fail(struct shm_lane *lane, const char *why, bool fault);

#endif
