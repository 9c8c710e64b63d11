/* An open lane's sends, receives and credits. */
#include <assert.h>

#include "rdma/lane/lane.h"

enum {
    PREFIX = sizeof(uint16_t),
    SIGNAL_EVERY = 24,
    SPARE_SLOTS = 4, /* that frames leave for credits and probes */
};

/* ---- Posting ---- */

/* Takes a send slot for a request that is about to be posted. */
static void number_request(struct rc_lane *lane, struct ibv_send_wr *request, bool must_signal)
{
    uint64_t number = ++lane->posted;

    assert(number - lane->completed <= RC_SEND_SLOTS);
    if (number - lane->completed > lane->counts.most_slots)
        lane->counts.most_slots = number - lane->completed;
    request->wr_id = number << 1 | RC_ID_IS_SEND;
    if (must_signal || number - lane->last_signalled >= SIGNAL_EVERY) {
        request->send_flags |= IBV_SEND_SIGNALED;
        lane->last_signalled = number;
        lane->counts.signalled++;
    }
}

/* Events may not be raised from here, so an alarm reports a failure. */
static void post(struct rc_lane *lane, struct ibv_send_wr *first)
{
    struct ibv_send_wr *refused;
    int error = ibv_post_send(lane->qp, first, &refused);

    lane->counts.doorbells++;
    rc_poll_group_start_polling(lane->group);
    if (unlikely(error) && lane->state == RC_OPEN && !lane->post_error) {
        lane->post_error = error;
        lane->context->host->alarm_start(lane->context->host, &lane->alarm, 0);
    }
}

static void make_send(struct rc_lane *lane, struct ibv_send_wr *request, struct ibv_sge *piece)
{
    bool is_inline = piece->length <= lane->max_inline;

    *request = (struct ibv_send_wr){.sg_list = piece,
                                    .num_sge = 1,
                                    .opcode = IBV_WR_SEND,
                                    .send_flags = is_inline ? IBV_SEND_INLINE : 0};
    number_request(lane, request, false);
    lane->counts.sends++;
    lane->counts.inlined += is_inline;
}

static struct rc_header next_header(struct rc_lane *lane)
{
    struct rc_header header = {.credits = (uint8_t)lane->credits_owed,
                               .wants_more = lane->wants_more_credits};

    lane->peer_credits += lane->credits_owed;
    lane->credits_owed = 0;
    lane->wants_more_credits = false;
    return header;
}

/* The device copies an inline send during the post, so its buffer is free again at once. */
static void post_chain(struct rc_lane *lane)
{
    struct ibv_send_wr requests[RC_CHAIN_MAX];
    struct ibv_sge pieces[RC_CHAIN_MAX];
    unsigned count = lane->chain_length;

    lane->chain_length = 0;
    for (unsigned i = 0; i < count; i++) {
        struct rc_buffer *buffer = lane->chain[i];
        struct rc_header header = next_header(lane);

        memcpy(buffer->bytes, &header, sizeof header);
        pieces[i] = (struct ibv_sge){(uintptr_t)buffer->bytes, buffer->size, buffer->key};
        make_send(lane, &requests[i], &pieces[i]);
        requests[i].next = i + 1 < count ? &requests[i + 1] : NULL;
        if (requests[i].send_flags & IBV_SEND_INLINE) {
            rc_lane_release_buffer(lane, buffer);
        } else {
            lane->in_flight[lane->posted % RC_SEND_SLOTS] = buffer;
            lane->buffers_in_flight++;
        }
    }
    lane->has_spoken = true;
    post(lane, requests);
}

static void post_header(struct rc_lane *lane, unsigned given_up)
{
    struct rc_header header = next_header(lane);
    struct ibv_sge piece = {(uintptr_t)&header, sizeof header, 0};
    struct ibv_send_wr request;

    header.given_up = (uint8_t)given_up;
    lane->credits -= 1 + given_up;
    make_send(lane, &request, &piece);
    post(lane, &request);
}

void rc_lane_post_signalled(struct rc_lane *lane, struct ibv_send_wr *request)
{
    if (slots_in_use(lane) >= RC_SEND_SLOTS)
        return; /* some of those are signalled, which is as good */
    number_request(lane, request, true);
    post(lane, request);
}

static void post_empty(struct rc_lane *lane, enum ibv_wr_opcode opcode)
{
    struct ibv_sge nothing = {0}; /* without an entry, soft-iWARP reads the slot's last length */
    struct ibv_send_wr request = {
        .sg_list = &nothing, .num_sge = rc_device_is_iwarp(lane->device), .opcode = opcode};

    rc_lane_post_signalled(lane, &request);
}

