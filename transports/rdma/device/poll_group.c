#include "rdma/device/poll_group.h"

#include "rdma/system/memlock.h"

enum {
    /* Each is one less than a power of two, since providers add an entry and then round up. */
    LEAST_LANES = 3,
    FIRST_LANES = 7,
    MOST_LANES = 255,
    COMPLETIONS_PER_LANE = RC_SEND_SLOTS + RC_MOST_WINDOW,
    MEMLOCK_PARTS = 16, /* a group takes one at most, unless it is of the least size */
};

static bool has_srqs(const struct rc_device *device)
{
    return device->limits.max_srq > 0 && device->limits.max_srq_wr >= RC_MOST_WINDOW;
}

static size_t cost_of(const struct rc_device *device, size_t lanes)
{
    return memlock_queue_cost(lanes * COMPLETIONS_PER_LANE, 0,
                              has_srqs(device) ? lanes * RC_MOST_WINDOW : 0);
}

/* Groups grow fast, so that a worker polls few queues, and a client's pins little. */
static size_t choose_size(const struct rc_device *device, size_t present_lanes)
{
    size_t lanes = FIRST_LANES, budget = memlock_limit() / MEMLOCK_PARTS;

    while (lanes < MOST_LANES && lanes < 4 * present_lanes)
        lanes = 2 * lanes + 1;
    while (lanes > LEAST_LANES && cost_of(device, lanes) > budget)
        lanes /= 2;
    if (has_srqs(device))
        lanes = min_size(lanes, (size_t)device->limits.max_srq_wr / RC_MOST_WINDOW);
    return min_size(lanes, (size_t)device->limits.max_cqe / COMPLETIONS_PER_LANE);
}

static shunt_status make_queues(struct rc_poll_group *group)
{
    struct rc_device *device = group->device;
    shunt_host *host = device->context->host;
    struct ibv_srq_init_attr wanted = {
        .attr = {.max_wr = (uint32_t)group->most_lanes * RC_MOST_WINDOW, .max_sge = 1}};

    group->cq = ibv_create_cq(device->verbs, (int)group->most_lanes * COMPLETIONS_PER_LANE,
                              &group->poller, device->completions, 0);
    if (!group->cq)
        return rc_error_making(host, errno, "a completion queue");
    if (has_srqs(device) && !(group->shared.srq = ibv_create_srq(device->pd, &wanted)))
        return rc_error_making(host, errno, "a shared receive queue");
    group->charged = cost_of(device, group->most_lanes);
    memlock_charge(MEMLOCK_QUEUES, group->charged);
    return SHUNT_OK;
}

static shunt_status add_group(struct rc_device *device, struct rc_poll_group *last,
                              size_t present_lanes, struct rc_poll_group **added)
{
    struct rc_poll_group *group = malloc(sizeof *group);

    if (!group)
        return out_of_memory(device->context->host);
    *group =
        (struct rc_poll_group){.poller = {.poll = rc_poll_group_poll, .arm = rc_poll_group_arm},
                               .device = device,
                               .shared.device = device,
                               .lane_count = 1,
                               .most_lanes = choose_size(device, present_lanes)};
    if (last)
        LIST_INSERT_AFTER(last, group, link);
    else
        LIST_INSERT_HEAD(&device->groups, group, link);

    shunt_status status = make_queues(group);
    if (status != SHUNT_OK) {
        rc_poll_group_leave(group);
        return status;
    }
    rc_poll_group_start_polling(group);
    *added = group;
    return SHUNT_OK;
}

/* The oldest is filled first, so that the others can empty. */
shunt_status rc_poll_group_join(struct rc_device *device, struct rc_poll_group **joined)
{
    struct rc_poll_group *group, *last = NULL;
    size_t present_lanes = 0;

    LIST_FOREACH (group, &device->groups, link) {
        if (group->lane_count < group->most_lanes) {
            group->lane_count++;
            *joined = group;
            return SHUNT_OK;
        }
        present_lanes += group->lane_count;
        last = group;
    }
    return add_group(device, last, present_lanes, joined);
}

void rc_poll_group_leave(struct rc_poll_group *group)
{
    shunt_host *host = group->device->context->host;

    if (--group->lane_count > 0)
        return;
    LIST_REMOVE(group, link);
    host->deactivate(host, &group->poller);
    if (group->shared.srq)
        ibv_destroy_srq(group->shared.srq);
    if (group->cq)
        ibv_destroy_cq(group->cq);
    rc_receive_queue_release(&group->shared);
    memlock_refund(MEMLOCK_QUEUES, group->charged);
    free(group);
}
