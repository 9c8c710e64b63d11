/*
 * One worker's use of one device: a protection domain and a completion channel, and once it carries
 * message lanes, their buffers and poll groups. A device that only bulk uses has neither.
 */
#ifndef TRANSPORTS_RDMA_DEVICE_H
#define TRANSPORTS_RDMA_DEVICE_H

#include "rdma/device/mr_cache.h"
#include "rdma/device/pool.h"

enum {
    RC_BUCKETS = 1024
};

struct rc_device {
    bool is_dead, has_warned;
    uint32_t refused_inline; /* the least inline size that it has refused, or 0 */
    struct rc_pool receive_pool, send_pool;
    size_t receives_held; /* by receive queues */
    LIST_HEAD(, rc_poll_group) groups;
    LIST_HEAD(, rc_lane) starved;           /* lanes that wait for a send buffer */
    size_t holders;                         /* lanes, bulk QPs and MRs in use */
    LIST_HEAD(, rc_lane) lanes[RC_BUCKETS]; /* by QP number */

    struct rc_context *context;
    LIST_ENTRY(rc_device) link;
    struct ibv_context *verbs;
    struct ibv_device_attr limits;
    struct ibv_pd *pd;
    struct ibv_cq *unused_cq;             /* on soft-iWARP */
    struct ibv_comp_channel *completions; /* each of its queues has a poller as its context */
    shunt_watch completion_watch, event_watch;
    shunt_alarm close_alarm; /* of a dead device, once its last holder has gone */
    struct rc_mr_cache mr_cache;
    /* For bulk QPs, or NULL. Lanes are left to their retries, so that they ride out a flap. */
    void (*on_port_changed)(struct rc_device *device, uint8_t port, bool is_active);
};

/* Opens the device, unless the worker has it open. */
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

static inline bool rc_device_is_soft_iwarp(const struct rc_device *device)
{
    return device->limits.vendor_id == 0x626d74;
}

/* Type 2B memory windows, each of which is good on one QP only. */
static inline bool rc_device_has_windows(const struct rc_device *device)
{
    return device->limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B;
}

/* Logs the last error, once, as the reason why lanes get fewer buffers than they ask for. */
void rc_device_warn_of_shortage(struct rc_device *device);

/* NULL if there is none now; the lane then gets `writable` when there is. */
struct rc_buffer *rc_device_send_buffer(struct rc_device *device, struct rc_lane *lane);

/* ---- completions.c ---- */

void rc_device_on_completion_event(shunt_watch *watch, uint32_t events);

/* Handles the completions that are there now. Not from inside a poll. */
void rc_device_catch_up(struct rc_device *device);

/* Tells lanes that wait for a send buffer if there is one. */
void rc_device_feed_starved(struct rc_device *device);

#endif