/* A peer of release 0.1 allows no READ, and one would end the connection. */
void rc_lane_probe(struct rc_lane *lane)
{
    bool reads = rc_device_is_iwarp(lane->device) && lane->endpoint.peer.flags;

    post_empty(lane, reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
}

void rc_lane_prompt(struct rc_lane *lane)
{
    post_empty(lane, IBV_WR_RDMA_WRITE);
}

/* Never a READ: soft-iWARP ends the connection on an empty one that arrives while it is sending. */
void rc_lane_ask_for_completion(struct rc_lane *lane)
{
    if (lane->state == RC_OPEN && lane->last_signalled < lane->posted)
        post_empty(lane, IBV_WR_RDMA_WRITE);
}

/* ---- The lane's functions ---- */

static bool last_is_empty(const struct rc_lane *lane)
{
    return lane->chain_length > 0 &&
           lane->chain[lane->chain_length - 1]->size == sizeof(struct rc_header);
}

/* The last credit is kept for returning credits, or two ends could wait for each other. */
static bool can_send_more(const struct rc_lane *lane)
{
    return lane->state == RC_OPEN && !lane->post_error && lane->credits > 1 &&
           slots_in_use(lane) < RC_SEND_SLOTS - SPARE_SLOTS;
}

static struct rc_buffer *take_own_buffer(struct rc_lane *lane, size_t size)
{
    struct rc_buffer *own = &lane->own_buffer;

    if (!lane->is_chosen && !lane->handshake_bytes)
        lane->handshake_bytes = malloc(lane->send_size);
    if (!lane->is_chosen && lane->handshake_bytes)
        *own = (struct rc_buffer){.bytes = lane->handshake_bytes, .capacity = lane->send_size};
    else
        *own = (struct rc_buffer){.bytes = lane->own_bytes,
                                  .capacity = (uint32_t)min_size(lane->max_inline, RC_MOST_INLINE)};
    return sizeof(struct rc_header) + PREFIX + size <= own->capacity ? own : NULL;
}

static struct rc_buffer *take_buffer(struct rc_lane *lane, size_t size)
{
    struct rc_buffer *buffer = rc_device_send_buffer(lane->device, lane);

    if (unlikely(!buffer))
        return lane->chain_length == 0 ? take_own_buffer(lane, size) : NULL;
    buffer->capacity = lane->send_size;
    return buffer;
}

/* Whether the chain is only the lane's own buffer, with more than can be sent inline. */
static bool awaits_buffer(const struct rc_lane *lane)
{
    return lane->chain_length > 0 && lane->chain[0] == &lane->own_buffer &&
           lane->own_buffer.size > lane->max_inline;
}

/* False if the pool is still empty. The device then feeds the lane when it can. */
static bool move_to_pool_buffer(struct rc_lane *lane)
{
    struct rc_buffer *buffer = take_buffer(lane, 0);

    if (!buffer)
        return false;
    buffer->size = lane->own_buffer.size;
    memcpy(buffer->bytes, lane->own_buffer.bytes, buffer->size);
    lane->chain[0] = buffer;
    return true;
}

static struct rc_buffer *extend_chain(struct rc_lane *lane, size_t size)
{
    if (lane->chain_length == RC_CHAIN_MAX || last_is_empty(lane) || awaits_buffer(lane))
        rc_flush(&lane->lane);

    struct rc_buffer *buffer =
        can_send_more(lane) && !awaits_buffer(lane) ? take_buffer(lane, size) : NULL;
    if (unlikely(!buffer)) {
        lane->wants_room = true;
        lane->wants_more_credits |= lane->state == RC_OPEN && lane->credits <= 1;
        return NULL;
    }
    lane->credits--;
    buffer->size = sizeof(struct rc_header);
    return lane->chain[lane->chain_length++] = buffer;
}

void *rc_reserve(shunt_lane *base, size_t size, size_t *room)
{
    struct rc_lane *lane = lane_of(base);
    struct rc_buffer *buffer = lane->chain_length ? lane->chain[lane->chain_length - 1] : NULL;

    if (!buffer || buffer->size + PREFIX + size > buffer->capacity)
        buffer = extend_chain(lane, size);
    if (unlikely(!buffer))
        return NULL;
    *room = buffer->capacity - buffer->size - PREFIX;
    return buffer->bytes + buffer->size + PREFIX;
}

void rc_commit(shunt_lane *base, size_t size)
{
    struct rc_lane *lane = lane_of(base);
    struct rc_buffer *buffer = lane->chain[lane->chain_length - 1];
    uint16_t prefix = (uint16_t)size;

    memcpy(buffer->bytes + buffer->size, &prefix, PREFIX);
    buffer->size += (uint32_t)(PREFIX + size);
    lane->counts.frames++;
}

void rc_flush(shunt_lane *base)
{
    struct rc_lane *lane = lane_of(base);

    if (last_is_empty(lane)) {
        rc_lane_release_buffer(lane, lane->chain[--lane->chain_length]);
        lane->credits++;
    }
    if (lane->chain_length > 0 && (likely(!awaits_buffer(lane)) || move_to_pool_buffer(lane)))
        post_chain(lane);
    if (unlikely(lane->buffers_in_flight > 0 && !LIST_EMPTY(&lane->device->starved)))
        rc_lane_ask_for_completion(lane);
}

/* ---- Credits and room ---- */

void rc_lane_offer_room(struct rc_lane *lane)
{
    if (unlikely(awaits_buffer(lane)))
        rc_flush(&lane->lane);
    if (unlikely(lane->wants_room) && can_send_more(lane)) {
        lane->wants_room = false;
        lane->lane.events->writable(&lane->lane);
    }
}

/* Half a window is at least two, so credits that travel alone do not answer each other for ever. */
void rc_lane_return_credits(struct rc_lane *lane)
{
    if (likely(lane->credits_owed < lane->window / 2) || lane->state != RC_OPEN)
        return;
    rc_flush(&lane->lane);
    if (lane->credits_owed > 0 && lane->credits > 0 && slots_in_use(lane) < RC_SEND_SLOTS)
        post_header(lane, 0);
}

void rc_lane_give_up_credits(struct rc_lane *lane)
{
    rc_flush(&lane->lane);
    if (lane->credits > RC_LEAST_WINDOW && slots_in_use(lane) < RC_SEND_SLOTS)
        post_header(lane, lane->credits - RC_LEAST_WINDOW);
}

static void widen_window(struct rc_lane *lane)
{
    unsigned more = (unsigned)min_size(RC_SLAB_BUFFERS, RC_MOST_WINDOW - lane->window);

    if (more == 0 || !rc_receive_queue_promise_more(lane->receives, more))
        return;
    lane->window += more;
    lane->credits_owed += more;
}

static bool take_header(struct rc_lane *lane, struct rc_header header)
{
    if (unlikely(lane->peer_credits < 1U + header.given_up ||
                 lane->window - header.given_up < RC_LEAST_WINDOW ||
                 lane->credits + header.credits > UINT8_MAX))
        return false;
    lane->peer_credits -= 1U + header.given_up;
    lane->window -= header.given_up;
    lane->receives->promised -= header.given_up;
    lane->credits += header.credits;
    if (unlikely(header.wants_more))
        widen_window(lane);
    return true;
}

void rc_lane_on_sent(struct rc_lane *lane, uint64_t number)
{
    for (; lane->completed < number && number <= lane->posted; lane->completed++) {
        struct rc_buffer **buffer = &lane->in_flight[(lane->completed + 1) % RC_SEND_SLOTS];

        if (*buffer) {
            rc_pool_give(&lane->device->send_pool, *buffer);
            lane->buffers_in_flight--;
        }
        *buffer = NULL;
    }
    rc_lane_return_credits(lane);
    rc_lane_offer_room(lane);
}

/* ---- Receiving ---- */

static bool deliver_frames(struct rc_lane *lane, const uint8_t *at, const uint8_t *end)
{
    while (end - at >= PREFIX) {
        uint16_t size;

        memcpy(&size, at, PREFIX);
        if (unlikely(size > end - at - PREFIX))
            return false;
        lane->lane.events->frame(&lane->lane, at + PREFIX, size);
        at += PREFIX + size;
    }
    return at == end;
}

void rc_lane_on_received(struct rc_lane *lane, const uint8_t *bytes, size_t size)
{
    struct rc_header header;

    if (unlikely(lane->state != RC_OPEN) && lane->endpoint.state == ENDPOINT_ACCEPTING)
        rc_endpoint_notify(&lane->endpoint);
    if (unlikely(lane->state != RC_OPEN))
        return;
    lane->has_heard = true;
    memcpy(&header, bytes, sizeof header);
    if (unlikely(size < sizeof header || !take_header(lane, header)))
        rc_lane_fail(lane, "it broke the protocol: it sent without a credit, or miscounted them",
                     true);
    else if (unlikely(!deliver_frames(lane, bytes + sizeof header, bytes + size)))
        rc_lane_fail(lane, "it broke the protocol: a frame overruns its message", true);
    else
        rc_lane_offer_room(lane);
}
