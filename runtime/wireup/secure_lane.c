#include "wireup/secure_lane.h"

#include <stdio.h>

#include "base/error.h"
#include "process/fork.h"
#include "wire/fields.h"

enum {
    PREFIX = sizeof(uint16_t),
    RECORD_OVERHEAD = 22, /* TLS 1.3 adds a header, a type and a tag */
};

enum state {
    HANDSHAKING,
    OPEN,
    BROKEN, /* by a write, from which no event may be raised */
    FAILED,
};

struct secure_lane {
    shunt_lane lane;
    shunt_lane *inner;
    const shunt_tls_ops *tls;
    void *session;
    shunt_tls_wire wire;
    enum state state;
    bool is_server, has_started, wants_room, was_refused;
    size_t prefix, header;   /* ahead of a frame and of ciphertext; 0 while it carries bytes */
    bool was_cut;            /* the session is sound, but the lane beneath has failed */
    size_t capacity, filled; /* of `out` */
    size_t sealed;           /* the part of that which is a record already, and waits for room */
    struct scheduler *scheduler;
    struct task report;
    shunt_tls_outcome outcome;
    uint8_t out[SHUNT_TLS_RECORD_MAX];
};

static struct secure_lane *lane_of(const shunt_lane *base)
{
    return container_of(base, struct secure_lane, lane);
}

static void fail(struct secure_lane *lane, const char *why, bool fault)
{
    char text[ERROR_TEXT_MAX / 2];

    snprintf(text, sizeof text, "%s", why); /* it may be the last error */
    lane->state = FAILED;
    task_cancel(&lane->report);
    lane->inner->ops->flush(lane->inner); /* an alert may tell the peer why */
    lane->lane.events->failed(&lane->lane, text, fault);
}

static void fail_with(struct secure_lane *lane, shunt_status status)
{
    lane->was_refused = status == SHUNT_UNAUTHENTICATED;
    fail(lane, shunt_last_error(), status != SHUNT_END_OF_STREAM);
}

/* ---- Sending ---- */

static size_t send_ciphertext(shunt_tls_wire *wire, const void *data, size_t size)
{
    const struct secure_lane *lane = container_of(wire, struct secure_lane, wire);
    shunt_lane *inner = lane->inner;
    size_t room;
    uint8_t *out =
        inner->ops->reserve(inner, min_size(lane->header + size, inner->max_frame), &room);

    if (!out)
        return 0;
    size = min_size(size, room - lane->header);
    if (lane->header)
        frame_write_header(out, (struct frame_header){.type = FRAME_TLS});
    memcpy(out + lane->header, data, size);
    inner->ops->commit(inner, lane->header + size);
    return size;
}

static void report_write_failure(struct task *task)
{
    fail(container_of(task, struct secure_lane, report), "TLS could not send a record", true);
}

static void send_records(struct secure_lane *lane)
{
    while (lane->filled > 0 && lane->state == OPEN) {
        size_t size = lane->sealed = lane->sealed ? lane->sealed : lane->filled;
        shunt_status status = lane->tls->write(lane->session, lane->out, size);

        if (unlikely(status == SHUNT_WOULD_BLOCK))
            return;
        if (unlikely(status != SHUNT_OK)) {
            lane->state = BROKEN;
            scheduler_defer(lane->scheduler, &lane->report);
            return;
        }
        lane->sealed = 0;
        lane->filled -= size;
        if (unlikely(lane->filled > 0))
            memmove(lane->out, lane->out + size, lane->filled);
    }
}

static void *secure_reserve(shunt_lane *base, size_t size, size_t *room)
{
    struct secure_lane *lane = lane_of(base);

    if (unlikely(lane->capacity - lane->filled < lane->prefix + size))
        send_records(lane);
    if (unlikely(lane->state != OPEN || lane->capacity - lane->filled < lane->prefix + size)) {
        lane->wants_room = true;
        return NULL;
    }
    *room = lane->capacity - lane->filled - lane->prefix;
    return lane->out + lane->filled + lane->prefix;
}

