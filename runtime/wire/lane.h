/* The owner's side of a lane. */
#ifndef WIRE_LANE_H
#define WIRE_LANE_H

#include <shunt/transport.h>

#include "sched/scheduler.h"
#include "wire/frame.h"

/* What a lane's `host_state` holds. */
struct __attribute__((may_alias)) lane_state {
    struct task close;
    bool is_encrypted, is_grpc;
    void (*abandoned)(shunt_lane *lane); /* optional: its owner is about to let go of it */
};

static inline struct lane_state *lane_state_of(shunt_lane *lane)
{
    return (struct lane_state *)lane->host_state;
}

/* Such a lane has the name of the one beneath it, but is not that transport's own. */
static inline bool lane_is_encrypted(const shunt_lane *lane)
{
    return ((const struct lane_state *)lane->host_state)->is_encrypted;
}

static inline bool lane_is_grpc(const shunt_lane *lane)
{
    return ((const struct lane_state *)lane->host_state)->is_grpc;
}

static inline void lane_own(shunt_lane *lane, const shunt_lane_events *events, void *owner)
{
    lane->events = events;
    lane->owner = owner;
}

static inline void lane_tell_chosen(shunt_lane *lane)
{
    if (lane->ops->size > offsetof(shunt_lane_ops, chosen) && lane->ops->chosen)
        lane->ops->chosen(lane);
}

static inline void lane_pause(shunt_lane *lane, bool paused)
{
    if (lane->ops->size > offsetof(shunt_lane_ops, pause) && lane->ops->pause)
        lane->ops->pause(lane, paused);
}

/*
 * Flushes the lane and lets go of it. A task closes it, since this may run inside one of its
 * events. NULL is ignored.
 */
void lane_abandon(struct scheduler *scheduler, shunt_lane *lane);

/* Of a lane that has no owner. */
extern const shunt_lane_events lane_ignored_events;

/* The `writable` of an owner that never waits for room. */
void lane_ignore_writable(shunt_lane *lane);

/*
 * Warns, once for each lane in a process, that it bypasses the TLS of an end with credentials.
 * `name` is static, and `origin` is what allowed it. Any thread.
 */
void lane_warn_of_plaintext(const char *name, const char *peer, const char *origin);

/* Commits one small frame, for the caller to flush. False if the lane has no room. */
bool lane_write(shunt_lane *lane, struct frame_header header, const void *body, size_t size);

#endif
