#include "wire/lane.h"

#include <stdatomic.h>

#include "process/log.h"

_Static_assert(sizeof(struct lane_state) <= sizeof((shunt_lane *)0)->host_state, "it fits");

static void ignore_frame(shunt_lane *lane, const void *data, size_t size)
{
    (void)lane, (void)data, (void)size;
}

void lane_ignore_writable(shunt_lane *lane)
{
    (void)lane;
}

static void ignore_failure(shunt_lane *lane, const char *why, bool fault)
{
    (void)lane, (void)why, (void)fault;
}

static void close_lane(struct task *task)
{
    shunt_lane *lane = container_of(task, shunt_lane, host_state);

    lane->ops->close(lane);
}

const shunt_lane_events lane_ignored_events = {.size = sizeof lane_ignored_events,
                                               .frame = ignore_frame,
                                               .writable = lane_ignore_writable,
                                               .failed = ignore_failure};

void lane_abandon(struct scheduler *scheduler, shunt_lane *lane)
{
    if (!lane)
        return;
    lane->ops->flush(lane);
    if (lane_state_of(lane)->abandoned)
        lane_state_of(lane)->abandoned(lane);
    lane_own(lane, &lane_ignored_events, NULL);

    struct task *task = &lane_state_of(lane)->close;
    *task = (struct task){.run = close_lane};
    scheduler_defer(scheduler, task);
}

static bool is_first_mention(const char *name)
{
    static const char *_Atomic mentioned[16];

    for (size_t i = 0; i < COUNT_OF(mentioned); i++) {
        const char *other = NULL;

        if (atomic_compare_exchange_strong(&mentioned[i], &other, name))
            return true;
        if (strcmp(other, name) == 0)
            return false;
    }
    return true;
}

void lane_warn_of_plaintext(const char *name, const char *peer, const char *origin)
{
    if (is_first_mention(name))
        log_line(SHUNT_LOG_WARN,
                 "lane %s to %s is not encrypted, which %s allows: whoever can reach the fabric "
                 "can read and change what it carries; this is said only once",
                 name, peer, origin);
}

bool lane_write(shunt_lane *lane, struct frame_header header, const void *body, size_t size)
{
    size_t room;
    uint8_t *out = lane->ops->reserve(lane, FRAME_HEADER_SIZE + size, &room);

    if (!out)
        return false;
    memcpy(out, &header, FRAME_HEADER_SIZE);
    if (size > 0)
        memcpy(out + FRAME_HEADER_SIZE, body, size);
    lane->ops->commit(lane, FRAME_HEADER_SIZE + size);
    return true;
}