static void secure_commit(shunt_lane *base, size_t size)
{
    struct secure_lane *lane = lane_of(base);
    uint16_t prefix = (uint16_t)size;

    if (lane->prefix)
        memcpy(lane->out + lane->filled, &prefix, PREFIX);
    lane->filled += lane->prefix + size;
}

static void secure_flush(shunt_lane *base)
{
    struct secure_lane *lane = lane_of(base);

    if (unlikely(!lane->inner))
        return;
    send_records(lane);
    lane->inner->ops->flush(lane->inner);
}

static bool secure_drained(shunt_lane *base)
{
    shunt_lane *inner = lane_of(base)->inner;

    return lane_of(base)->filled == 0 && (!inner->ops->drained || inner->ops->drained(inner));
}

static int secure_share_socket(shunt_lane *base)
{
    shunt_lane *inner = lane_of(base)->inner;

    if (inner->ops->size > offsetof(shunt_lane_ops, share_socket) && inner->ops->share_socket)
        return inner->ops->share_socket(inner);
    shunt_error(SHUNT_UNAVAILABLE, "it needs a connection made by tcp; set SHUNT_WIREUP=tcp");
    return -1;
}

static bool secure_holds_frames(shunt_lane *base)
{
    shunt_lane *inner = lane_of(base)->inner;

    return lane_of(base)->filled > 0 ||
           (inner->ops->holds_frames && inner->ops->holds_frames(inner));
}

static void secure_pause(shunt_lane *base, bool paused)
{
    lane_pause(lane_of(base)->inner, paused);
}

static bool secure_send_fd(shunt_lane *base, int fd)
{
    shunt_lane *inner = lane_of(base)->inner;

    return inner->ops->send_fd && inner->ops->send_fd(inner, fd);
}

static int secure_take_fd(shunt_lane *base)
{
    shunt_lane *inner = lane_of(base)->inner;

    return inner->ops->take_fd ? inner->ops->take_fd(inner) : -1;
}

static void secure_chosen(shunt_lane *base)
{
    lane_tell_chosen(lane_of(base)->inner);
}

static shunt_status secure_carry_bytes(shunt_lane *base)
{
    struct secure_lane *lane = lane_of(base);

    if (!lane->prefix)
        return SHUNT_OK;
    if (!lane->tls->use_http2)
        return shunt_error(SHUNT_UNAVAILABLE, "the tls plugin is too old for gRPC; upgrade it");
    fork_block();
    shunt_status status = lane->tls->use_http2(lane->session);
    fork_unblock();
    if (status != SHUNT_OK)
        return status;
    lane->prefix = lane->header = 0;
    return lane->inner->ops->carry_bytes(lane->inner);
}

/* ---- The handshake ---- */

/* What the lane beneath knows of the peer is complete only once it has connected. */
static void copy_lane_info(struct secure_lane *lane)
{
    const shunt_lane *inner = lane->inner;

    lane->lane.name = inner->name;
    memcpy(lane->lane.detail, inner->detail, sizeof inner->detail);
    lane->lane.peer_address = inner->peer_address;
    lane->lane.has_peer_uid = inner->has_peer_uid;
    lane->lane.peer_uid = inner->peer_uid;
    lane->lane.peer_pid = inner->peer_pid;
    lane->lane.passes_descriptors = inner->passes_descriptors;
}

/* A full record fills whole frames, lest its last few bytes take a packet and a buffer too. */
static void open_for_frames(struct secure_lane *lane)
{
    size_t body = lane->inner->max_frame - FRAME_HEADER_SIZE;
    size_t most = sizeof lane->out + RECORD_OVERHEAD;

    lane->capacity = (body < most ? most - most % body : most) - RECORD_OVERHEAD;
    lane->lane.max_frame = lane->capacity - lane->prefix;
    lane->state = OPEN;
    lane->wants_room = false;
    copy_lane_info(lane);
}

