/* The lane's own functions, and the events of the wire beneath it. */
#include <stdio.h>

#include "base/error.h"
#include "grpc/parts.h"
#include "grpc/refusal.h"

enum {
    COPIED_MAX = 4096 /* a larger frame is handed over with its memory */
};

static struct grpc_lane *lane_of(shunt_lane *base)
{
    return container_of(base, struct grpc_lane, lane);
}

static bool is_client(const struct grpc_lane *lane)
{
    return lane->side == &grpc_client_side;
}

void grpc_lane_wake(struct grpc_lane *lane)
{
    scheduler_defer(lane->scheduler, &lane->task);
}

void grpc_lane_fail_no_memory(struct grpc_lane *lane)
{
    lane->is_out_of_memory = true;
    grpc_lane_wake(lane);
}

/* ---- Frames for the connection ---- */

void grpc_lane_notify(struct grpc_lane *lane, struct frame_header header, const void *body,
                      size_t size)
{
    struct frame_buf *buf = frame_buf_of(header, body, size);

    if (!buf) {
        grpc_lane_fail_no_memory(lane);
        return;
    }
    frame_queue_push(&lane->notices, buf);
    grpc_lane_wake(lane);
}

/* A client takes whatever its lane raises for a sign that the server lives, which these are not. */
void grpc_lane_raise_notices(struct grpc_lane *lane)
{
    for (struct frame_buf *buf; (buf = frame_queue_pop(&lane->notices));) {
        if (is_client(lane) && grpc_lane_connection(lane))
            connection_on_frame(&lane->lane, buf->bytes, buf->size);
        else
            lane->lane.events->frame(&lane->lane, buf->bytes, buf->size);
        frame_buf_free(buf);
    }
}

/* A notice about a slot must not meet the next call in it. */
void grpc_lane_raise(struct grpc_lane *lane, const void *frame, size_t size)
{
    grpc_lane_raise_notices(lane);
    lane->lane.events->frame(&lane->lane, frame, size);
}

static void hand_over(struct connection *connection, struct frame_buf *buf)
{
    if (connection->side->is_client || !backlog_take_large(connection, buf))
        connection_receive_large(connection, buf);
}

void grpc_lane_deliver(struct grpc_lane *lane, struct frame_buf *buf)
{
    grpc_lane_raise_notices(lane);
    if (buf->size > COPIED_MAX && grpc_lane_connection(lane)) {
        scheduler_check_turn(lane->scheduler);
        hand_over(grpc_lane_connection(lane), buf);
        return;
    }
    lane->lane.events->frame(&lane->lane, buf->bytes, buf->size);
    frame_buf_free(buf);
}

/* ---- Frames from the connection ---- */

static void *reserve(shunt_lane *base, size_t size, size_t *room)
{
    struct grpc_lane *lane = lane_of(base);

    frame_buf_free(lane->reserved);
    lane->reserved = NULL;
    if (likely(size <= sizeof lane->scratch)) {
        *room = sizeof lane->scratch;
        return lane->scratch;
    }
    lane->reserved = frame_buf_new(size);
    if (!lane->reserved) {
        grpc_lane_fail_no_memory(lane);
        return NULL;
    }
    *room = size;
    return lane->reserved->bytes;
}

/* NULL when out of memory. */
static struct frame_buf *take_reservation(struct grpc_lane *lane, size_t size)
{
    struct frame_buf *buf = lane->reserved;
    const uint8_t *bytes = buf ? buf->bytes : lane->scratch;

    if (buf && buf->size == size) {
        lane->reserved = NULL;
        return buf;
    }
    return frame_buf_of(frame_read_header(bytes), bytes + FRAME_HEADER_SIZE,
                        size - FRAME_HEADER_SIZE);
}

static void commit(shunt_lane *base, size_t size)
{
    struct grpc_lane *lane = lane_of(base);
    struct frame_buf *buf = take_reservation(lane, size);

    if (!buf) {
        grpc_lane_fail_no_memory(lane);
        return;
    }

    struct frame_header header = frame_buf_header(buf);
    if (header.type == FRAME_CREDIT)
        grpc_call_take_credit(grpc_lane_find(lane, header.slot), header.arg);
    if (header.type == FRAME_GRANT || header.type == FRAME_VERDICT)
        grpc_gather_take_frame(lane, buf);
    else
        lane->side->take_frame(lane, buf);
}

