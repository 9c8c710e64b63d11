/*
 * Puts detached bulk back into its message, since gRPC has only plain bytes. It pulls the values as
 * a Shunt peer would, so the sender's half stages GPU memory, awaits events and fetches what it
 * forwards.
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"
#include "bulk/bulk_conn.h"
#include "bulk/bulk_tx.h"
#include "grpc/parts.h"

enum {
    PULLS_MAX = SHUNT_PIECES_MAX / 2,
    GATHERED_MAX = 256 << 20, /* for one connection, beyond its first message */
};

struct gather {
    struct list link; /* in the lane's, while it pulls */
    struct grpc_call *call;
    uint32_t loan, pull;
    uint64_t size, position, piece_end; /* within the loan */
    size_t next;                        /* the attachment that `position` is in */
    uint8_t *spliced;
    struct shunt_bulk_state state;
    struct attachment attachments[];
};

static void stop_pulling(struct gather *gather)
{
    struct grpc_lane *lane = gather->call->lane;

    if (list_linked(&gather->link))
        lane->gather_count--;
    list_remove(&gather->link);
    if (!list_empty(&lane->wanting_gather))
        grpc_lane_wake(lane);
}

void grpc_gather_end(struct grpc_call *call)
{
    struct gather *gather = call->gather;

    list_remove(&call->gather_turn);
    if (likely(!gather))
        return;
    stop_pulling(gather);
    call->lane->gathered_bytes -= gather->state.message_size;
    grpc_lane_count_unsent(call->lane, gather->state.message_size, 0);
    free(gather->spliced);
    free(gather);
    call->gather = NULL;
}

bool grpc_gather(struct grpc_call *call, shunt_bytes *message)
{
    const struct gather *gather = call->gather;

    if (gather && gather->position == gather->size) {
        *message = (shunt_bytes){gather->spliced, gather->state.message_size};
        return true;
    }
    if (!gather && !list_linked(&call->gather_turn)) {
        list_append(&call->lane->wanting_gather, &call->gather_turn);
        grpc_lane_wake(call->lane);
    }
    return false;
}

/* ---- Pulling ---- */

static void pull_rest(struct gather *gather)
{
    struct grpc_lane *lane = gather->call->lane;
    uint64_t range[] = {gather->position, gather->size - gather->position};

    gather->pull = lane->last_pull = (lane->last_pull + 1) & ~PULL_ID_AHEAD;
    grpc_lane_notify(lane,
                     (struct frame_header){FRAME_PULL, .code = PULL_TAKES_FRAMES,
                                           .slot = gather->pull, .arg = gather->loan},
                     range, sizeof range);
}

static struct gather *find(const struct grpc_lane *lane, uint32_t pull)
{
    list_for_each (link, &lane->gathers)
        if (container_of(link, struct gather, link)->pull == pull)
            return container_of(link, struct gather, link);
    return NULL;
}

void grpc_gather_take_frame(struct grpc_lane *lane, struct frame_buf *buf)
{
    struct frame_header header = frame_buf_header(buf);
    struct gather *gather = find(lane, header.slot);
    const uint8_t *body = buf->bytes + FRAME_HEADER_SIZE;
    char why[ERROR_TEXT_MAX];

    if (gather && header.type == FRAME_GRANT) {
        gather->piece_end = gather->position + shunt_load64(body);
    } else if (gather) {
        snprintf(why, sizeof why, "the bulk of a message could not be read at its sender: %.*s",
                 (int)(buf->size - FRAME_HEADER_SIZE), (const char *)body);
        lane->side->fail(gather->call, (shunt_status)header.code, why);
    }
    frame_buf_free(buf);
}

static void place(struct gather *gather, const uint8_t *bytes, uint64_t size)
{
    while (size > 0) {
        const struct attachment *attachment = &gather->attachments[gather->next];
        uint64_t offset = gather->position - attachment->position;
        uint64_t step = min_size(size, attachment->size - offset);

        memcpy(attachment->data + offset, bytes, step);
        gather->position += step;
        gather->next += offset + step == attachment->size;
        bytes += step;
        size -= step;
    }
}

