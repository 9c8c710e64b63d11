#include "rdma/lane/lane.h"
#include "rdma/system/locking.h"

enum {
    MOST_SEND_BUFFERS = 512
};

void rc_device_lost(struct rc_device *device)
{
    shunt_host *host = device->context->host;
    struct rc_poll_group *group;
    struct rc_lane *lane;
    char why[WHY_MAX];

    if (device->is_dead)
        return;
    device->is_dead = true;
    LIST_FOREACH (group, &device->groups, link)
        host->deactivate(host, &group->poller);
    host->unwatch(host, &device->completion_watch);
    host->unwatch(host, &device->event_watch);
    snprintf(why, sizeof why, "RDMA device %s was removed or has failed; see dmesg",
             rc_device_name(device));
    for (size_t i = 0; i < RC_BUCKETS; i++)
        LIST_FOREACH (lane, &device->lanes[i], bucket_link)
            rc_lane_fail(lane, why, true);
    device->context->on_device_lost(device, why);
    if (device->holders == 0)
        host->alarm_start(host, &device->close_alarm, 0);
}

void rc_device_release(struct rc_device *device)
{
    if (--device->holders == 0 && device->is_dead)
        device->context->host->alarm_start(device->context->host, &device->close_alarm, 0);
}

static void close_dead_device(shunt_alarm *alarm)
{
    rc_device_close(container_of(alarm, struct rc_device, close_alarm));
}

static void on_lane_event(struct rc_lane *lane, enum ibv_event_type type)
{
    char why[WHY_MAX];

    if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
        lane->has_had_last_receive = true;
        rc_lane_settle(lane);
        return;
    }
    snprintf(why, sizeof why, "%s reported: %s", rc_device_name(lane->device),
             ibv_event_type_str(type));
    rc_poll_group_catch_up(lane->group);
    rc_lane_fail(lane, why, true);
}

static void on_port_event(struct rc_device *device, uint8_t port, bool is_active)
{
    device->context->host->log(is_active ? SHUNT_LOG_INFO : SHUNT_LOG_WARN,
                               "rdma: port %u of %s is %s", port, rc_device_name(device),
                               is_active ? "up" : "down");
    if (device->on_port_changed)
        device->on_port_changed(device, port, is_active);
}

/*
 * Each event is acknowledged first, because destroying what it names waits for that. A bulk QP
 * has no context, since whichever end was reading learns of its trouble from a completion.
 */
static void on_device_events(shunt_watch *watch, uint32_t events)
{
    struct rc_device *device = container_of(watch, struct rc_device, event_watch);
    struct ibv_async_event event;

    if (ibv_get_async_event(device->verbs, &event) != 0) {
        if (errno != EAGAIN || (events & (EPOLLERR | EPOLLHUP)))
            rc_device_lost(device);
        return;
    }

    enum ibv_event_type type = event.event_type;
    bool is_for_lane = type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
                       type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_QP_LAST_WQE_REACHED;
    struct rc_lane *lane = is_for_lane ? event.element.qp->qp_context : NULL;
    ibv_ack_async_event(&event);
    if (lane)
        on_lane_event(lane, type);
    else if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR ||
             type == IBV_EVENT_SRQ_ERR)
        rc_device_lost(device);
    else if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE)
        on_port_event(device, (uint8_t)event.element.port_num, type == IBV_EVENT_PORT_ACTIVE);
}

void rc_device_close(struct rc_device *device)
{
    shunt_host *host = device->context->host;

    for (size_t i = 0; i < RC_BUCKETS; i++)
        while (!LIST_EMPTY(&device->lanes[i]))
            rc_lane_free(LIST_FIRST(&device->lanes[i]));
    rc_mr_cache_drop_all(device);
    LIST_REMOVE(device, link);
    host->alarm_stop(host, &device->close_alarm);
    host->unwatch(host, &device->completion_watch);
    host->unwatch(host, &device->event_watch);
    if (device->unused_cq)
        ibv_destroy_cq(device->unused_cq);
    if (device->completions)
        ibv_destroy_comp_channel(device->completions);
    rc_pool_release(&device->receive_pool);
    rc_pool_release(&device->send_pool);
    if (device->pd)
        ibv_dealloc_pd(device->pd);
    if (device->verbs)
        ibv_close_device(device->verbs);
    free(device);
}

/*
 * Soft-iWARP's library takes one offset among a context's mappings for an error code, and fails
 * every queue that would begin there. So a first queue, which is never used, covers that offset.
 */
