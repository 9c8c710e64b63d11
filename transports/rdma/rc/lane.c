/* A lane's life: its QP, its keepalive, and its end. */
#include "rdma/rc/lane.h"
#include "rdma/system/locking.h"

#include <inttypes.h>

enum {
    STUCK_TICKS = 3
};

/* How long a closed QP is given to report its last receive, which Soft-RoCE never does. */
#define LAST_RECEIVE_WAIT (50 * SHUNT_MS)

static shunt_time tick_period(shunt_host *host)
{
    return host->setting_number(host, "SHUNT_KEEPALIVE") / 4;
}

static void set_alarm(struct rc_lane *lane, void (*ring)(shunt_alarm *alarm), shunt_time delay)
{
    lane->alarm.ring = ring;
    lane->context->host->alarm_start(lane->context->host, &lane->alarm, delay);
}

/* ---- The QP ---- */

/* No query gives the inline limit, and asking for too much fails. */
static struct ibv_qp *create_qp(struct rc_lane *lane, struct rc_device *device)
{
    for (uint32_t inline_size = RC_MOST_INLINE; inline_size >= sizeof(struct rc_header);
         inline_size /= 2) {
        struct ibv_qp_init_attr wanted = {
            .qp_context = lane,
            .send_cq = device->cq,
            .recv_cq = device->cq,
            .srq = device->srq,
            .cap = {.max_send_wr = RC_SEND_SLOTS,
                    .max_send_sge = 1,
                    .max_inline_data = inline_size},
            .qp_type = IBV_QPT_RC,
        };
        struct ibv_qp *qp = ibv_create_qp(device->pd, &wanted);

        lane->max_inline = wanted.cap.max_inline_data;
        if (qp)
            return qp;
    }
    return NULL;
}

shunt_status rc_lane_make_qp(struct rc_lane *lane)
{
    struct rc_device *device;
    shunt_status status = rc_device_for(lane->context, lane->endpoint.id->verbs->device, &device);

    if (status == SHUNT_OK)
        status = rc_device_promise(device, RC_LEAST_WINDOW, RC_SEND_SLOTS);
    if (status != SHUNT_OK)
        return status;
    lane->qp = lane->endpoint.qp = create_qp(lane, device);
    if (!lane->qp) {
        device->promised -= RC_LEAST_WINDOW;
        device->send_slots -= RC_SEND_SLOTS;
        return rc_error_making(lane->context->host, errno, "a QP");
    }
    lane->device = lane->endpoint.device = device;
    lane->window = lane->peer_credits = RC_LEAST_WINDOW;
    rc_device_hold(device);
    LIST_INSERT_HEAD(&device->lanes[lane->qp->qp_num % RC_BUCKETS], lane, bucket_link);
    snprintf(lane->lane.detail, sizeof lane->lane.detail, "%.40s port %u", rc_device_name(device),
             lane->endpoint.id->port_num);
    return SHUNT_OK;
}

/* ---- While it is open ---- */

/* Retries never run out on iWARP, nor towards a peer that posts no receives. */
static bool is_stuck(struct rc_lane *lane)
{
    bool is_waiting =
        lane->last_signalled > lane->completed && lane->completed == lane->completed_at_tick;

    lane->completed_at_tick = lane->completed;
    lane->stuck_ticks = is_waiting ? lane->stuck_ticks + 1 : 0;
    return lane->stuck_ticks >= STUCK_TICKS;
}

/* Ticks come at a quarter of the keepalive time, so a whole silent one is seen within half. */
static void tick(shunt_alarm *alarm)
{
    struct rc_lane *lane = container_of(alarm, struct rc_lane, alarm);
    shunt_host *host = lane->context->host;
    char why[WHY_MAX];

    if (lane->post_error) {
        host->system_error(lane->post_error, "%s refused a send", rc_device_name(lane->device));
        snprintf(why, sizeof why, "%s", host->last_error());
        rc_lane_fail(lane, why, true);
        return;
    }
    if (is_stuck(lane)) {
        rc_lane_fail(lane, "it has taken nothing for as long as SHUNT_KEEPALIVE allows", true);
        return;
    }
    set_alarm(lane, tick, tick_period(lane->context->host));
    if (!lane->has_spoken)
        rc_lane_give_up_credits(lane);
    if (!lane->has_heard)
        rc_lane_probe(lane);
    else if (lane->buffers_in_flight > 0)
        rc_lane_ask_for_completion(lane);
    lane->has_heard = lane->has_spoken = false;
}

