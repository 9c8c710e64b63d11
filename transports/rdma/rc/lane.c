/* A lane's life: its QP, its keepalive, and its end. */
#include "rdma/rc/lane.h"
#include "rdma/system/locking.h"

#include <inttypes.h>

enum {
    STUCK_TICKS = 3,
    RNR_TIMER_1_MS = 13,   /* rdma_cm's own choice is 655 ms */
    MOST_ACK_TIMEOUT = 17, /* 4.096 us << this: half a second */
};

/* How long a closed QP is given to report its last receive, which Soft-RoCE never does. */
#define LAST_RECEIVE_WAIT (50 * SHUNT_MS)

static shunt_time half_keepalive(shunt_host *host)
{
    return host->setting_number(host, "SHUNT_KEEPALIVE") / 2;
}

static void set_alarm(struct rc_lane *lane, void (*ring)(shunt_alarm *alarm), shunt_time delay)
{
    lane->alarm.ring = ring;
    lane->context->host->alarm_start(lane->context->host, &lane->alarm, delay);
}

/* ---- The QP ---- */

/* A silent peer is probed within half the keepalive time, and given up within the other half. */
static uint8_t ack_timeout(shunt_host *host)
{
    uint8_t exponent = MOST_ACK_TIMEOUT;

    while ((RC_RETRIES + 1) * ((shunt_time)4096 << exponent) > half_keepalive(host))
        exponent--;
    return exponent;
}

shunt_status rc_move_qp(struct rc_device *device, struct rdma_cm_id *id, struct ibv_qp *qp,
                        enum ibv_qp_state state, bool serves_reads)
{
    shunt_host *host = device->context->host;
    struct ibv_qp_attr attributes = {.qp_state = state};
    int mask;

    if (rdma_init_qp_attr(id, &attributes, &mask) == 0) {
        attributes.min_rnr_timer = RNR_TIMER_1_MS;
        attributes.timeout = ack_timeout(host);
        attributes.retry_cnt = RC_RETRIES; /* whatever the peer asked for */
        attributes.max_rd_atomic =
            (uint8_t)min_size(attributes.max_rd_atomic, (size_t)device->limits.max_qp_init_rd_atom);
        attributes.max_dest_rd_atomic =
            (uint8_t)min_size(attributes.max_dest_rd_atomic, (size_t)device->limits.max_qp_rd_atom);
        /* Whatever the peer asked for. A probe is an empty WRITE; no key allows any other. */
        if (!serves_reads && !rc_device_is_iwarp(device))
            attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
        errno = ibv_modify_qp(qp, &attributes, mask);
    }
    return errno ? host->system_error(errno, "cannot set up a QP on %s", rc_device_name(device))
                 : SHUNT_OK;
}

static shunt_status move_qp(struct rc_lane *lane, enum ibv_qp_state state)
{
    return rc_move_qp(lane->device, lane->id, lane->qp, state, false);
}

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
    shunt_status status = rc_device_for(lane->context, lane->id->verbs->device, &device);

    if (status == SHUNT_OK)
        status = rc_device_promise(device, RC_LEAST_WINDOW, RC_SEND_SLOTS);
    if (status != SHUNT_OK)
        return status;
    lane->qp = create_qp(lane, device);
    if (!lane->qp) {
        device->promised -= RC_LEAST_WINDOW;
        device->send_slots -= RC_SEND_SLOTS;
        return rc_error_making(lane->context->host, errno, "a QP");
    }
    lane->device = device;
    lane->window = lane->peer_credits = RC_LEAST_WINDOW;
    rc_device_hold(device);
    LIST_INSERT_HEAD(&device->lanes[lane->qp->qp_num % RC_BUCKETS], lane, bucket_link);
    snprintf(lane->lane.detail, sizeof lane->lane.detail, "%.40s port %u", rc_device_name(device),
             lane->id->port_num);
    return move_qp(lane, IBV_QPS_INIT);
}

shunt_status rc_lane_activate_qp(struct rc_lane *lane, uint32_t peer_buffer_size)
{
    lane->send_size = (uint32_t)min_size(peer_buffer_size, RC_BUFFER_SIZE);
    lane->lane.max_frame = lane->send_size - sizeof(struct rc_header) - sizeof(uint16_t);
    lane->credits = RC_LEAST_WINDOW;
    if (lane->state == RC_CONNECTING && rc_device_is_iwarp(lane->device))
        return SHUNT_OK; /* there the kernel has done it */

    shunt_status status = move_qp(lane, IBV_QPS_INIT); /* now with the rights that were agreed */
    if (status == SHUNT_OK)
        status = move_qp(lane, IBV_QPS_RTR);
    return status != SHUNT_OK ? status : move_qp(lane, IBV_QPS_RTS);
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
    set_alarm(lane, tick, half_keepalive(lane->context->host) / 2);
    if (!lane->has_spoken)
        rc_lane_give_up_credits(lane);
    if (!lane->has_heard)
        rc_lane_probe(lane);
    else if (lane->buffers_in_flight > 0)
        rc_lane_ask_for_completion(lane);
    lane->has_heard = lane->has_spoken = false;
}

void rc_lane_open(struct rc_lane *lane)
{
    lane->state = RC_OPEN;
    lane->wants_room = false;
    set_alarm(lane, tick, half_keepalive(lane->context->host) / 2);
    lane->lane.events->writable(&lane->lane);
}

static bool rc_drained(shunt_lane *base)
{
    struct rc_lane *lane = lane_of(base);

    rc_lane_ask_for_completion(lane);
    return slots_in_use(lane) == 0;
}

/* ---- Its end ---- */

/* Both ends disconnect, and neither that nor the peer's doing so stops the QP by itself. */
static void shut(struct rc_lane *lane, enum rc_state state)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
    bool was_shut = lane->state == RC_FAILED;

    if (lane->state == RC_OFFERED)
        LIST_REMOVE(lane, offered_link);
    lane->state = state;
    lane->context->host->alarm_stop(lane->context->host, &lane->alarm);
    if (was_shut || !lane->qp)
        return;
    if (lane->is_starved)
        LIST_REMOVE(lane, starved_link);
    lane->is_starved = false;
    while (lane->chain_length > 0)
        rc_lane_release_buffer(lane, lane->chain[--lane->chain_length]);
    rdma_disconnect(lane->id);
    ibv_modify_qp(lane->qp, &attributes, IBV_QP_STATE);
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
    if (lane->id)
        rc_destroy_id(lane->id);
    lane->id = NULL;
    if (!lane->device) {
        rc_lane_free(lane);
        return;
    }
    set_alarm(lane, finish_closing, LAST_RECEIVE_WAIT);
    rc_lane_settle(lane);
}

struct rc_lane *rc_lane_new(struct rc_context *context, enum rc_state state)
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
                                 .state = state,
                                 .context = context,
                                 .id_owner.on_event = rc_lane_on_cm_event};
    return lane;
}
