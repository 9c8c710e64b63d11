/*
 * An RC lane. The frames of a round are packed into as few SENDs as hold them, and posted as one
 * chain. Each SEND takes a credit, which stands for a buffer in the peer's receive queue.
 */
#ifndef TRANSPORTS_RDMA_LANE_H
#define TRANSPORTS_RDMA_LANE_H

#include "rdma/device/poll_group.h"
#include "rdma/endpoint/addresses.h"
#include "rdma/endpoint/cm.h"

enum {
    RC_LEAST_WINDOW = 4, /* of credits: what an idle lane holds of the receive queue */
    RC_CHAIN_MAX = 16,
    RC_MOST_INLINE = 256,
    RC_ID_IS_SEND = 1, /* with the send's number above it. A receive's id is its buffer. */
};

/* How long soft-iWARP is given to answer a new QP's first request before it gets another. */
#define RC_PROMPT_TIME (10 * SHUNT_MS)

/* What each SEND starts with. Frames follow, each after its size as a uint16. */
struct rc_header {
    uint8_t credits;    /* that the receiver of this may use from now on */
    uint8_t given_up;   /* credits that its sender will not use after all */
    uint8_t wants_more; /* its sender has had to wait for credits */
    uint8_t reserved;
};

enum rc_state {
    RC_CONNECTING, /* its endpoint says how far that has come */
    RC_OPEN,
    RC_FAILED,
    RC_CLOSED, /* its owner has let go, but the device has not */
};

/* Logged at level debug when a lane closes. */
struct rc_counts {
    uint64_t frames, sends, inlined, doorbells, signalled, most_slots;
};

struct rc_lane {
    shunt_lane lane;
    enum rc_state state;
    struct rc_device *device;
    struct rc_poll_group *group;
    struct rc_receive_queue *receives; /* its group's, or `own_receives` */
    struct ibv_qp *qp;
    uint32_t max_inline, send_size;

    /* Send slots are counted here, since mlx5 frees them only when a later completion is polled. */
    uint64_t posted, completed, last_signalled;
    struct rc_buffer *in_flight[RC_SEND_SLOTS]; /* by number; NULL for an inline send */
    unsigned buffers_in_flight;
    struct rc_buffer *chain[RC_CHAIN_MAX]; /* not posted yet; the last takes further frames */
    unsigned chain_length;
    /*
     * For when the pool is empty. A handshake cannot wait for room, so until the lane is chosen
     * this takes frames of any size, in `handshake_bytes`. After that it takes only an inline send.
     */
    struct rc_buffer own_buffer;
    uint8_t own_bytes[RC_MOST_INLINE];
    uint8_t *handshake_bytes;
    bool is_chosen;
    unsigned credits; /* for sending; the chain's have been taken off */
    bool wants_room, wants_more_credits, is_starved;

    unsigned window;       /* the peer's credits, those in use, and those that it is owed */
    unsigned peer_credits; /* what it may still send */
    unsigned credits_owed;
    bool has_heard, has_spoken; /* since the last tick */
    uint64_t completed_at_tick;
    unsigned stuck_ticks, prompts;
    bool has_had_last_receive;
    int post_error;
    struct rc_counts counts;

    struct rc_receive_queue own_receives;
    size_t charged; /* to RLIMIT_MEMLOCK, for its QP */
    struct rc_context *context;
    struct rc_endpoint endpoint;
    shunt_alarm alarm; /* the connect's deadline, then the tick, then the end of the close */
    shunt_watch oob;   /* of a direct connection; else its descriptor is -1 */
    bool owns_oob;
    struct rc_aliases aliases; /* a first lane's server's */

    /* A client's. */
    bool is_client, was_offered, has_ever_heard;
    struct sockaddr_storage given; /* a first lane's address, which it may reach by an alias */
    bool uses_alias;
    struct rc_path path;
    bool has_lost_path, has_other_path, may_have_arp_flux;
    shunt_alarm probe_deadline;

    LIST_ENTRY(rc_lane) bucket_link, starved_link;
};

static inline struct rc_lane *lane_of(shunt_lane *base)
{
    return container_of(base, struct rc_lane, lane);
}

static inline uint64_t slots_in_use(const struct rc_lane *lane)
{
    return lane->posted - lane->completed + lane->chain_length;
}

static inline void rc_lane_release_buffer(struct rc_lane *lane, struct rc_buffer *buffer)
{
    if (likely(buffer != &lane->own_buffer))
        rc_pool_give(&lane->device->send_pool, buffer);
}

