/*
 * Bulk by fi_read, from a buffer of the sender's port to one of the receiver's. The program's own
 * memory is never registered: libfabric has no way to stop a read, a software provider goes on
 * sending from a region that has been closed, and a void key breaks the path under all the lanes
 * between two ports. So a piece's buffer outlives its grant, until the receiver has released it.
 */
#include "descriptors.h"
#include "ofi/lane.h"

enum {
    INLINE_MAX = 32 << 10,
    /* Pieces that are over for Shunt may still be under way here. */
    BUFFERS_MAX = 4 * SHUNT_PIECES_MAX,
    NOTE_REVOKED = 1,
    NOTE_RELEASED = 2,
};

struct ticket {
    uint64_t serial, address, key;
};

struct note {
    uint64_t kind, serial;
};

static void send_note(struct ofi_lane *lane, uint64_t kind, uint64_t serial)
{
    if (lane->link)
        lane->link->send_note(lane->link, &(struct note){kind, serial}, sizeof(struct note), -1);
}

static shunt_status check_on_host(struct ofi_lane *lane, const shunt_span *span)
{
    if (span && span->allocation.device == SHUNT_HOST)
        return SHUNT_OK;
    return lane->port->host->error(SHUNT_UNIMPLEMENTED, "ofi only copies, and only host memory");
}

/* NULL with the last error. */
static struct ofi_buffer *new_piece(struct ofi_lane *lane, unsigned count, size_t size,
                                    uint64_t access)
{
    if (count >= BUFFERS_MAX) {
        lane->port->host->error(SHUNT_UNAVAILABLE, "the peer has left too many reads unfinished");
        return NULL;
    }

    struct ofi_buffer *buffer = ofi_buffer_get(lane->port, OFI_FOR_PIECES);
    if (!buffer)
        return NULL;
    buffer->size = size;
    buffer->is_revoked = false;
    if (ofi_buffer_register(buffer, access) == SHUNT_OK)
        return buffer;
    ofi_buffer_put(buffer);
    return NULL;
}

/* ---- The sender ---- */

static void gather(struct ofi_buffer *buffer, const shunt_segment *segment)
{
    for (size_t at = 0; at < buffer->size; at += segment++->size)
        memcpy(buffer->data + at, segment->data, min_size(segment->size, buffer->size - at));
}

static shunt_status grant_piece(void *opaque, shunt_grant *grant, const uint8_t *wish,
                                size_t wish_size, uint8_t out[SHUNT_TICKET_MAX], size_t *out_size)
{
    struct ofi_lane *lane = opaque;
    const struct fi_info *info = lane->port->info;
    size_t size = min_size(grant->from.size, min_size(OFI_PIECE_MAX, info->ep_attr->max_msg_size));
    shunt_status status = check_on_host(lane, grant->to_map ? NULL : &grant->from);

    (void)wish, (void)wish_size;
    if (status != SHUNT_OK)
        return status;

    struct ofi_buffer *piece = new_piece(lane, lane->granted_count, size, FI_REMOTE_READ);
    if (!piece)
        return SHUNT_UNAVAILABLE;
    gather(piece, grant->from.segments);
    piece->serial = grant->transport_state[0] = ++lane->last_serial;
    LIST_INSERT_HEAD(&lane->granted, piece, of_lane);
    lane->granted_count++;

    struct ticket ticket = {
        .serial = piece->serial,
        .address = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)piece->data : 0,
        .key = fi_mr_key(piece->mr),
    };
    memcpy(out, &ticket, sizeof ticket);
    *out_size = sizeof ticket;
    grant->size = size;
    return SHUNT_OK;
}

static void revoke_piece(void *lane, shunt_grant *grant)
{
    send_note(lane, NOTE_REVOKED, grant->transport_state[0]);
}

static struct ofi_buffer *find_piece(struct ofi_buffer *piece, uint64_t serial)
{
    while (piece && piece->serial != serial)
        piece = LIST_NEXT(piece, of_lane);
    return piece;
}

static void on_released(struct ofi_lane *lane, uint64_t serial)
{
    struct ofi_buffer *piece = find_piece(LIST_FIRST(&lane->granted), serial);

    if (!piece)
        return;
    LIST_REMOVE(piece, of_lane);
    lane->granted_count--;
    ofi_buffer_put(piece);
}

/* ---- The receiver ---- */