static void advance_handshake(struct secure_lane *lane)
{
    if (!lane->lane.owner) { /* abandoned, so the keys may have been unloaded */
        lane->state = FAILED;
        return;
    }

    fork_block();
    shunt_status status = lane->tls->handshake(lane->session, &lane->outcome);
    fork_unblock();

    lane->has_started = true;
    if (status != SHUNT_OK && status != SHUNT_WOULD_BLOCK) {
        fail_with(lane, status);
        return;
    }
    if (status == SHUNT_OK) {
        open_for_frames(lane);
        lane->lane.events->writable(&lane->lane);
    }
    lane->inner->ops->flush(lane->inner);
}

/* A peer's reason would come without proof, so each end words its own. */
static void refuse_plaintext(struct secure_lane *lane, unsigned type)
{
    struct fields refusal;

    if (lane->state == OPEN || type != (lane->is_server ? FRAME_HELLO : FRAME_REFUSE)) {
        fail(lane, "it broke the protocol: a frame came outside TLS", true);
        return;
    }
    if (lane->is_server) {
        fields_compose_refusal(&refusal, SHUNT_UNAUTHENTICATED,
                               "it takes only TLS, and this client has no credentials; "
                               "set SHUNT_PSK_FILE, or SHUNT_CA_FILE and perhaps a certificate");
        fields_write(&refusal, lane->inner);
    }
    fail_with(lane, shunt_error(SHUNT_UNAUTHENTICATED,
                                "it has no credentials, and this end never goes without TLS"));
}

/* ---- Receiving ---- */

/* An event may abandon or unwrap the lane, which then lasts until a task closes it. */
static bool is_listening(const struct secure_lane *lane)
{
    return lane->state == OPEN && lane->inner;
}

static void deliver_frames(struct secure_lane *lane, const uint8_t *at, const uint8_t *end)
{
    for (uint16_t size; at < end && is_listening(lane); at += PREFIX + size) {
        if (end - at >= PREFIX)
            memcpy(&size, at, PREFIX);
        if (unlikely(end - at < PREFIX || size > end - at - PREFIX)) {
            fail(lane, "it broke the protocol: a frame overruns its record", true);
            return;
        }
        lane->lane.events->frame(&lane->lane, at + PREFIX, size);
    }
}

static void receive_records(struct secure_lane *lane)
{
    uint8_t record[SHUNT_TLS_RECORD_MAX];

    while (lane->wire.input.size > 0 && is_listening(lane)) {
        size_t size = 0;
        shunt_status status = lane->tls->read(lane->session, record, &size);

        if (likely(status == SHUNT_OK && lane->prefix))
            deliver_frames(lane, record, record + size);
        else if (status == SHUNT_OK)
            lane->lane.events->frame(&lane->lane, record, size);
        else if (status != SHUNT_WOULD_BLOCK)
            fail_with(lane, status);
        else if (lane->wire.input.size > 0)
            fail(lane, "it broke the protocol: it wants TLS answers that it does not read", true);
    }
}

static void on_frame(shunt_lane *inner, const void *data, size_t size)
{
    struct secure_lane *lane = inner->owner;
    unsigned type = size >= FRAME_HEADER_SIZE ? frame_read_header(data).type : FRAME_NONE;

    if (unlikely(lane->state > OPEN))
        return;
    if (unlikely(type != FRAME_TLS) && lane->header) {
        refuse_plaintext(lane, type);
        return;
    }
    lane->wire.input = shunt_bytes_of((const uint8_t *)data + lane->header, size - lane->header);
    if (unlikely(lane->state == HANDSHAKING))
        advance_handshake(lane);
    if (unlikely(lane->state == HANDSHAKING && lane->wire.input.size > 0))
        fail(lane, "it broke the protocol: it spoke out of turn in the TLS handshake", true);
    receive_records(lane);
    lane->wire.input.size = 0;
}

static void on_writable(shunt_lane *inner)
{
    struct secure_lane *lane = inner->owner;

    if (lane->state == HANDSHAKING) {
        advance_handshake(lane);
        return;
    }
    secure_flush(&lane->lane);
    if (lane->state == OPEN && lane->wants_room && lane->filled == 0) {
        lane->wants_room = false;
        lane->lane.events->writable(&lane->lane);
    }
}