/* With no id and no QP yet. NULL when out of memory. */
struct rc_lane *rc_lane_new(struct rc_context *context);

/* Gives the lane's endpoint its device, which the QP is then made on. */
shunt_status rc_lane_hold_device(struct rc_lane *lane, const char *name);
shunt_status rc_lane_make_qp(struct rc_lane *lane);

void rc_lane_open(struct rc_endpoint *endpoint);

/* Does nothing to a lane that has failed or closed. */
void rc_lane_fail(struct rc_lane *lane, const char *why, bool fault);

/* Has a closed lane freed soon, if the device is done with it. */
void rc_lane_settle(struct rc_lane *lane);

void rc_lane_free(struct rc_lane *lane);

/* ---- setup.c, listener.c and offer.c: a first lane, or one offered over another ---- */

extern const struct rc_endpoint_ops rc_lane_endpoint_ops;

/*
 * Begins to connect, by a local address that can reach one of `destinations`. `token` and `peer`
 * are an offer's, and NULL for a first lane.
 */
shunt_status rc_dial(struct rc_context *context, const struct destination *destinations,
                     size_t count, const uint8_t *token, const shunt_peer *peer, shunt_lane **lane);

/* Comes before the first frame. A client's lane fails unless both ends' probes pass in time. */
void rc_lane_probe_mtu(struct rc_lane *lane);

/* Has a client's later lanes prefer other paths to this one's. */
void rc_lane_mark_path_lost(struct rc_lane *lane);

/* The peer has closed the lane, or has ended. */
void rc_lane_lose_peer(struct rc_lane *lane);

/* Starts the context's `offer_listener`, unless it has one. */
shunt_status rc_listen_for_offers(struct rc_context *context);

/* The tables' functions. */
shunt_status rc_listen(void *context, const struct sockaddr *address, socklen_t length,
                       shunt_listener **listener);
bool rc_needs_upgrade(void *context, const struct sockaddr *address);
void rc_pause(shunt_listener *listener, bool paused);
void rc_unlisten(shunt_listener *listener);
shunt_status rc_adopt(void *context, void *incoming, shunt_lane **lane);
void rc_reject(void *incoming);
shunt_status rc_connect(void *context, const struct sockaddr *address, socklen_t length,
                        shunt_lane **lane);
shunt_status rc_offer(void *context, const shunt_peer *peer, uint8_t offer[SHUNT_OFFER_MAX],
                      size_t *size, shunt_lane **lane);
shunt_status rc_join(void *context, const shunt_peer *peer, const uint8_t *offer, size_t size,
                     shunt_lane **lane);
void rc_take_note(shunt_lane *lane, const shunt_peer *peer, const void *data, size_t size);
void rc_chosen(shunt_lane *lane);
bool rc_has_other_path(shunt_lane *lane);

/* ---- oob.c ---- */

/* Whether the lane to this peer may connect directly. */
bool rc_oob_is_possible(const shunt_peer *peer);

shunt_status rc_oob_open(struct rc_lane *lane, const shunt_peer *peer);
void rc_oob_take_over(struct rc_lane *lane);
void rc_oob_close(struct rc_lane *lane);

/* ---- transfer.c ---- */

void *rc_reserve(shunt_lane *base, size_t size, size_t *room);
void rc_commit(shunt_lane *base, size_t size);
void rc_flush(shunt_lane *base);

void rc_lane_on_received(struct rc_lane *lane, const uint8_t *bytes, size_t size);

/* Every send up to and including `number` is done. */
void rc_lane_on_sent(struct rc_lane *lane, uint64_t number);

/* Sends credits by themselves if many are owed. */
void rc_lane_return_credits(struct rc_lane *lane);

/* Lets an idle lane's peer use its receive buffers for others. */
void rc_lane_give_up_credits(struct rc_lane *lane);

/* Raises `writable` if a reservation failed that may now succeed. */
void rc_lane_offer_room(struct rc_lane *lane);

/* For a request that takes no credit. It does nothing if no send slot is free. */
void rc_lane_post_signalled(struct rc_lane *lane, struct ibv_send_wr *request);

/*
 * Posts an empty, signalled WRITE, which needs no credit and nothing of the peer's program. On
 * iWARP, where a WRITE is done as soon as TCP has it, it is a READ.
 */
void rc_lane_probe(struct rc_lane *lane);

/* Posts an empty WRITE on any device. */
void rc_lane_prompt(struct rc_lane *lane);

/* Posts an empty WRITE, unless every send will be reported anyway. */
void rc_lane_ask_for_completion(struct rc_lane *lane);

#endif