static void cover_bad_offset(struct rc_device *device)
{
    enum {
        BAD_OFFSET = 0x90000,
        COMPLETION_SIZE = 32
    };

    if (rc_device_is_soft_iwarp(device))
        device->unused_cq =
            ibv_create_cq(device->verbs, BAD_OFFSET / COMPLETION_SIZE + 1, NULL, NULL, 0);
}

static shunt_status open_device(struct rc_device *device, struct ibv_device *which)
{
    shunt_host *host = device->context->host;
    const char *name = ibv_get_device_name(which);

    keep_off_standard_streams(host);
    device->verbs = ibv_open_device(which);
    if (!device->verbs || (errno = ibv_query_device(device->verbs, &device->limits)) != 0)
        return host->system_error(errno, "cannot open %s", name);
    if (device->limits.max_qp_wr < RC_SEND_SLOTS ||
        device->limits.max_cqe < RC_SEND_SLOTS + RC_MOST_WINDOW)
        return host->error(SHUNT_UNAVAILABLE, "%s has only tiny queues", name);
    cover_bad_offset(device);
    device->pd = ibv_alloc_pd(device->verbs);
    device->completions = device->pd ? ibv_create_comp_channel(device->verbs) : NULL;
    if (!device->completions)
        return rc_error_making(host, errno, "a protection domain and a completion channel");

    shunt_status status = rc_watch(host, &device->completion_watch, device->completions->fd);
    return status != SHUNT_OK ? status
                              : rc_watch(host, &device->event_watch, device->verbs->async_fd);
}

static shunt_status add_device(struct rc_context *context, struct ibv_device *which,
                               struct rc_device **found)
{
    struct rc_device *device = calloc(1, sizeof *device);

    if (!device)
        return out_of_memory(context->host);
    device->context = context;
    device->completion_watch.ready = rc_device_on_completion_event;
    device->event_watch.ready = on_device_events;
    device->close_alarm.ring = close_dead_device;
    LIST_INSERT_HEAD(&context->devices, device, link);

    shunt_status status = open_device(device, which);
    if (status != SHUNT_OK) {
        rc_device_close(device);
        return status;
    }
    *found = device;
    return SHUNT_OK;
}

shunt_status rc_device_named(struct rc_context *context, const char *name, struct rc_device **found)
{
    LIST_FOREACH (*found, &context->devices, link)
        if (!(*found)->is_dead && strcmp(rc_device_name(*found), name) == 0)
            return SHUNT_OK;

    struct ibv_device **list = rc_get_device_list(), **which = list;
    while (which && *which && strcmp(ibv_get_device_name(*which), name) != 0)
        which++;

    shunt_status status =
        which && *which ? add_device(context, *which, found)
                        : context->host->error(SHUNT_UNAVAILABLE, "RDMA device %s has gone", name);
    if (list)
        ibv_free_device_list(list);
    return status;
}

void rc_device_warn_of_shortage(struct rc_device *device)
{
    shunt_host *host = device->context->host;

    if (!device->has_warned)
        host->log(SHUNT_LOG_WARN, "rdma: %s runs slower than it could: %s", rc_device_name(device),
                  host->last_error());
    device->has_warned = true;
}

/* Buffers behind unsignalled sends come back only with a later completion, so ask for one. */
static void reclaim_send_buffers(struct rc_device *device)
{
    struct rc_lane *lane;

    for (size_t i = 0; i < RC_BUCKETS; i++)
        LIST_FOREACH (lane, &device->lanes[i], bucket_link)
            if (lane->buffers_in_flight > 0)
                rc_lane_ask_for_completion(lane);
}

struct rc_buffer *rc_device_send_buffer(struct rc_device *device, struct rc_lane *lane)
{
    struct rc_pool *pool = &device->send_pool;

    if (unlikely(!pool->free) && pool->count < MOST_SEND_BUFFERS && LIST_EMPTY(&device->starved) &&
        (!rc_pools_may_grow_for_speed(device->context->host) ||
         rc_pool_grow(pool, device->context->host, device->pd) != SHUNT_OK))
        rc_device_warn_of_shortage(device);
    if (likely(pool->free))
        return rc_pool_take(pool);
    if (LIST_EMPTY(&device->starved))
        reclaim_send_buffers(device);
    if (!lane->is_starved)
        LIST_INSERT_HEAD(&device->starved, lane, starved_link);
    lane->is_starved = true;
    return NULL;
}
