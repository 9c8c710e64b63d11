/* Frames, packed into messages, within a window. */
#include "ofi/lane.h"

#define HEADER_SIZE sizeof(struct ofi_header)
#define PREFIX_SIZE sizeof(uint16_t)

/* ---- Sending ---- */

static void report_if_due(struct ofi_lane *lane);

static bool has_room(const struct ofi_lane *lane)
{
    return lane->state == OFI_OPEN && !lane->is_broken && lane->sends < 2 * OFI_WINDOW &&
           (uint16_t)(lane->sent - lane->peer_taken) < OFI_WINDOW;
}

static void offer_room(struct ofi_lane *lane)
{
    if (lane->wants_room && has_room(lane)) {
        lane->wants_room = false;
        lane->lane.events->writable(&lane->lane);
    }
}

static void on_sent(struct ofi_buffer *buffer, size_t size, int error)
{
    struct ofi_lane *lane = buffer->lane;

    (void)size;
    lane->sends--;
    if (buffer->size == HEADER_SIZE)
        lane->is_reporting = false;
    if (error) {
        ofi_error(lane->port->host, "send to it", -error);
        ofi_lane_break(lane);
    }
    offer_room(lane);
    report_if_due(lane);
    ofi_lane_finish(buffer);
}

static struct ofi_buffer *new_message(struct ofi_lane *lane)
{
    struct ofi_buffer *buffer = ofi_buffer_get(lane->port, OFI_FOR_MESSAGES);

    if (!buffer) {
        ofi_lane_break(lane);
        return NULL;
    }
    buffer->size = HEADER_SIZE;
    buffer->completed = on_sent;
    return buffer;
}

static void send_message(struct ofi_lane *lane, struct ofi_buffer *buffer)
{
    struct ofi_header header = {lane->token, lane->peer_slot, lane->sent, lane->taken};

    memcpy(buffer->data, &header, sizeof header);
    if (buffer->size > HEADER_SIZE)
        lane->sent++;
    lane->reported = lane->taken;
    lane->sends++;
    ofi_lane_start(lane, buffer);
}

/* One at a time, or a peer that sends and never receives would have them pile up. */
static void report_if_due(struct ofi_lane *lane)
{
    if (lane->state != OFI_OPEN || lane->is_reporting ||
        (uint16_t)(lane->taken - lane->reported) < OFI_WINDOW / 2)
        return;

    struct ofi_buffer *buffer = new_message(lane);
    if (buffer) {
        lane->is_reporting = true;
        send_message(lane, buffer);
    }
}

void ofi_flush(shunt_lane *base)
{
    struct ofi_lane *lane = ofi_lane_of(base);
    struct ofi_buffer *buffer = lane->filling;

    if (!buffer)
        return;
    lane->filling = NULL;
    if (buffer->size > HEADER_SIZE && lane->state == OFI_OPEN)
        send_message(lane, buffer);
    else
        ofi_buffer_put(buffer);
}

void *ofi_reserve(shunt_lane *base, size_t size, size_t *room)
{
    struct ofi_lane *lane = ofi_lane_of(base);

    if (lane->filling && lane->filling->size + PREFIX_SIZE + size > lane->port->max_message)
        ofi_flush(base);
    if (!lane->filling && has_room(lane))
        lane->filling = new_message(lane);
    if (!lane->filling) {
        lane->wants_room = true;
        return NULL;
    }
    *room = lane->port->max_message - lane->filling->size - PREFIX_SIZE;
    return lane->filling->data + lane->filling->size + PREFIX_SIZE;
}

void ofi_commit(shunt_lane *base, size_t size)
{
    struct ofi_buffer *buffer = ofi_lane_of(base)->filling;
    uint16_t prefix = (uint16_t)size;

    memcpy(buffer->data + buffer->size, &prefix, sizeof prefix);
    buffer->size += PREFIX_SIZE + size;
}

void ofi_probe(struct ofi_lane *lane)
{
    size_t room;

    if (!ofi_reserve(&lane->lane, 0, &room))
        return;
    ofi_commit(&lane->lane, 0);
    ofi_flush(&lane->lane);
}

shunt_status ofi_introduce(struct ofi_lane *lane, bool keeps_addresses)
{
    uint32_t slot = lane->slot | (keeps_addresses ? OFI_SLOT_KEEPS_ADDRESSES : 0);
    struct ofi_port *port = lane->port;
    struct ofi_buffer *buffer = new_message(lane);

    if (!buffer)
        return SHUNT_UNAVAILABLE;
    memcpy(buffer->data + HEADER_SIZE, &slot, sizeof slot);
    memcpy(buffer->data + HEADER_SIZE + sizeof slot, port->name, port->name_size);
    buffer->size += sizeof slot + port->name_size;
    lane->state = OFI_OPEN;
    send_message(lane, buffer);
    return SHUNT_OK;
}

