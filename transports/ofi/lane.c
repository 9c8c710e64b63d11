/* A lane's life, and its operations' way to the provider. */
#include "ofi/lane.h"

/* ---- Failing ---- */

void ofi_lane_fail(struct ofi_lane *lane, const char *why, bool fault)
{
    if (lane->state >= OFI_FAILED)
        return;
    lane->state = OFI_FAILED;
    lane->lane.events->failed(&lane->lane, why, fault);
}

/* Whether its end is settled, so that its alarm must be left as it is. */
static bool is_failing(const struct ofi_lane *lane)
{
    return lane->is_broken || lane->oob.ending == OOB_DRAINING || lane->state >= OFI_FAILED;
}

void ofi_lane_fail_after(struct ofi_lane *lane, shunt_time delay, const char *why)
{
    if (is_failing(lane))
        return;
    snprintf(lane->failure, sizeof lane->failure, "%s", why);
    start_peer_timeout(lane->port->host, &lane->alarm, delay);
}

void ofi_lane_cancel_failure(struct ofi_lane *lane)
{
    if (!is_failing(lane))
        lane->port->host->alarm_stop(lane->port->host, &lane->alarm);
}

/* If the peer has just left, the oob socket will say so in a moment, and that is no fault. */
void ofi_lane_break(struct ofi_lane *lane)
{
    ofi_lane_fail_after(lane, 20 * SHUNT_MS, lane->port->host->last_error());
    lane->is_broken = true;
}

/* ---- Operations ---- */

/* False if the provider puts it off. One that it refuses stays, until the lane has closed. */
static bool post(struct ofi_lane *lane, struct ofi_buffer *buffer)
{
    struct ofi_port *port = lane->port;

    if (lane->is_broken)
        return false;

    ssize_t result =
        buffer->purpose == OFI_FOR_MESSAGES
            ? fi_send(port->ep, buffer->data, buffer->size, ofi_descriptor(buffer),
                      lane->peer->address, &buffer->context)
            : fi_read(port->ep, buffer->data, buffer->size, ofi_descriptor(buffer),
                      lane->peer->address, buffer->address, buffer->key, &buffer->context);
    if (result != 0 && result != -FI_EAGAIN) {
        ofi_error(port->host, "reach it", result);
        ofi_lane_break(lane);
    }
    return result == 0;
}

void ofi_lane_start(struct ofi_lane *lane, struct ofi_buffer *buffer)
{
    struct ofi_port *port = lane->port;

    buffer->lane = lane;
    lane->operations++;
    ofi_oob_expect_progress(lane);
    port->host->activate(port->host, &port->poller);
    if (TAILQ_EMPTY(&lane->unposted)) {
        if (post(lane, buffer))
            return;
        LIST_INSERT_HEAD(&port->waiting, lane, waiting);
    }
    TAILQ_INSERT_TAIL(&lane->unposted, buffer, link);
}

static void dequeue(struct ofi_lane *lane, struct ofi_buffer *buffer)
{
    TAILQ_REMOVE(&lane->unposted, buffer, link);
    if (TAILQ_EMPTY(&lane->unposted))
        LIST_REMOVE(lane, waiting);
}

void ofi_lane_retry(struct ofi_lane *lane)
{
    struct ofi_buffer *buffer;

    while ((buffer = TAILQ_FIRST(&lane->unposted)) && post(lane, buffer))
        dequeue(lane, buffer);
}

/* ---- Closing ---- */

static void drop_unposted(struct ofi_lane *lane)
{
    struct ofi_buffer *buffer;

    while ((buffer = TAILQ_FIRST(&lane->unposted))) {
        dequeue(lane, buffer);
        if (buffer->purpose == OFI_FOR_READS) {
            LIST_REMOVE(buffer, of_lane);
            lane->read_count--;
        } else {
            lane->sends--;
        }
        lane->operations--;
        ofi_buffer_put(buffer);
    }
}

static void let_go_of_peer(struct ofi_lane *lane)
{
    drop_unposted(lane);
    ofi_end_grants(lane);
}

void ofi_lane_free(struct ofi_lane *lane)
{
    struct ofi_port *port = lane->port;

    if (lane->state != OFI_CLOSED)
        ofi_port_on_lane_closed(port);
    let_go_of_peer(lane);
    ofi_oob_close(lane);
    port->host->alarm_stop(port->host, &lane->alarm);
    if (lane->filling)
        ofi_buffer_put(lane->filling);
    for (size_t i = 0; i < OFI_WINDOW; i++)
        free(lane->early[i].data);
    ofi_peer_put(port, lane->peer);
    port->lanes[lane->slot] = NULL;
    port->lane_count--;
    port->connecting_count -= !lane->has_heard;
    free(lane);
}