static void flush(shunt_lane *base)
{
    struct grpc_lane *lane = lane_of(base);

    frame_buf_free(lane->reserved);
    lane->reserved = NULL;
    if (lane->has_failed)
        return;
    if (lane->grpc->flush(lane->session) ||
        (!list_empty(&lane->wanting_stream) && lane->grpc->has_room(lane->session)))
        grpc_lane_wake(lane);
    lane->wire->ops->flush(lane->wire);
    if (!is_client(lane))
        grpc_server_watch(lane);
}

static bool holds_frames(shunt_lane *base)
{
    struct grpc_lane *lane = lane_of(base);

    return lane->grpc->wants_to_write(lane->session) || lane->wire->ops->holds_frames(lane->wire);
}

bool grpc_lane_holds_frames_of(shunt_lane *base, uint32_t slot)
{
    struct grpc_lane *lane = lane_of(base);
    const struct grpc_call *call = grpc_lane_find(lane, slot);

    return (call && call->outgoing.first) || lane->wire->ops->holds_frames(lane->wire);
}

static bool drained(shunt_lane *base)
{
    struct grpc_lane *lane = lane_of(base);

    return (is_client(lane) ? list_empty(&lane->calls) : grpc_server_owes_nothing(lane)) &&
           !holds_frames(base) && lane->wire->ops->drained(lane->wire);
}

static void pause_wire(shunt_lane *base, bool paused)
{
    lane_pause(lane_of(base)->wire, paused);
}

/* ---- Progress ---- */

static void fail(struct grpc_lane *lane, const char *why, bool fault)
{
    char text[ERROR_TEXT_MAX / 2];

    if (lane->has_failed)
        return;
    snprintf(text, sizeof text, "%s", lane->goaway_reason ? lane->goaway_reason : why);
    flush(&lane->lane); /* a GOAWAY may tell the peer why */
    lane->has_failed = true;
    if (is_client(lane) && grpc_lane_connection(lane))
        grpc_client_salvage(lane);
    lane->lane.events->failed(&lane->lane, text, fault || lane->goaway_reason);
}

/* A server's calls may follow at once, but a client first sees whether it is being turned away. */
void grpc_lane_on_ready(void *opaque)
{
    struct grpc_lane *lane = opaque;

    lane->is_ready = true;
    if (!is_client(lane))
        lane->lane.events->writable(&lane->lane);
}

static void receive(struct grpc_lane *lane, const void *data, size_t size)
{
    if (lane->has_failed || !lane->lane.owner)
        return;

    lane->received_at = scheduler_now(lane->scheduler);

    shunt_status status = lane->grpc->receive(lane->session, data, size);
    if (status == SHUNT_WOULD_BLOCK)
        grpc_lane_wake(lane);
    if (status != SHUNT_OK && status != SHUNT_WOULD_BLOCK)
        fail(lane, shunt_last_error(), true);
    else if (lane->has_goaway && !grpc_lane_connection(lane))
        fail(lane, "it is shutting down", false);
    else if (lane->is_ready && !grpc_lane_connection(lane))
        lane->lane.events->writable(&lane->lane);
    flush(&lane->lane);
}

static void run_task(struct task *task)
{
    struct grpc_lane *lane = container_of(task, struct grpc_lane, task);

    if (lane->is_out_of_memory)
        fail(lane, "this end is out of memory", true);
    if (grpc_lane_connection(lane) && !lane->has_failed) {
        grpc_gather_review(lane);
        grpc_lane_raise_notices(lane);
        lane->side->serve(lane);
    }
    receive(lane, NULL, 0);
}

/* The wire has no owner once the lane has been abandoned. */

static void on_wire_bytes(shunt_lane *wire, const void *data, size_t size)
{
    struct grpc_lane *lane = wire->owner;
    char why[GRPC_REFUSAL_TEXT_MAX + 1];

    if (!lane)
        return;
    if (unlikely(!lane->is_ready) && is_client(lane) && grpc_refusal_read(data, size, why))
        fail(lane, why, true);
    else
        receive(lane, data, size);
}

