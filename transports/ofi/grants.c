/*
 * The sender's side of bulk. libfabric cannot end a key while a read may be under way: a software
 * provider goes on sending from a region that has been closed, verbs and cxi keep closed regions
 * in a cache, and a void key breaks the path under all the lanes between two ports. So a key
 * outlives its grant, until the receiver has released it.
 *
 * The key is therefore to a copy of the piece. It is to the program's own memory only if the peer
 * may share that, and if a device does the reading, which is harmless even once the memory has been
 * unmapped. The receiver asks for a verdict on every piece, so it discards what it read too late.
 */
#include "ofi/bulk.h"
#include "ofi/mr_cache.h"
#include "segments.h"

enum {
    IN_PLACE_MIN = 32 << 10 /* smaller segments cost less to gather than to read one by one */
};

struct ofi_grant {
    LIST_ENTRY(ofi_grant) link;
    uint64_t serial;
    struct ofi_buffer *copy; /* or else */
    struct ofi_chunk *chunk;
};

static struct ofi_ticket ticket_for(const struct ofi_port *port, struct fid_mr *mr,
                                    const uint8_t *start, const uint8_t *data)
{
    bool is_virtual = port->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;

    return (struct ofi_ticket){.address = (uintptr_t)data - (is_virtual ? 0 : (uintptr_t)start),
                               .key = fi_mr_key(mr)};
}

/* ---- In place ---- */

/* NULL if nothing speaks against it. */
static const char *why_not_in_place(const struct ofi_lane *lane, const uint8_t *wish, size_t size)
{
    if (!ofi_reads_by_device(lane))
        return "the provider serves this peer's reads in software, which cannot be stopped when a "
               "call ends";
    if (!lane->may_share)
        return "libfabric cannot end a key when its call ends, and this peer may not have a "
               "lasting one; among hosts that trust each other, set SHUNT_SHARE_MEMORY=anyone";
    if (size < 2 || !(wish[1] & OFI_WISH_DEVICE_READS))
        return "the receiver does not say that its device does the reading";
    return NULL;
}

/* Shunt's own buffers hold other peers' bytes in turn, so those get no lasting key. */
static bool suits_in_place(const shunt_span *from)
{
    return from->allocation.is_shareable &&
           (from->count == 1 || from->segments->size >= IN_PLACE_MIN);
}

static void tell_of_copies(struct ofi_lane *lane, const char *why)
{
    if (!lane->has_told_of_copies)
        lane->link->tell(lane->link, SHUNT_LOG_INFO,
                         "is copied out of registered memory for ofi_read: %s", why);
    lane->has_told_of_copies = true;
}

static struct ofi_chunk *chunk_for(struct ofi_lane *lane, const shunt_span *from,
                                   const uint8_t *wish, size_t wish_size)
{
    if (!suits_in_place(from))
        return NULL;

    const char *why = why_not_in_place(lane, wish, wish_size);
    struct ofi_chunk *chunk =
        why ? NULL : ofi_chunk_get(lane->port, &from->allocation, from->segments->data);

    if (!chunk)
        tell_of_copies(lane, why ? why : lane->port->host->last_error());
    return chunk;
}

static struct ofi_ticket offer_in_place(struct ofi_chunk *chunk, shunt_grant *grant)
{
    const uint8_t *data = grant->from.segments->data;
    size_t left = (size_t)(chunk->start + chunk->size - data);

    grant->size = min_size(grant->size, min_size(grant->from.segments->size, left));
    return ticket_for(chunk->port, chunk->mr, chunk->start, data);
}

/* ---- By a copy ---- */

/* A key that is kept shows one lane only what that lane was sent. NULL with the last error. */
static struct ofi_buffer *make_copy(struct ofi_lane *lane, const shunt_grant *grant)
{
    struct ofi_buffer *copy = ofi_buffer_get_for(lane->port, lane);

    if (!copy)
        return NULL;
    copy->size = grant->size;
    gather(copy->data, grant->from.segments, copy->size);
    if (ofi_buffer_register(copy, FI_REMOTE_READ) == SHUNT_OK)
        return copy;
    ofi_buffer_put(copy);
    return NULL;
}

/* ---- A grant's life ---- */

shunt_status ofi_grant_piece(void *opaque, shunt_grant *grant, const uint8_t *wish,
                             size_t wish_size, uint8_t out[SHUNT_TICKET_MAX], size_t *out_size)
{
    struct ofi_lane *lane = opaque;
    struct ofi_port *port = lane->port;
    shunt_status status =
        ofi_check_piece(lane, grant->to_map ? NULL : &grant->from, lane->granted_count);

    if (status != SHUNT_OK)
        return status;

    struct ofi_grant *piece = calloc(1, sizeof *piece);
    struct ofi_ticket ticket;
    if (!piece)
        return out_of_memory(port->host);
    grant->size =
        min_size(grant->from.size, min_size(OFI_PIECE_MAX, port->info->ep_attr->max_msg_size));
    if ((piece->chunk = chunk_for(lane, &grant->from, wish, wish_size))) {
        ticket = offer_in_place(piece->chunk, grant);
    } else if ((piece->copy = make_copy(lane, grant))) {
        ticket = ticket_for(port, piece->copy->mr, piece->copy->data, piece->copy->data);
    } else {
        free(piece);
        return SHUNT_UNAVAILABLE;
    }
    ticket.serial = piece->serial = grant->transport_state[0] = ++lane->last_serial;
    LIST_INSERT_HEAD(&lane->granted, piece, link);
    lane->granted_count++;
    memcpy(out, &ticket, sizeof ticket);
    *out_size = sizeof ticket;
    return SHUNT_OK;
}

void ofi_revoke_piece(void *lane, shunt_grant *grant)
{
    ofi_send_note(lane, OFI_NOTE_REVOKED, grant->transport_state[0]);
}

static void end_grant(struct ofi_lane *lane, struct ofi_grant *piece)
{
    if (piece->chunk) {
        ofi_chunk_put(piece->chunk);
    } else {
        if (!lane->may_share)
            ofi_unregister(&piece->copy->mr);
        ofi_buffer_put(piece->copy);
    }
    LIST_REMOVE(piece, link);
    lane->granted_count--;
    free(piece);
}

void ofi_on_released(struct ofi_lane *lane, uint64_t serial)
{
    struct ofi_grant *piece = LIST_FIRST(&lane->granted);

    while (piece && piece->serial != serial)
        piece = LIST_NEXT(piece, link);
    if (piece)
        end_grant(lane, piece);
}

void ofi_end_grants(struct ofi_lane *lane)
{
    for (struct ofi_grant *piece = LIST_FIRST(&lane->granted), *next; piece; piece = next) {
        next = LIST_NEXT(piece, link);
        end_grant(lane, piece);
    }
    if (lane->may_share)
        ofi_buffers_end_keys(lane->port, lane);
}