/* ---- Receiving ---- */

static void fail_with_last_error(struct ofi_lane *lane)
{
    snprintf(lane->failure, sizeof lane->failure, "%s", lane->port->host->last_error());
    ofi_lane_fail(lane, lane->failure, true);
}

static void take_introduction(struct ofi_lane *lane, const uint8_t *body, size_t size)
{
    uint32_t slot;

    if (size < sizeof slot) {
        ofi_lane_fail(lane, "it broke the protocol: its first message is too short", true);
        return;
    }
    memcpy(&slot, body, sizeof slot);
    lane->peer_slot = slot & ~OFI_SLOT_KEEPS_ADDRESSES;
    lane->peer = ofi_peer_get(lane->port, body + sizeof slot, size - sizeof slot,
                              slot & OFI_SLOT_KEEPS_ADDRESSES);
    if (lane->peer)
        lane->state = OFI_OPEN;
    else
        fail_with_last_error(lane);
}

static void take_frames(struct ofi_lane *lane, const uint8_t *body, size_t size)
{
    while (size > 0 && lane->state == OFI_OPEN) {
        uint16_t prefix = 0;

        memcpy(&prefix, body, min_size(size, PREFIX_SIZE));
        if (PREFIX_SIZE + prefix > size) {
            ofi_lane_fail(lane, "it broke the protocol: a frame overruns its message", true);
            return;
        }
        if (prefix > 0)
            lane->lane.events->frame(&lane->lane, body + PREFIX_SIZE, prefix);
        body += PREFIX_SIZE + prefix;
        size -= PREFIX_SIZE + prefix;
    }
}

static void take(struct ofi_lane *lane, const uint8_t *body, size_t size)
{
    lane->taken++;
    if (lane->state == OFI_OFFERED)
        take_introduction(lane, body, size);
    else
        take_frames(lane, body, size);
}

static void take_in_turn(struct ofi_lane *lane, const uint8_t *body, size_t size)
{
    struct ofi_early *early;

    take(lane, body, size);
    while ((early = &lane->early[lane->taken % OFI_WINDOW])->data) {
        take(lane, early->data, early->size);
        free(early->data);
        early->data = NULL;
        lane->early_count--;
    }
    if (lane->early_count == 0)
        ofi_lane_cancel_failure(lane);
}

static void keep_for_later(struct ofi_lane *lane, uint16_t number, const uint8_t *body, size_t size)
{
    struct ofi_early *early = &lane->early[number % OFI_WINDOW];
    shunt_host *host = lane->port->host;

    if ((uint16_t)(number - lane->taken) >= OFI_WINDOW || early->data) {
        ofi_lane_fail(lane, "it broke the protocol: a message is outside its window", true);
    } else if (!(early->data = malloc(size))) {
        ofi_lane_fail(lane, "out of memory", true);
    } else {
        memcpy(early->data, body, size);
        early->size = size;
        lane->early_count++;
        ofi_lane_fail_after(lane, host->setting_number(host, "SHUNT_KEEPALIVE"),
                            "the fabric lost a message from it");
    }
}

static void note_taken(struct ofi_lane *lane, uint16_t taken)
{
    if ((uint16_t)(taken - lane->peer_taken) <= (uint16_t)(lane->sent - lane->peer_taken))
        lane->peer_taken = taken;
}

void ofi_on_report(struct ofi_lane *lane, uint16_t taken)
{
    note_taken(lane, taken);
    offer_room(lane);
}

/* Anyone on the fabric can send to a port, and a closed lane's messages may come late. */
void ofi_on_message(struct ofi_port *port, const uint8_t *data, size_t size)
{
    struct ofi_header header;

    if (size < HEADER_SIZE)
        return;
    memcpy(&header, data, sizeof header);

    struct ofi_lane *lane = header.slot < port->slot_count ? port->lanes[header.slot] : NULL;
    if (!lane || lane->token != header.token || lane->state >= OFI_FAILED)
        return;
    port->connecting_count -= !lane->has_heard;
    lane->has_heard = true;
    note_taken(lane, header.taken);
    if (size > HEADER_SIZE && header.number == lane->taken)
        take_in_turn(lane, data + HEADER_SIZE, size - HEADER_SIZE);
    else if (size > HEADER_SIZE)
        keep_for_later(lane, header.number, data + HEADER_SIZE, size - HEADER_SIZE);
    ofi_oob_check_last_messages(lane);
    offer_room(lane);
    report_if_due(lane);
}