static void on_wire_writable(shunt_lane *wire)
{
    if (wire->owner)
        flush(&((struct grpc_lane *)wire->owner)->lane);
}

static void on_wire_failed(shunt_lane *wire, const char *why, bool fault)
{
    if (wire->owner)
        fail(wire->owner, why, fault);
}

/* ---- Its life ---- */

/* The budgets may be gone by the time that the lane is closed. */
static void on_abandoned(shunt_lane *base)
{
    struct grpc_lane *lane = lane_of(base);

    list_for_each (link, &lane->calls)
        grpc_call_release_input(container_of(link, struct grpc_call, link));
    grpc_lane_count_unsent(lane, lane->charged_out, 0);
    lane->wire->owner = NULL; /* so that TLS no longer uses its keys */
}

static void close_lane(shunt_lane *base)
{
    struct grpc_lane *lane = lane_of(base);

    lane->grpc->close(lane->session);
    list_for_each (link, &lane->calls)
        grpc_call_free(container_of(link, struct grpc_call, link));

    lane->wire->ops->close(lane->wire);
    task_cancel(&lane->task);
    timer_stop(&lane->review);
    frame_queue_clear(&lane->notices);
    frame_buf_free(lane->reserved);
    free(lane->goaway_reason);
    free(lane->methods);
    free(lane->slots);
    free(lane);
}

static void init(struct grpc_lane *lane, shunt_lane *wire, const struct conn_params *params)
{
    static const shunt_lane_ops ops = {
        .size = sizeof ops,
        .reserve = reserve,
        .commit = commit,
        .flush = flush,
        .drained = drained,
        .holds_frames = holds_frames,
        .close = close_lane,
        .send_payload = grpc_gather_payload,
        .pause = pause_wire,
    };
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_wire_bytes,
                                             .writable = on_wire_writable,
                                             .failed = on_wire_failed};

    lane->lane = (shunt_lane){&ops,
                              .max_frame = params->max_message + ENVELOPE_MAX,
                              .name = "grpc",
                              .peer_address = wire->peer_address,
                              .has_peer_uid = wire->has_peer_uid,
                              .peer_uid = wire->peer_uid};
    lane_state_of(&lane->lane)->is_grpc = true;
    lane_state_of(&lane->lane)->abandoned = on_abandoned;
    lane_own(lane->wire = wire, &events, lane);
    lane->window = params->stream_window;
    lane->task.run = run_task;
    lane->review.fire = grpc_lane_review;
    lane->held.limit = lane->collected.limit = SIZE_MAX / 2;
    list_init(&lane->calls);
    list_init(&lane->blocked);
    list_init(&lane->wanting_stream);
    list_init(&lane->wanting_room);
    list_init(&lane->gathers);
    list_init(&lane->wanting_gather);
}

shunt_status grpc_lane_wrap(struct scheduler *scheduler, shunt_host *host,
                            const shunt_grpc_ops *grpc, const struct conn_params *params,
                            const char *authority, shunt_lane **wrapped)
{
    const struct grpc_side *side = authority ? &grpc_client_side : &grpc_server_side;
    struct grpc_lane *lane = calloc(1, sizeof *lane);
    shunt_grpc_options options = {
        .size = sizeof options,
        .events = side->events,
        .owner = lane,
        .wire = *wrapped,
        .authority = authority,
        .has_tls = lane_is_encrypted(*wrapped),
        .max_message = params->max_message,
        .max_streams = params->max_calls,
        .stream_window = params->stream_window,
    };
    shunt_status status = lane ? grpc->open(host, &options, &lane->session) : error_no_memory();

    if (!lane || status != SHUNT_OK) {
        free(lane);
        lane_abandon(scheduler, *wrapped);
        *wrapped = NULL;
        return status;
    }
    lane->side = side;
    lane->grpc = grpc;
    lane->scheduler = scheduler;
    init(lane, *wrapped, params);
    *wrapped = &lane->lane;
    return SHUNT_OK;
}

bool grpc_lane_has_goaway(shunt_lane *lane)
{
    return lane_of(lane)->has_goaway;
}
