/*
 * The one state machine that connects an RC QP by rdma_cm. A message lane and a bulk QP each have
 * an endpoint, and supply its hooks. The owner keeps the deadline, since rdma_cm's is over a
 * minute.
 */
#ifndef TRANSPORTS_RDMA_CM_H
#define TRANSPORTS_RDMA_CM_H

#include "rdma/rc/device.h"

#define RC_MAGIC "Shunt\x01\r\n"
/* Anyone can draw a rejection, so it tells nothing about this host. */
#define RC_SEE_LOG "it cannot take this connection by RDMA; its log says why at SHUNT_LOG=info"

enum {
    RC_TOKEN_SIZE = 16,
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

enum rc_endpoint_state {
    ENDPOINT_IDLE,
    ENDPOINT_RESOLVING_ADDRESS, /* a client goes through these three */
    ENDPOINT_RESOLVING_ROUTE,
    ENDPOINT_REQUESTED,
    ENDPOINT_OFFERED, /* a server waits here for the client that has its `peer_token` */
    ENDPOINT_ACCEPTING,
    ENDPOINT_ESTABLISHED,
    ENDPOINT_STOPPED,
};

struct rc_endpoint {
    const struct rc_endpoint_ops *ops;
    struct rc_context *context;
    enum rc_endpoint_state state;
    struct rdma_cm_id *id; /* the owner destroys it */
    struct rc_device *device;
    struct ibv_qp *qp;
    shunt_time timeout;
    uint8_t token[RC_TOKEN_SIZE], peer_token[RC_TOKEN_SIZE]; /* what it sends, and expects */
    LIST_ENTRY(rc_endpoint) offered_link;
};

/* The last three may free the endpoint. */
struct rc_endpoint_ops {
    bool serves_reads;
    /* Sets `device` and `qp`, on the device that `id` is bound to. */
    shunt_status (*make_qp)(struct rc_endpoint *endpoint);
    /* Checks the peer's request or response, once the QP has been made. */
    shunt_status (*check_peer)(struct rc_endpoint *endpoint, const struct rc_event *event);
    void (*established)(struct rc_endpoint *endpoint);
    /* A step has failed, with the last error. */
    void (*failed)(struct rc_endpoint *endpoint);
    /* An event that is not a step of connecting, such as a rejection or a disconnection. */
    void (*interrupted)(struct rc_endpoint *endpoint, const struct rc_event *event);
};

/* Client: begins to connect. False with errno. */
bool rc_endpoint_connect(struct rc_endpoint *endpoint, struct sockaddr_storage source,
                         struct sockaddr_storage destination);

/* Server: accepts the request to the context's `offer_listener` that has `peer_token`. */
void rc_endpoint_offer(struct rc_endpoint *endpoint);

/* Server: gives the endpoint the request's id, on failure too. The caller must log a failure. */
shunt_status rc_endpoint_accept(struct rc_endpoint *endpoint, const struct rc_event *request);

/* Server: data has overtaken the client's last word to rdma_cm, so the connection is made. */
void rc_endpoint_notify(struct rc_endpoint *endpoint);

/* Withdraws its offer, disconnects, and fails its QP. No hook runs after this. */
void rc_endpoint_stop(struct rc_endpoint *endpoint);

/* It takes as long for one guess as for another. */
bool rc_has_peer_token(const struct rc_endpoint *endpoint, const struct rc_event *event);
bool rc_is_from_shunt(const struct rc_event *event);

/* False if there is none. */
bool rc_next_event(struct rdma_event_channel *channel, struct rc_event *event);

void rc_on_cm_events(shunt_watch *watch, uint32_t events);

/* Turns a CONNECT_REQUEST down and destroys its id. Anyone may read `why`. */
void rc_turn_down(struct rdma_cm_id *id, const char *why);

/* Turns the request down, and returns false, unless it is Shunt's and its device is allowed. */
bool rc_screen(struct rc_context *context, const struct rc_event *request);

#endif