static void end_piece(struct gather *gather)
{
    struct grpc_lane *lane = gather->call->lane;

    grpc_lane_notify(lane, (struct frame_header){FRAME_DONE, .slot = gather->pull}, NULL, 0);
    if (gather->position < gather->size) {
        pull_rest(gather);
        return;
    }
    grpc_lane_notify(lane, (struct frame_header){FRAME_RETURN, .slot = gather->loan}, NULL, 0);
    stop_pulling(gather);
    grpc_call_send_next(gather->call);
}

size_t grpc_gather_payload(shunt_lane *base, uint32_t tag, const shunt_segment *segments,
                           size_t count)
{
    struct gather *gather = find(container_of(base, struct grpc_lane, lane), tag);
    size_t size = 0;

    for (size_t i = 0; i < count; i++) {
        if (gather)
            place(gather, segments[i].data, segments[i].size);
        size += segments[i].size;
    }
    if (gather && gather->position == gather->piece_end)
        end_piece(gather);
    return size;
}

/* ---- Beginning ---- */

/* NULL when out of memory. */
static struct gather *read_table(struct grpc_call *call)
{
    struct opened_envelope opened = grpc_open_frame(call->outgoing.first);
    size_t count = shunt_load32(opened.message);
    size_t table_size = BULK_TABLE_HEAD + count * BULK_TABLE_ENTRY;
    const uint8_t *entry = opened.message + BULK_TABLE_HEAD;
    struct gather *gather = malloc(sizeof *gather + count * sizeof *gather->attachments);

    if (!gather)
        return NULL;
    *gather =
        (struct gather){.call = call,
                        .loan = frame_buf_header(call->outgoing.first).arg,
                        .state = {opened.message + table_size, opened.message_size - table_size,
                                  gather->attachments, count}};
    for (size_t i = 0; i < count; i++, entry += BULK_TABLE_ENTRY) {
        gather->attachments[i] =
            (struct attachment){.place = shunt_load32(entry),
                                .position = gather->size,
                                .size = shunt_load64(entry + sizeof(uint32_t))};
        gather->size += gather->attachments[i].size;
    }
    return gather;
}

/* To a type without fields no value is bulk, so each gets its room in the encoding. */
static shunt_status make_room(struct gather *gather, const struct connection *connection)
{
    static const shunt_message_type without_fields = {.name = "message"};

    if (gather->size > connection->max_bulk ||
        gather->size + gather->state.message_size > SHUNT_MAX_ENCODED_SIZE)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "gRPC takes bulk only as a copy inside its message, and %" PRIu64
                           " bytes are past the sender's SHUNT_MAX_BULK or protobuf's 2 GiB",
                           gather->size);
    return codec_splice(&without_fields, &gather->state, SHUNT_MAX_ENCODED_SIZE, &gather->spliced);
}

static void begin(struct grpc_call *call, const struct connection *connection)
{
    struct grpc_lane *lane = call->lane;
    struct gather *gather = read_table(call);
    shunt_status status = gather ? make_room(gather, connection) : error_no_memory();

    if (!gather || status != SHUNT_OK) {
        free(gather);
        lane->side->fail(call, status, shunt_last_error());
        return;
    }
    call->gather = gather;
    list_append(&lane->gathers, &gather->link);
    lane->gather_count++;
    lane->gathered_bytes += gather->state.message_size;
    grpc_lane_count_unsent(lane, 0, gather->state.message_size);
    pull_rest(gather);
}

void grpc_gather_review(struct grpc_lane *lane)
{
    const struct connection *connection = grpc_lane_connection(lane);
    size_t most = min_size(GATHERED_MAX, connection->outbox.budget->limit);

    for (struct list *link; lane->gather_count < PULLS_MAX && lane->gathered_bytes < most &&
                            (link = list_pop(&lane->wanting_gather));)
        begin(container_of(link, struct grpc_call, gather_turn), connection);
}