void rc_lane_open(struct rc_endpoint *endpoint)
{
    struct rc_lane *lane = container_of(endpoint, struct rc_lane, endpoint);

    lane->state = RC_OPEN;
    lane->wants_room = false;
    set_alarm(lane, tick, tick_period(lane->context->host));
    lane->lane.events->writable(&lane->lane);
}

static bool rc_drained(shunt_lane *base)
{
    struct rc_lane *lane = lane_of(base);

    rc_lane_ask_for_completion(lane);
    return slots_in_use(lane) == 0;
}

/* ---- Its end ---- */

static void shut(struct rc_lane *lane, enum rc_state state)
{
    bool was_shut = lane->state == RC_FAILED;

    rc_endpoint_stop(&lane->endpoint);
    lane->state = state;
    lane->context->host->alarm_stop(lane->context->host, &lane->alarm);
    if (was_shut || !lane->qp)
        return;
    if (lane->is_starved)
        LIST_REMOVE(lane, starved_link);
    lane->is_starved = false;
    while (lane->chain_length > 0)
        rc_lane_release_buffer(lane, lane->chain[--lane->chain_length]);
    rc_device_start_polling(lane->device);
}

void rc_lane_fail(struct rc_lane *lane, const char *why, bool fault)
{
    if (lane->state == RC_FAILED || lane->state == RC_CLOSED)
        return;
    shut(lane, RC_FAILED);
    lane->lane.events->failed(&lane->lane, why, fault);
}

void rc_lane_free(struct rc_lane *lane)
{
    struct rc_device *device = lane->device;
    shunt_host *host = lane->context->host;

    host->alarm_stop(host, &lane->alarm);
    if (device) {
        LIST_REMOVE(lane, bucket_link);
        ibv_destroy_qp(lane->qp);
        for (size_t i = 0; i < RC_SEND_SLOTS; i++)
            if (lane->in_flight[i])
                rc_pool_give(&device->send_pool, lane->in_flight[i]);
        device->promised -= lane->window;
        device->send_slots -= RC_SEND_SLOTS;
        rc_device_release(device);
    }
    free(lane);
}

/*
 * Destroying a QP makes mlx5 delete its completions, with the receive buffers that they name, and
 * leaves Soft-RoCE's for a QP that may get the same number. So they are all taken first.
 */
static void finish_closing(shunt_alarm *alarm)
{
    struct rc_lane *lane = container_of(alarm, struct rc_lane, alarm);
    struct rc_device *device = lane->device;

    rc_device_catch_up(device);
    rc_lane_free(lane);
    rc_device_feed_starved(device);
}

void rc_lane_settle(struct rc_lane *lane)
{
    if (unlikely(lane->state == RC_CLOSED) && (lane->has_had_last_receive || lane->device->is_dead))
        set_alarm(lane, finish_closing, 0);
}

static void rc_lane_close(shunt_lane *base)
{
    struct rc_lane *lane = lane_of(base);
    const struct rc_counts *counts = &lane->counts;

    if (counts->sends > 0)
        lane->context->host->log(SHUNT_LOG_DEBUG,
                                 "rdma lane closed: frames %" PRIu64 ", sends %" PRIu64
                                 ", inline %" PRIu64 ", doorbells %" PRIu64 ", signalled %" PRIu64
                                 ", most slots %" PRIu64 " of %d",
                                 counts->frames, counts->sends, counts->inlined, counts->doorbells,
                                 counts->signalled, counts->most_slots, RC_SEND_SLOTS);
    shut(lane, RC_CLOSED);
    if (lane->endpoint.id)
        rc_destroy_id(lane->endpoint.id);
    lane->endpoint.id = NULL;
    if (!lane->device) {
        rc_lane_free(lane);
        return;
    }
    set_alarm(lane, finish_closing, LAST_RECEIVE_WAIT);
    rc_lane_settle(lane);
}

struct rc_lane *rc_lane_new(struct rc_context *context)
{
    static const shunt_lane_ops ops = {
        .size = sizeof ops,
        .reserve = rc_reserve,
        .commit = rc_commit,
        .flush = rc_flush,
        .drained = rc_drained,
        .close = rc_lane_close,
    };
    struct rc_lane *lane = malloc(sizeof *lane);

    if (lane)
        *lane = (struct rc_lane){.lane = {&ops, .name = "rdma"},
                                 .state = RC_CONNECTING,
                                 .context = context,
                                 .endpoint = {.ops = &rc_lane_endpoint_ops, .context = context}};
    return lane;
}
