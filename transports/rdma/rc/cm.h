/* Setting lanes up with rdma_cm: as a first lane, or offered to a client that came another way. */
#ifndef TRANSPORTS_RDMA_CM_H
#define TRANSPORTS_RDMA_CM_H

#include "rdma/rc/addresses.h"
#include "rdma/rc/lane.h"

#define RC_MAGIC "Shunt\x01\r\n"
/* Anyone can draw a rejection, so it tells nothing about this host. */
#define RC_SEE_LOG "it cannot take this connection by RDMA; its log says why at SHUNT_LOG=info"

enum {
    RC_READS_AT_ONCE = 16,
    RC_TIMEOUT_FACTOR = 6, /* for a connect that is not holding a fallback up */
};

/* The private data of a connect and of an accept. What arrives may be padded with zeros. */
struct rc_private_data {
    char magic[8];
    uint32_t buffer_size;
    uint8_t token[RC_TOKEN_SIZE];
};

/* An event that has been acknowledged, so that its id can be destroyed or moved. */
struct rc_event {
    struct rdma_cm_id *id;
    enum rdma_cm_event_type type;
    int status;
    uint8_t responder_resources, initiator_depth;
    union {
        struct rc_private_data shunt;
        char bytes[UINT8_MAX + 1]; /* ends with a NUL */
    } data;
};

/* False if there is none. */
bool rc_next_event(struct rdma_event_channel *channel, struct rc_event *event);

void rc_on_cm_events(shunt_watch *watch, uint32_t events);

/* For a connect or an accept. It points to `data`, which this fills in. */
struct rdma_conn_param rc_conn_param(const struct rc_device *device, const struct ibv_qp *qp,
                                     const uint8_t *token, struct rc_private_data *data,
                                     size_t responder_resources, size_t initiator_depth);

/* Turns a CONNECT_REQUEST down and destroys its id. Anyone may read `why`. */
void rc_turn_down(struct rdma_cm_id *id, const char *why);

/* Turns the request down, and returns false, unless it is Shunt's and its device is allowed. */
bool rc_screen(struct rc_context *context, const struct rc_event *request);

/* Gives the lane the request's id, on failure too. The caller must log a failure. */
shunt_status rc_accept(struct rc_lane *lane, const struct rc_event *request);

/* Begins to connect, by a local address that can reach one of `destinations`. */
shunt_status rc_dial(struct rc_context *context, const struct destination *destinations,
                     size_t count, const uint8_t *token, bool is_last_choice, shunt_lane **lane);

/* Binds a new id and listens. An IPv6 wildcard covers IPv4. */
shunt_status rc_start_listening(shunt_host *host, struct rdma_event_channel *channel,
                                const struct sockaddr *address, struct rdma_cm_id **id);

/* Starts the context's `offer_listener`, unless it has one. */
shunt_status rc_listen_for_offers(struct rc_context *context);

/* A CONNECT_REQUEST on the context's `offer_listener`. */
void rc_on_offer_taken(struct rc_context *context, const struct rc_event *request);

/* The tables' functions. */
shunt_status rc_listen(void *context, const struct sockaddr *address, socklen_t length,
                       shunt_listener **listener);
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

#endif
