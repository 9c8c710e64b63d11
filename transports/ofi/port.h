/*
 * A port is one worker's reliable-datagram endpoint on one domain. All of that worker's lanes there
 * share it, because a fabric such as Omni-Path has only a few endpoints to give.
 */
#ifndef OFI_PORT_H
#define OFI_PORT_H

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <sys/queue.h>

#include "ofi/library.h"

enum {
    OFI_NAME_MAX = 256,
    OFI_MESSAGE_MAX = 16 << 10, /* what ofi_rxm sends without a rendezvous */
    OFI_PIECE_MAX = 512 << 10,
};

enum ofi_purpose {
    OFI_FOR_MESSAGES,
    OFI_FOR_PIECES,
    OFI_PURPOSES
};

struct ofi_lane;

/*
 * Memory for one operation. A provider cannot be made to let go of memory short of closing the
 * endpoint, so it is given only these, and they stay mapped for as long as the port.
 */
struct ofi_buffer {
    struct fi_context2 context; /* first, so that a completion names its buffer */
    /* `error` is 0 or a positive FI_E* number. `size` is that of a received message. */
    void (*completed)(struct ofi_buffer *buffer, size_t size, int error);
    struct ofi_port *port;
    enum ofi_purpose purpose;
    uint8_t *data;
    size_t size;
    struct fid_mr *mr;
    SLIST_ENTRY(ofi_buffer) of_port;
    TAILQ_ENTRY(ofi_buffer) link; /* among the spare, the unposted or a lane's unposted */

    struct ofi_lane *lane;
    LIST_ENTRY(ofi_buffer) of_lane; /* a piece: in its lane's `granted` or `reads` */
    uint64_t serial, address, key;
    shunt_fetch *fetch; /* a read: NULL once cancelled */
    bool is_revoked;
};

TAILQ_HEAD(ofi_queue, ofi_buffer);

/* An endpoint that lanes of this port lead to. */
struct ofi_peer {
    LIST_ENTRY(ofi_peer) link;
    fi_addr_t address;
    size_t users;
    uint16_t reads; /* from it that have succeeded; it wraps */
    uint8_t name[OFI_NAME_MAX];
};

struct ofi_port {
    SLIST_ENTRY(ofi_port) link;
    shunt_host *host;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    uint8_t name[OFI_NAME_MAX];
    size_t name_size;

    shunt_poller poller;
    shunt_watch watch; /* libfabric's descriptor, or -1 if it has none */
    shunt_alarm tick;

    SLIST_HEAD(, ofi_buffer) buffers;
    struct ofi_queue spare[OFI_PURPOSES];
    struct ofi_queue unposted; /* receives */
    LIST_HEAD(, ofi_peer) peers;
    LIST_HEAD(, ofi_lane) waiting; /* lanes with operations that the provider has put off */
    struct ofi_lane **lanes;       /* by slot */
    uint32_t slot_count, lane_count;
    uint32_t connecting_count; /* lanes that have yet to hear from their peer */
};

/* NULL with the last error. `info` must outlive it. */
struct ofi_port *ofi_port_open(shunt_host *host, struct fi_info *info);

/* Closed lanes get a moment for their last operations. */
void ofi_port_close(struct ofi_port *port);

/* Handles some completions, and says how many. */
unsigned ofi_port_progress(struct ofi_port *port);

/* Handles all that has come, within bounds. */
void ofi_port_catch_up(struct ofi_port *port);

/* NULL with the last error. */
struct ofi_peer *ofi_peer_get(struct ofi_port *port, const uint8_t *name, size_t size);
void ofi_peer_put(struct ofi_port *port, struct ofi_peer *peer);

/* NULL with the last error. One for messages is registered if the provider needs that. */
struct ofi_buffer *ofi_buffer_get(struct ofi_port *port, enum ofi_purpose purpose);
/* A piece's key ends here. */
void ofi_buffer_put(struct ofi_buffer *buffer);
/* Registers its first `size` bytes, unless the access is local and the provider has no need. */
shunt_status ofi_buffer_register(struct ofi_buffer *buffer, uint64_t access);
void ofi_buffers_unregister(struct ofi_port *port);
void ofi_buffers_free(struct ofi_port *port);

static inline void *ofi_descriptor(const struct ofi_buffer *buffer)
{
    return buffer->mr ? fi_mr_desc(buffer->mr) : NULL;
}

#endif
