/*
 * One worker's use of one device: a protection domain, a completion queue, a shared receive queue
 * and buffers, for all its lanes there.
 *
 * Two sums are kept true. The receive queue holds at least as many buffers as all peers together
 * have credits for, so no send meets a receiver that is not ready. The completion queue has room
 * for every receive buffer and every send slot, since a QP that fails reports all of its sends.
 */
#ifndef TRANSPORTS_RDMA_DEVICE_H
#define TRANSPORTS_RDMA_DEVICE_H

#include "rdma/rc/mr_cache.h"
#include "rdma/rc/pool.h"

enum {
    RC_POLL_BATCH = 16,
    RC_BUCKETS = 1024
};

struct rc_device {
    shunt_poller poller;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    int polled_count; /* completions that arming found, and left for the next poll */
    struct ibv_wc polled[RC_POLL_BATCH];
    bool is_polled, is_dead, has_warned;

    struct rc_pool receive_pool, send_pool;
    size_t promised; /* receive buffers that peers have, or are owed, credits for */
    size_t max_receives, send_slots;
    LIST_HEAD(, rc_lane) starved;           /* lanes that wait for a send buffer */
    size_t holders;                         /* lanes, bulk QPs and MRs in use */
    LIST_HEAD(, rc_lane) lanes[RC_BUCKETS]; /* by QP number */

    struct rc_context *context;
    LIST_ENTRY(rc_device) link;
    struct ibv_context *verbs;
    struct ibv_device_attr limits;
    struct ibv_pd *pd;
    struct ibv_comp_channel *completions;
    shunt_watch completion_watch, event_watch;
    shunt_alarm close_alarm; /* of a dead device, once its last holder has gone */
    struct rc_mr_cache mr_cache;
    /* For bulk QPs, or NULL. Lanes are left to their retries, so that they ride out a flap. */
    void (*on_port_changed)(struct rc_device *device, uint8_t port, bool is_active);
};

/* Both open the device, unless the worker has it open. */
shunt_status rc_device_for(struct rc_context *context, struct ibv_device *which,
                           struct rc_device **device);
shunt_status rc_device_named(struct rc_context *context, const char *name,
                             struct rc_device **device);

static inline void rc_device_hold(struct rc_device *device)
{
    device->holders++;
}

void rc_device_release(struct rc_device *device);

/* Frees it, and the closed lanes that it still has. */
void rc_device_close(struct rc_device *device);

/* Fails all its lanes and bulk QPs. It goes when its holders have. */
void rc_device_lost(struct rc_device *device);

static inline const char *rc_device_name(const struct rc_device *device)
{
    return ibv_get_device_name(device->verbs->device);
}

static inline bool rc_device_is_iwarp(const struct rc_device *device)
{
    return device->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

/* Type 2B memory windows, each of which is good on one QP only. */
static inline bool rc_device_has_windows(const struct rc_device *device)
{
    return device->limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B;
}

/* Sets aside receive buffers and send slots, growing the queues if need be. */
shunt_status rc_device_promise(struct rc_device *device, size_t receives, size_t send_slots);

/* NULL if there is none now; the lane then gets `writable` when there is. */
struct rc_buffer *rc_device_send_buffer(struct rc_device *device, struct rc_lane *lane);

/* Sets aside receive buffers that a lane could do without, if that leaves room for new lanes. */
bool rc_device_promise_more(struct rc_device *device, size_t receives);

static inline void rc_device_start_polling(struct rc_device *device)
{
    if (likely(device->is_polled) || device->is_dead)
        return;
    device->is_polled = true;
    device->context->host->activate(device->context->host, &device->poller);
}

/* ---- completions.c ---- */

/* Handles one batch of completions, and says how many. */
unsigned rc_device_poll(shunt_poller *poller);
bool rc_device_arm(shunt_poller *poller);
void rc_device_on_completion_event(shunt_watch *watch, uint32_t events);

/* Handles the completions that are there now. Not from inside a poll. */
void rc_device_catch_up(struct rc_device *device);

/* Tells lanes that wait for a send buffer if there is one. */
void rc_device_feed_starved(struct rc_device *device);

/* Posts every free receive buffer. */
void rc_device_post_receives(struct rc_device *device);

#endif
