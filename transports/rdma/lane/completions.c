/* Lanes' completion queues: polling them, and sleeping on them. */
#include "rdma/lane/lane.h"

/* NULL for a QP that has been destroyed, whose completions Soft-RoCE leaves in the queue. */
static struct rc_lane *find_lane(struct rc_device *device, uint32_t qp_number)
{
    struct rc_lane *lane;

    LIST_FOREACH (lane, &device->lanes[qp_number % RC_BUCKETS], bucket_link)
        if (lane->qp->qp_num == qp_number)
            break;
    return lane;
}

static void fail_by_completion(struct rc_lane *lane, enum ibv_wc_status status)
{
    const char *device = rc_device_name(lane->device);
    char why[WHY_MAX];

    if (status == IBV_WC_RETRY_EXC_ERR)
        snprintf(why, sizeof why,
                 "it stopped acknowledging packets from %s (retry count exceeded); "
                 "its host or a link is down, or the fabric drops them",
                 device);
    else
        snprintf(why, sizeof why, "a transfer on %s failed: %s", device, ibv_wc_status_str(status));
    rc_lane_fail(lane, why, true);
}

/* Of a failed completion only the id, the status and the QP count. Returns a receive's lane. */
static struct rc_lane *complete(struct rc_device *device, const struct ibv_wc *completion)
{
    struct rc_lane *lane = find_lane(device, completion->qp_num);

    if (unlikely(completion->status != IBV_WC_SUCCESS) && lane)
        fail_by_completion(lane, completion->status);
    if (completion->wr_id & RC_ID_IS_SEND) {
        if (lane)
            rc_lane_on_sent(lane, completion->wr_id >> 1);
        return NULL;
    }

    struct rc_buffer *buffer = (struct rc_buffer *)(uintptr_t)completion->wr_id;
    if (likely(lane && completion->status == IBV_WC_SUCCESS))
        rc_lane_on_received(lane, buffer->bytes,
                            completion->opcode == IBV_WC_RECV ? completion->byte_len : 0);
    rc_receive_queue_recycle(buffer);
    return lane;
}

static bool can_feed(const struct rc_device *device)
{
    return !LIST_EMPTY(&device->starved) && device->send_pool.free;
}

void rc_device_feed_starved(struct rc_device *device)
{
    while (can_feed(device)) {
        struct rc_lane *lane = LIST_FIRST(&device->starved);

        LIST_REMOVE(lane, starved_link);
        lane->is_starved = false;
        rc_lane_offer_room(lane);
    }
}

/* A credit goes back only once its buffer is in the receive queue again. */
unsigned rc_poll_group_poll(shunt_poller *poller)
{
    struct rc_poll_group *group = container_of(poller, struct rc_poll_group, poller);
    struct rc_device *device = group->device;
    int count = group->polled_count ? group->polled_count
                                    : ibv_poll_cq(group->cq, RC_POLL_BATCH, group->polled);
    struct rc_lane *receivers[RC_POLL_BATCH];

    if (count <= 0) {
        if (unlikely(count < 0))
            rc_device_lost(device);
        if (likely(!can_feed(device)))
            return 0;
        rc_device_feed_starved(device);
        return 1;
    }
    group->polled_count = 0;
    for (int i = 0; i < count; i++)
        receivers[i] = complete(device, &group->polled[i]);
    rc_receive_queue_post(&group->shared);
    for (int i = 0; i < count; i++) {
        if (!receivers[i])
            continue;
        if (receivers[i]->receives->unposted)
            rc_receive_queue_post(receivers[i]->receives);
        receivers[i]->credits_owed++;
    }
    for (int i = 0; i < count; i++)
        if (receivers[i])
            rc_lane_return_credits(receivers[i]);
    rc_device_feed_starved(device);
    return (unsigned)count;
}

void rc_poll_group_catch_up(struct rc_poll_group *group)
{
    for (int left = group->cq->cqe; left > 0 && !group->device->is_dead;) {
        unsigned count = rc_poll_group_poll(&group->poller);

        left = count > 0 ? left - (int)count : 0;
    }
}

void rc_device_catch_up(struct rc_device *device)
{
    struct rc_poll_group *group;

    LIST_FOREACH (group, &device->groups, link)
        rc_poll_group_catch_up(group);
}

/* A notification covers only new completions, so the queue is read once more after asking. */
bool rc_poll_group_arm(shunt_poller *poller)
{
    struct rc_poll_group *group = container_of(poller, struct rc_poll_group, poller);

    if (group->polled_count == 0 && ibv_req_notify_cq(group->cq, 0) == 0)
        group->polled_count = ibv_poll_cq(group->cq, RC_POLL_BATCH, group->polled);
    group->is_polled = group->polled_count != 0 || can_feed(group->device);
    return !group->is_polled;
}

void rc_device_on_completion_event(shunt_watch *watch, uint32_t events)
{
    struct rc_device *device = container_of(watch, struct rc_device, completion_watch);
    struct ibv_cq *cq;
    void *poller;

    if (ibv_get_cq_event(device->completions, &cq, &poller) == 0) {
        ibv_ack_cq_events(cq, 1);
        device->context->host->activate(device->context->host, poller);
    } else if (errno != EAGAIN || (events & (EPOLLERR | EPOLLHUP))) {
        rc_device_lost(device);
    }
}