static shunt_status wish_for(void *lane, const shunt_span *into, uint8_t wish[SHUNT_WISH_MAX],
                             size_t *wish_size)
{
    wish[0] = 1;
    *wish_size = 1;
    return check_on_host(lane, into);
}

static void scatter(const uint8_t *data, const shunt_span *into)
{
    for (size_t i = 0; i < into->count; data += into->segments[i++].size)
        memcpy((void *)into->segments[i].data, data, into->segments[i].size);
}

/* A failed read is asked for again, since most often the peer has left and the lane is about to. */
static void on_read(struct ofi_buffer *read, size_t size, int error)
{
    struct ofi_lane *lane = read->lane;
    shunt_fetch *fetch = read->fetch;

    (void)size;
    LIST_REMOVE(read, of_lane);
    lane->read_count--;
    if (!error)
        lane->peer->reads++;
    if (read->is_revoked)
        send_note(lane, NOTE_RELEASED, read->serial);
    if (fetch && !error)
        scatter(read->data, &fetch->into);
    ofi_lane_finish(read);
    if (!fetch)
        return;
    if (error)
        ofi_error(lane->port->host, "read from it", -error);
    fetch->done(fetch, error ? SHUNT_ABORTED : SHUNT_OK);
}

static shunt_status fetch_piece(void *opaque, shunt_fetch *fetch, const uint8_t *given, size_t size)
{
    struct ofi_lane *lane = opaque;
    struct ticket ticket;

    if (size != sizeof ticket || fetch->into.size > OFI_PIECE_MAX)
        return lane->port->host->error(SHUNT_INVALID_ARGUMENT, "its ticket is malformed");
    if (check_on_host(lane, &fetch->into) != SHUNT_OK)
        return SHUNT_UNIMPLEMENTED;
    if (lane->has_peer_left) /* its key may be void, and a read would break other lanes */
        return lane->port->host->error(SHUNT_ABORTED, "it has left");
    memcpy(&ticket, given, sizeof ticket);

    struct ofi_buffer *read = new_piece(lane, lane->read_count, fetch->into.size, FI_READ);
    if (!read)
        return SHUNT_UNAVAILABLE;
    read->completed = on_read;
    read->fetch = fetch;
    read->serial = ticket.serial;
    read->address = ticket.address;
    read->key = ticket.key;
    LIST_INSERT_HEAD(&lane->reads, read, of_lane);
    lane->read_count++;
    fetch->way = "ofi_read";
    fetch->needs_confirming = true;
    ofi_lane_start(lane, read);
    return SHUNT_OK;
}

static void cancel_fetch(void *opaque, shunt_fetch *fetch)
{
    struct ofi_lane *lane = opaque;

    for (struct ofi_buffer *read = LIST_FIRST(&lane->reads); read; read = LIST_NEXT(read, of_lane))
        if (read->fetch == fetch)
            read->fetch = NULL;
}

static void on_revoked(struct ofi_lane *lane, uint64_t serial)
{
    struct ofi_buffer *read = find_piece(LIST_FIRST(&lane->reads), serial);

    if (read)
        read->is_revoked = true;
    else
        send_note(lane, NOTE_RELEASED, serial);
}

/* ---- The table ---- */

static void on_note(void *lane, const uint8_t *data, size_t size, int fd)
{
    struct note note;

    if (fd >= 0)
        close_passed(fd);
    if (size != sizeof note)
        return;
    memcpy(&note, data, sizeof note);
    if (note.kind == NOTE_REVOKED)
        on_revoked(lane, note.serial);
    else if (note.kind == NOTE_RELEASED)
        on_released(lane, note.serial);
}

/* Shunt opens this table only beside the message lane of the same name. */
static shunt_status open_bulk(void *context, shunt_bulk_link *link, void **made)
{
    struct ofi_lane *lane = ofi_lane_of(link->lane);

    (void)context;
    lane->link = link;
    *made = lane;
    return SHUNT_OK;
}

static void close_bulk(void *lane)
{
    ((struct ofi_lane *)lane)->link = NULL;
}

const shunt_bulk_ops ofi_bulk_ops = {
    .size = sizeof ofi_bulk_ops,
    .inline_max = INLINE_MAX,
    .open = open_bulk,
    .close = close_bulk,
    .wish = wish_for,
    .grant = grant_piece,
    .revoke = revoke_piece,
    .fetch = fetch_piece,
    .cancel = cancel_fetch,
    .note = on_note,
};
