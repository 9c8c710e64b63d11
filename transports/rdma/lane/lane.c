/* A lane's life: its QP, its keepalive, and its end. */
#include "rdma/lane/lane.h"
#include "rdma/system/locking.h"
#include "rdma/system/memlock.h"

#include <inttypes.h>

enum {
    PROMPTS_MAX = 5,
    STUCK_TICKS = 3
};

/* For a closed QP to report its last receive. On Soft-RoCE, or with no SRQ, it never does. */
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

/*
 * No query gives the inline limit, and asking for too much fails. Some drivers log that, so it is
 * remembered. Broadcom's and Intel's NICs take 96 bytes, and older Intel ones 48.
 */
static struct ibv_qp *create_qp(struct rc_lane *lane, struct rc_device *device)
{
    static const uint32_t inline_sizes[] = {RC_MOST_INLINE,          128, 96, 64, 48, 32, 16,
                                            sizeof(struct rc_header)};
    struct ibv_srq *srq = lane->group->shared.srq;
    uint32_t refused = device->refused_inline;
    struct ibv_qp *qp = NULL;

    for (size_t i = 0; i < sizeof inline_sizes / sizeof *inline_sizes; i++) {
        struct ibv_qp_init_attr wanted = {
            .qp_context = lane,
            .send_cq = lane->group->cq,
            .recv_cq = lane->group->cq,
            .srq = srq,
            .cap = {.max_send_wr = RC_SEND_SLOTS,
                    .max_recv_wr = srq ? 0 : RC_MOST_WINDOW,
                    .max_send_sge = 1,
                    .max_recv_sge = srq ? 0 : 1,
                    .max_inline_data = inline_sizes[i]},
            .qp_type = IBV_QPT_RC,
        };

        if (refused && inline_sizes[i] >= refused)
            continue;
        qp = ibv_create_qp(device->pd, &wanted);
        lane->max_inline = wanted.cap.max_inline_data;
        if (qp || errno == ENOMEM)
            break;
        refused = inline_sizes[i];
    }
    if (qp)
        device->refused_inline = refused;
    return qp;
}

/* A QP takes receives from INIT on, and must have them before its peer can send. */
static shunt_status post_first_receives(struct rc_lane *lane, struct rc_device *device)
{
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = lane->endpoint.port};

    lane->receives = &lane->group->shared;
    if (!lane->receives->srq) {
        lane->own_receives = (struct rc_receive_queue){.qp = lane->qp, .device = device};
        lane->receives = &lane->own_receives;
        errno = ibv_modify_qp(lane->qp, &init,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
        if (errno)
            return lane->context->host->system_error(errno, "cannot set up a QP on %s",
                                                     rc_device_name(device));
    }
    return rc_receive_queue_promise(lane->receives, RC_LEAST_WINDOW);
}

static shunt_status make_queues(struct rc_lane *lane, struct rc_device *device)
{
    shunt_host *host = lane->context->host;
    shunt_status status =
        device->send_pool.count > 0 ? SHUNT_OK : rc_pool_grow(&device->send_pool, host, device->pd);

    if (status == SHUNT_OK)
        status = rc_poll_group_join(device, &lane->group);
    if (status != SHUNT_OK)
        return status;
    lane->qp = create_qp(lane, device);
    status = lane->qp ? post_first_receives(lane, device) : rc_error_making(host, errno, "a QP");
    if (status == SHUNT_OK)
        return SHUNT_OK;
    if (lane->qp)
        ibv_destroy_qp(lane->qp);
    lane->qp = NULL;
    rc_poll_group_leave(lane->group);
    return status;
}

shunt_status rc_lane_hold_device(struct rc_lane *lane, const char *name)
{
    struct rc_device *device;
    shunt_status status = rc_device_named(lane->context, name, &device);

    if (status == SHUNT_OK)
        rc_device_hold(lane->endpoint.device = device);
    return status;
}

shunt_status rc_lane_make_qp(struct rc_lane *lane)
{
    struct rc_device *device = lane->endpoint.device;
    shunt_status status = make_queues(lane, device);

    if (status != SHUNT_OK)
        return status;
    lane->endpoint.qp = lane->qp;
    lane->device = device;
    lane->window = lane->peer_credits = RC_LEAST_WINDOW;
    lane->charged = memlock_charge_queues(0, RC_SEND_SLOTS, lane->qp->srq ? 0 : RC_MOST_WINDOW);
    LIST_INSERT_HEAD(&device->lanes[lane->qp->qp_num % RC_BUCKETS], lane, bucket_link);
    snprintf(lane->lane.detail, sizeof lane->lane.detail, "%.32s port %u%s", rc_device_name(device),
             lane->endpoint.port, lane->endpoint.is_direct ? ", without rdma_cm" : "");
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
    lane->has_ever_heard |= lane->has_heard;
    lane->has_heard = lane->has_spoken = false;
}

