/*
 * Bulk by fi_read: the table, and the receiver's side. A read goes to a buffer of the port, and is
 * copied from there. libfabric cannot stop a read, so one into the program's memory could be
 * cancelled only by holding the worker until it ends, which a vanished host delays by many seconds.
 */
#include "ofi/bulk.h"

#include "descriptors.h"
#include "ofi/mr_cache.h"
#include "segments.h"

enum {
    INLINE_MAX = 32 << 10,
    /* Pieces that are over for Shunt may still be under way here. */
    PIECES_MAX = 4 * SHUNT_PIECES_MAX,
};

struct note {
    uint64_t kind, serial;
};

void ofi_send_note(struct ofi_lane *lane, uint64_t kind, uint64_t serial)
{
    if (lane->link)
        lane->link->send_note(lane->link, &(struct note){kind, serial}, sizeof(struct note), -1);
}

shunt_status ofi_check_piece(struct ofi_lane *lane, const shunt_span *span, unsigned count)
{
    shunt_host *host = lane->port->host;

    if (!span || span->allocation.device != SHUNT_HOST)
        return host->error(SHUNT_UNIMPLEMENTED, "ofi only reads, and only host memory");
    if (count >= PIECES_MAX)
        return host->error(SHUNT_UNAVAILABLE, "the peer has left too many reads unfinished");
    return SHUNT_OK;
}

/* Within a host, efa goes through the shm provider. */
bool ofi_reads_by_device(const struct ofi_lane *lane)
{
    return lane->port->has_device_reads && (lane->port->traits.reading != OFI_EFA_READS ||
                                            lane->link->peer->host == SHUNT_MATCH_DIFFERENT);
}

/* ---- The receiver ---- */

static shunt_status wish_for(void *lane, const shunt_span *into, uint8_t wish[SHUNT_WISH_MAX],
                             size_t *wish_size)
{
    wish[0] = 1;
    wish[1] = ofi_reads_by_device(lane) ? OFI_WISH_DEVICE_READS : 0;
    *wish_size = 2;
    return ofi_check_piece(lane, into, 0);
}

/* NULL with the last error. */
static struct ofi_buffer *new_read(struct ofi_lane *lane, size_t size)
{
    struct ofi_buffer *buffer = ofi_buffer_get(lane->port, OFI_FOR_READS);

    if (!buffer)
        return NULL;
    buffer->size = size;
    buffer->is_revoked = false;
    if (ofi_buffer_register(buffer, FI_READ) == SHUNT_OK)
        return buffer;
    ofi_buffer_put(buffer);
    return NULL;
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
        ofi_send_note(lane, OFI_NOTE_RELEASED, read->serial);
    if (fetch && !error)
        scatter(fetch->into.segments, 0, read->data, fetch->into.size);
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
    struct ofi_ticket ticket;

    if (size != sizeof ticket || fetch->into.size > OFI_PIECE_MAX)
        return lane->port->host->error(SHUNT_INVALID_ARGUMENT, "its ticket is malformed");

    shunt_status status = ofi_check_piece(lane, &fetch->into, lane->read_count);
    if (status != SHUNT_OK)
        return status;
    if (lane->has_peer_left) /* its key may be void, and a read would break other lanes */
        return lane->port->host->error(SHUNT_ABORTED, "it has left");
    memcpy(&ticket, given, sizeof ticket);

    struct ofi_buffer *read = new_read(lane, fetch->into.size);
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
    struct ofi_buffer *read = LIST_FIRST(&lane->reads);

    while (read && read->serial != serial)
        read = LIST_NEXT(read, of_lane);
    if (read)
        read->is_revoked = true;
    else
        ofi_send_note(lane, OFI_NOTE_RELEASED, serial);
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
    if (note.kind == OFI_NOTE_REVOKED)
        on_revoked(lane, note.serial);
    else if (note.kind == OFI_NOTE_RELEASED)
        ofi_on_released(lane, note.serial);
}

/* Shunt opens this table only beside the message lane of the same name. */
static shunt_status open_bulk(void *context, shunt_bulk_link *link, void **made)
{
    struct ofi_lane *lane = ofi_lane_of(link->lane);

    (void)context;
    lane->link = link;
    lane->may_share = link->may_share;
    lane->port->sharing_count += lane->may_share;
    *made = lane;
    return SHUNT_OK;
}

/* Without an open table, the port would not hear that a region has gone. */
static void close_bulk(void *opaque)
{
    struct ofi_lane *lane = opaque;

    lane->link = NULL;
    if (lane->may_share && --lane->port->sharing_count == 0)
        ofi_mr_cache_forget_all(lane->port);
}

static void forget_region(void *lane, const shunt_allocation *allocation)
{
    struct ofi_port *port = ((struct ofi_lane *)lane)->port;

    if (allocation->size == 0)
        ofi_mr_cache_forget_all(port);
    else
        ofi_mr_cache_forget(port, allocation->region);
}

const shunt_bulk_ops ofi_bulk_ops = {
    .size = sizeof ofi_bulk_ops,
    .inline_max = INLINE_MAX,
    .open = open_bulk,
    .close = close_bulk,
    .wish = wish_for,
    .grant = ofi_grant_piece,
    .revoke = ofi_revoke_piece,
    .fetch = fetch_piece,
    .cancel = cancel_fetch,
    .note = on_note,
    .forget = forget_region,
    .mixes_allocations = true, /* it copies them, or grants only the first segment */
};
