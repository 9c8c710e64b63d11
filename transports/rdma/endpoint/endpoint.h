/*
 * One end of an RC connection. A message lane and a bulk QP each have an endpoint, and supply its
 * hooks. It connects by rdma_cm (cm.h) or directly (direct.h). The owner keeps the deadline.
 */
#ifndef TRANSPORTS_RDMA_ENDPOINT_H
#define TRANSPORTS_RDMA_ENDPOINT_H

#include "rdma/device/device.h"
#include "rdma/endpoint/aliases.h"

#define RC_MAGIC "Shunt\x01\r\n"
/* Anyone can draw a rejection, so it tells nothing about this host. */
#define RC_SEE_LOG "it cannot take this connection by RDMA; its log says why at SHUNT_LOG=info"

enum {
    RC_TOKEN_SIZE = 16,
    RC_READS_AT_ONCE = 16,
    RC_TIMEOUT_FACTOR = 6, /* for a connect that is not holding a fallback up */
    RC_RETRIES = 6,        /* Soft-RoCE takes 7 for endless */
    RC_ENDLESS_RETRIES = 7,
};

enum rc_private_flags {
    RC_CONNECTS_DIRECTLY = 1 << 0,
    RC_LACKS_CM = 1 << 1,
    RC_HAS_TRAFFIC_CLASS = 1 << 2, /* from its sender's settings, like the next */
    RC_HAS_SERVICE_LEVEL = 1 << 3,
    RC_HAS_PROBE_PAGE = 1 << 4,
};

/* What a request and its response say. Release 0.1 ends it after the token; the rest is then 0. */
struct rc_private_data {
    char magic[8];
    uint32_t buffer_size;
    uint8_t token[RC_TOKEN_SIZE];
    uint8_t mtu; /* an ibv_mtu: the most that its sender can use */
    uint8_t flags, traffic_class, service_level;
    uint32_t probe_key, probe_page; /* see mtu_probe.h */
};

/*
 * An event of rdma_cm that has been acknowledged, so that its id can be destroyed or moved; or the
 * like of a direct connection, with no id. The READ depths are those that the peer asks of this
 * end.
 */
struct rc_event {
    struct rdma_cm_id *id;
    enum rdma_cm_event_type type;
    int status;
    uint8_t responder_resources, initiator_depth;
    struct ibv_ece ece; /* its vendor is 0 if the peer sent none */
    union {
        struct {
            struct rc_private_data shunt;
            struct rc_aliases aliases;
        };
        char bytes[UINT8_MAX + 1]; /* ends with a NUL */
    } data;
};

/* A direct connection's request or response, which its owner carries. */
struct rc_qp_note {
    struct rc_private_data data;
    struct in6_addr from, to;
    uint8_t gid[16];
    uint32_t qp_number; /* 0 rejects a request */
    uint32_t psn, ece_vendor, ece_options;
    uint16_t lid;
    uint8_t gid_type, needs_grh, responder_resources, initiator_depth, reserved[2];
};

/* What rdma_cm would keep in its id. */
struct rc_direct {
    struct ibv_gid_entry gid;
    uint32_t psn;
    uint16_t lid;
    bool needs_grh;
    struct rc_qp_note peer;
    shunt_alarm step;
    int neighbour_socket; /* or -1 */
    shunt_time pause;     /* between looks at that */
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
    struct rdma_cm_id *id; /* the owner destroys it; NULL on a direct connection */
    struct rc_device *device;
    struct ibv_qp *qp;
    shunt_time timeout;
    uint8_t token[RC_TOKEN_SIZE], peer_token[RC_TOKEN_SIZE]; /* what it sends, and expects */
    LIST_ENTRY(rc_endpoint) offered_link;

    /* These are known by the time of `make_qp`. */
    bool is_direct;
    uint8_t port;
    struct in6_addr own_address, peer_address;

    bool is_ethernet;
    enum ibv_mtu mtu;            /* the port's, and then the path's */
    struct rc_private_data peer; /* zero until the peer has spoken */
    struct rc_probe_page *probe_page;
    struct rc_direct direct;
    const struct rc_aliases *aliases; /* for a first lane's response, or NULL */
};

/* `established`, `failed` and `interrupted` may free the endpoint. */
struct rc_endpoint_ops {
    bool serves_reads;
    /* Sets `qp`; and for rdma_cm `device`, to the one that `id` is bound to. */
    shunt_status (*make_qp)(struct rc_endpoint *endpoint);
    /* Checks the peer's request or response, once the QP has been made. */
    shunt_status (*check_peer)(struct rc_endpoint *endpoint, const struct rc_event *event);
    void (*established)(struct rc_endpoint *endpoint);
    /* A step has failed, with the last error. */
    void (*failed)(struct rc_endpoint *endpoint);
    /* An event that is not a step of connecting, such as a rejection or a disconnection. */
    void (*interrupted)(struct rc_endpoint *endpoint, const struct rc_event *event);
    /* Carries a direct connection's note to the peer's endpoint. */
    void (*send_note)(struct rc_endpoint *endpoint, const struct rc_qp_note *note);
};

/* Server: accepts the request that has `peer_token`. */
void rc_endpoint_offer(struct rc_endpoint *endpoint);

/* Server: data has come, which on a direct connection is the first sign that it is made. */
void rc_endpoint_notify(struct rc_endpoint *endpoint);

/* Withdraws its offer, disconnects, and fails its QP. No hook runs after this. */
void rc_endpoint_stop(struct rc_endpoint *endpoint);

/* It takes as long for one guess as for another. */
bool rc_has_peer_token(const struct rc_endpoint *endpoint, const struct rc_event *event);
bool rc_is_from_shunt(const struct rc_event *event);

/* ---- For the two ways to connect ---- */

/* What this end says: its response to `request`, or with NULL its request. */
struct rc_parameters {
    struct rc_private_data data;
    uint8_t responder_resources, initiator_depth;
    struct ibv_ece ece;
};

struct rc_parameters rc_endpoint_parameters(struct rc_endpoint *endpoint,
                                            const struct rc_event *request);

/* Leaves the QP in INIT. */
shunt_status rc_endpoint_make_qp(struct rc_endpoint *endpoint);

/* Takes the peer's request or response, and leaves the QP ready to send. */
shunt_status rc_endpoint_activate(struct rc_endpoint *endpoint, const struct rc_event *event);

void rc_endpoint_establish(struct rc_endpoint *endpoint);

#endif
