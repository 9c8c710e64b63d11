/*
 * Lanes of one device that share a completion queue and, where the NIC has them, a receive queue.
 *
 * Both queues have room for all that the group's lanes can ever post, since a QP that fails reports
 * all of it. They are never resized, which Broadcom's provider does by spinning, or not at all.
 * When a device's groups are full it gets another, larger one.
 */
#ifndef TRANSPORTS_RDMA_POLL_GROUP_H
#define TRANSPORTS_RDMA_POLL_GROUP_H

#include "rdma/device/receive_queue.h"

enum {
    RC_SEND_SLOTS = 64,  /* of each lane */
    RC_MOST_WINDOW = 64, /* of credits, and so of receive buffers for one lane */
    RC_POLL_BATCH = 16,
};

struct rc_poll_group {
    shunt_poller poller;
    struct ibv_cq *cq;
    struct rc_device *device;
    bool is_polled;
    int polled_count;               /* completions that arming found, and left for the next poll */
    struct rc_receive_queue shared; /* unused if it has no `srq` */
    struct ibv_wc polled[RC_POLL_BATCH];

    size_t lane_count, most_lanes, charged;
    LIST_ENTRY(rc_poll_group) link;
};

/* Takes a place for a lane, in a new group if need be. */
shunt_status rc_poll_group_join(struct rc_device *device, struct rc_poll_group **group);

/* Once the lane's QP has gone. The last to leave frees the group. */
void rc_poll_group_leave(struct rc_poll_group *group);

static inline void rc_poll_group_start_polling(struct rc_poll_group *group)
{
    if (likely(group->is_polled) || group->device->is_dead)
        return;
    group->is_polled = true;
    group->device->context->host->activate(group->device->context->host, &group->poller);
}

/* ---- completions.c ---- */

/* Handles one batch of completions, and says how many. */
unsigned rc_poll_group_poll(shunt_poller *poller);
bool rc_poll_group_arm(shunt_poller *poller);

/* Handles the completions that are there now. Not from inside a poll. */
void rc_poll_group_catch_up(struct rc_poll_group *group);

#endif