/* Soft-iWARP overlooks what arrives just as it accepts, until more follows. */
static void prompt_peer(shunt_alarm *alarm)
{
    struct rc_lane *lane = container_of(alarm, struct rc_lane, alarm);

    if (lane->has_heard || lane->prompts++ == PROMPTS_MAX) {
        set_alarm(lane, tick, tick_period(lane->context->host));
        return;
    }
    if (lane->posted > 0) /* so this is the client, which alone may speak first */
        rc_lane_prompt(lane);
    set_alarm(lane, prompt_peer, RC_PROMPT_TIME << lane->prompts);
}

void rc_lane_open(struct rc_endpoint *endpoint)
{
    struct rc_lane *lane = container_of(endpoint, struct rc_lane, endpoint);

    lane->state = RC_OPEN;
    lane->wants_room = false;
    if (rc_device_is_soft_iwarp(lane->device))
        set_alarm(lane, prompt_peer, RC_PROMPT_TIME);
    else
        set_alarm(lane, tick, tick_period(lane->context->host));
    rc_lane_probe_mtu(lane);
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
    lane->context->host->alarm_stop(lane->context->host, &lane->probe_deadline);
    rc_oob_close(lane);
    if (was_shut || !lane->qp)
        return;
    if (lane->is_starved)
        LIST_REMOVE(lane, starved_link);
    lane->is_starved = false;
    while (lane->chain_length > 0)
        rc_lane_release_buffer(lane, lane->chain[--lane->chain_length]);
    lane->own_receives.promised = 0; /* or what is flushed would be posted again */
    rc_poll_group_start_polling(lane->group);
}

void rc_lane_fail(struct rc_lane *lane, const char *why, bool fault)
{
    if (lane->state == RC_FAILED || lane->state == RC_CLOSED)
        return;
    if (fault && lane->state == RC_OPEN)
        rc_lane_mark_path_lost(lane);
    shut(lane, RC_FAILED);
    lane->lane.events->failed(&lane->lane, why, fault);
}

static void destroy_qp(struct rc_lane *lane)
{
    if (!lane->qp)
        return;
    LIST_REMOVE(lane, bucket_link);
    ibv_destroy_qp(lane->qp);
    lane->qp = NULL;
    memlock_refund_queues(lane->charged);
}

void rc_lane_free(struct rc_lane *lane)
{
    struct rc_device *device = lane->device;
    shunt_host *host = lane->context->host;

    host->alarm_stop(host, &lane->alarm);
    if (device) {
        destroy_qp(lane);
        for (size_t i = 0; i < RC_SEND_SLOTS; i++)
            if (lane->in_flight[i])
                rc_pool_give(&device->send_pool, lane->in_flight[i]);
        if (lane->receives == &lane->own_receives)
            rc_receive_queue_release(lane->receives);
        else
            lane->receives->promised -= lane->window;
        rc_poll_group_leave(lane->group);
    }
    if (lane->endpoint.device)
        rc_device_release(lane->endpoint.device);
    free(lane->handshake_bytes);
    free(lane);
}

/*
 * Destroying a QP makes mlx5 delete its completions, with the receive buffers that they name, and
 * leaves Soft-RoCE's for a QP that may get the same number. So they are taken before, and
 * those of the last moment after.
 */
static void finish_closing(shunt_alarm *alarm)
{
    struct rc_lane *lane = container_of(alarm, struct rc_lane, alarm);
    struct rc_device *device = lane->device;

    rc_poll_group_catch_up(lane->group);
    destroy_qp(lane);
    rc_poll_group_catch_up(lane->group);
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
        .chosen = rc_chosen,
        .has_other_path = rc_has_other_path,
    };
    struct rc_lane *lane = malloc(sizeof *lane);

    if (lane)
        *lane = (struct rc_lane){.lane = {&ops, .name = "rdma"},
                                 .state = RC_CONNECTING,
                                 .context = context,
                                 .oob.fd = -1,
                                 .endpoint = {.ops = &rc_lane_endpoint_ops, .context = context}};
    return lane;
}