static void on_failed(shunt_lane *inner, const char *why, bool fault)
{
    struct secure_lane *lane = inner->owner;

    lane->was_refused = false;
    lane->was_cut = lane->state == OPEN;
    fail(lane, why, fault);
}

static void on_foreign(shunt_lane *inner, const void *data, size_t size)
{
    shunt_lane *lane = &((struct secure_lane *)inner->owner)->lane;

    if (lane->events->foreign)
        lane->events->foreign(lane, data, size);
}

static const shunt_lane_events inner_events = {.size = sizeof inner_events,
                                               .frame = on_frame,
                                               .writable = on_writable,
                                               .failed = on_failed,
                                               .foreign = on_foreign};

/* ---- Its life ---- */

static void secure_close(shunt_lane *base)
{
    struct secure_lane *lane = lane_of(base);

    task_cancel(&lane->report);
    fork_block();
    lane->tls->close(lane->session);
    fork_unblock();
    if (lane->inner)
        lane->inner->ops->close(lane->inner);
    free(lane);
}

static const shunt_lane_ops secure_ops = {
    .size = sizeof secure_ops,
    .reserve = secure_reserve,
    .commit = secure_commit,
    .flush = secure_flush,
    .drained = secure_drained,
    .holds_frames = secure_holds_frames,
    .share_socket = secure_share_socket,
    .close = secure_close,
    .send_fd = secure_send_fd,
    .take_fd = secure_take_fd,
    .chosen = secure_chosen,
    .pause = secure_pause,
    .carry_bytes = secure_carry_bytes,
};

shunt_status secure_lane_wrap(struct scheduler *scheduler, const struct credentials *credentials,
                              const char *server_name, shunt_lane **wrapped)
{
    struct secure_lane *lane = malloc(sizeof *lane);

    if (lane)
        memset(lane, 0, offsetof(struct secure_lane, out));

    fork_block();
    shunt_status status =
        lane ? credentials->tls->open(credentials->keys, server_name, &lane->wire, &lane->session)
             : error_no_memory();
    fork_unblock();
    if (!lane || status != SHUNT_OK) {
        free(lane);
        lane_abandon(scheduler, *wrapped);
        *wrapped = NULL;
        return status;
    }
    lane->lane.ops = &secure_ops;
    lane_state_of(&lane->lane)->is_encrypted = true;
    lane->inner = *wrapped;
    lane->tls = credentials->tls;
    lane->wire.send = send_ciphertext;
    lane->is_server = !server_name;
    lane->prefix = PREFIX;
    lane->header = FRAME_HEADER_SIZE;
    lane->scheduler = scheduler;
    lane->report.run = report_write_failure;
    copy_lane_info(lane);
    lane_own(lane->inner, &inner_events, lane);
    *wrapped = &lane->lane;
    return SHUNT_OK;
}

bool secure_lane_move(shunt_lane *base, shunt_lane *next)
{
    struct secure_lane *lane = lane_of(base);

    if (lane->filled > 0 || (lane->state != OPEN && !lane->was_cut))
        return false;
    lane_abandon(lane->scheduler, lane->inner);
    lane_own(lane->inner = next, &inner_events, lane);
    lane->was_cut = false;
    open_for_frames(lane);
    return true;
}

bool secure_lane_has_started(const shunt_lane *base)
{
    return lane_is_encrypted(base) && lane_of(base)->has_started;
}

bool secure_lane_was_refused(const shunt_lane *base)
{
    return lane_is_encrypted(base) && lane_of(base)->was_refused;
}

shunt_tls_outcome secure_lane_outcome(const shunt_lane *base)
{
    return lane_is_encrypted(base) ? lane_of(base)->outcome : (shunt_tls_outcome){0};
}

shunt_lane *secure_lane_unwrap(shunt_lane *base)
{
    if (!lane_is_encrypted(base))
        return base;

    struct secure_lane *lane = lane_of(base);
    shunt_lane *inner = lane->inner;
    secure_flush(base);
    if (lane->filled > 0 || lane->state != OPEN)
        return NULL;
    lane->inner = NULL;
    lane_abandon(lane->scheduler, base);
    return inner;
}