/*
 * The end of the oob socket tells the peer that all our messages have left and our reads are over.
 * Granted pieces wait for the peer to say the same, since a read with a void key would break what
 * other lanes use.
 */
void ofi_lane_wind_down(struct ofi_lane *lane)
{
    if (lane->has_peer_left || lane->oob.watch.fd < 0)
        let_go_of_peer(lane);
    if (lane->operations > 0)
        return;
    if (LIST_EMPTY(&lane->granted))
        ofi_lane_free(lane);
    else
        shutdown(lane->oob.watch.fd, SHUT_WR);
}

void ofi_lane_finish(struct ofi_buffer *buffer)
{
    struct ofi_lane *lane = buffer->lane;

    ofi_buffer_put(buffer);
    lane->operations--;
    if (lane->state == OFI_CLOSED)
        ofi_lane_wind_down(lane);
}

static void close_lane(shunt_lane *base)
{
    struct ofi_lane *lane = ofi_lane_of(base);
    shunt_host *host = lane->port->host;

    ofi_oob_send_fin(lane);
    lane->state = OFI_CLOSED;
    ofi_port_on_lane_closed(lane->port);
    if (lane->is_broken || !lane->has_heard)
        ofi_oob_close(lane);
    host->alarm_start(host, &lane->alarm, host->setting_number(host, "SHUNT_KEEPALIVE"));
    ofi_lane_wind_down(lane);
}

static void on_alarm(shunt_alarm *alarm)
{
    struct ofi_lane *lane = container_of(alarm, struct ofi_lane, alarm);

    if (lane->state == OFI_CLOSED) {
        ofi_oob_close(lane);
        ofi_lane_wind_down(lane);
    } else if (lane->oob.ending == OOB_DRAINING) {
        ofi_lane_fail(lane, PEER_LEFT ", and its last messages did not come", false);
    } else {
        ofi_lane_fail(lane, lane->failure, true);
    }
}

/* ---- Opening ---- */

static bool holds_frames(shunt_lane *base)
{
    return ofi_lane_of(base)->sends > 0;
}

static bool is_drained(shunt_lane *base)
{
    return !holds_frames(base);
}

static bool find_slot(struct ofi_port *port, uint32_t *slot)
{
    if (port->lane_count == port->slot_count) {
        uint32_t count = 2 * port->slot_count + 16;
        struct ofi_lane **grown = reallocarray(port->lanes, count, sizeof(struct ofi_lane *));

        if (!grown)
            return false;
        while (port->slot_count < count)
            grown[port->slot_count++] = NULL;
        port->lanes = grown;
    }
    for (*slot = 0; port->lanes[*slot];)
        ++*slot;
    return true;
}

struct ofi_lane *ofi_lane_new(struct ofi_port *port, int oob)
{
    static const shunt_lane_ops ops = {
        .size = sizeof ops,
        .reserve = ofi_reserve,
        .commit = ofi_commit,
        .flush = ofi_flush,
        .drained = is_drained,
        .holds_frames = holds_frames,
        .close = close_lane,
        .chosen = ofi_oob_take_over,
    };
    uint32_t slot;
    struct ofi_lane *lane = find_slot(port, &slot) ? malloc(sizeof *lane) : NULL;

    if (!lane) {
        close(oob);
        out_of_memory(port->host);
        return NULL;
    }
    *lane = (struct ofi_lane){
        .lane = {&ops, .name = "ofi", .max_frame = port->max_message - OFI_FRAME_OVERHEAD},
        .port = port,
        .slot = slot,
        .alarm.ring = on_alarm,
    };
    TAILQ_INIT(&lane->unposted);
    snprintf(lane->lane.detail, sizeof lane->lane.detail, "%s on %s",
             port->info->fabric_attr->prov_name, port->info->domain_attr->name);
    port->lanes[slot] = lane;
    port->lane_count++;
    port->open_count++;
    port->connecting_count++;
    port->host->activate(port->host, &port->poller);
    if (ofi_oob_open(lane, oob) == SHUNT_OK)
        return lane;
    ofi_lane_free(lane);
    return NULL;
}
