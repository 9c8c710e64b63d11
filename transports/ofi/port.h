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

#include "ofi/provider.h"

enum {
    OFI_NAME_MAX = 256,
    OFI_MESSAGE_MAX = 16 << 10, /* what ofi_rxm sends without a rendezvous */
    OFI_PIECE_MAX = 512 << 10,
};

enum ofi_purpose {
    OFI_FOR_MESSAGES,
    OFI_FOR_READS,
    OFI_FOR_GRANTS,
    OFI_PURPOSES
};

struct ofi_lane;

/*
 * Memory for one operation. A provider cannot be made to let go of memory short of closing the
 * endpoint, so it writes only to these, and they stay mapped for as long as the port.
 */
struct ofi_buffer {
    struct fi_context2 context; /* first, so that a completion names its buffer */
    /* `error` is 0 or a positive FI_E* number. `size` is that of a received message. */
    void (*completed)(struct ofi_buffer *buffer, size_t size, int error);
    struct ofi_port *port;
    enum ofi_purpose purpose;
    uint8_t *data;
    size_t size, registered_size;
    struct fid_mr *mr;
    SLIST_ENTRY(ofi_buffer) of_port;
    TAILQ_ENTRY(ofi_buffer) link; /* among the spare, the unposted or a lane's unposted */

    struct ofi_lane *lane;
    LIST_ENTRY(ofi_buffer) of_lane; /* the rest is for a read */
    uint64_t serial, address, key;
    shunt_fetch *fetch; /* NULL once cancelled */
    bool is_revoked;
};

TAILQ_HEAD(ofi_queue, ofi_buffer);

/* An endpoint that lanes of this port lead to. */
struct ofi_peer {
    LIST_ENTRY(ofi_peer) link;
    fi_addr_t address;
    size_t users;
    bool is_kept;   /* without users too, for as long as the port */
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
    struct fid_eq *eq; /* or NULL */
    struct fid_ep *ep;
    struct ofi_traits traits;
    bool has_device_reads;
    size_t max_message; /* that this end may send */
    uint8_t name[OFI_NAME_MAX];
    size_t name_size;

    shunt_poller poller;
    shunt_watch watch; /* libfabric's descriptor, or -1 if it has none */
    shunt_alarm tick;
    unsigned polls;

    bool is_retired;    /* it takes no further lanes */
    shunt_alarm *spent; /* its owner's; started once it is retired and every lane is closed */

    SLIST_HEAD(, ofi_buffer) buffers;
    struct ofi_queue spare[OFI_PURPOSES];
    struct ofi_queue unposted;                /* receives */
    TAILQ_HEAD(ofi_chunks, ofi_chunk) chunks; /* the last used first */
    size_t chunk_count;
    enum {
        OFI_KEYS_UNKNOWN,
        OFI_KEYS_EXACT,
        OFI_KEYS_CACHED
    } keys;
    uint32_t sharing_count; /* open bulk lanes whose peer may share memory */

    LIST_HEAD(, ofi_peer) peers;
    size_t idle_peer_count;
    LIST_HEAD(, ofi_lane) waiting; /* lanes with operations that the provider has put off */
    struct ofi_lane **lanes;       /* by slot */
    uint32_t slot_count, lane_count;
    uint32_t open_count;       /* lanes that their owner has not closed */
    uint32_t connecting_count; /* lanes that have yet to hear from their peer */
};

/* ---- port.c ---- */

/* NULL with the last error. `info` must outlive it. */
struct ofi_port *ofi_port_open(shunt_host *host, struct fi_info *info, shunt_alarm *spent);

void ofi_port_retire(struct ofi_port *port);
void ofi_port_on_lane_closed(struct ofi_port *port);

static inline bool ofi_port_is_spent(const struct ofi_port *port)
{
    return port->is_retired && port->open_count == 0;
}

/* Closed lanes get a moment for their last operations. */
void ofi_port_close(struct ofi_port *port);

/* Handles all that has come, within bounds. */
void ofi_port_catch_up(struct ofi_port *port);

/* ---- peers.c ---- */

/* NULL with the last error. `keeps_ours`: the peer keeps addresses where that helps. */
struct ofi_peer *ofi_peer_get(struct ofi_port *port, const uint8_t *name, size_t size,
                              bool keeps_ours);
void ofi_peer_put(struct ofi_port *port, struct ofi_peer *peer);
void ofi_peers_free(struct ofi_port *port);

/* ---- mr.c ---- */

/* NULL with the last error. */
struct fid_mr *ofi_register(struct ofi_port *port, const void *data, size_t size, uint64_t access);
/* Does nothing if `*mr` is NULL, and leaves it so. */
void ofi_unregister(struct fid_mr **mr);

/* ---- buffers.c ---- */

/* NULL with the last error. One for messages is registered if the provider needs that. */
struct ofi_buffer *ofi_buffer_get(struct ofi_port *port, enum ofi_purpose purpose);
/* Likewise, for a grant. It has no key, unless one that only this lane was given. */
struct ofi_buffer *ofi_buffer_get_for(struct ofi_port *port, struct ofi_lane *lane);
/* It stays registered. */
void ofi_buffer_put(struct ofi_buffer *buffer);
/* Registers its first `size` bytes, unless the access is local and the provider has no need. */
shunt_status ofi_buffer_register(struct ofi_buffer *buffer, uint64_t access);
/* Unregisters the spare buffers that the lane has keys to. */
void ofi_buffers_end_keys(struct ofi_port *port, const struct ofi_lane *lane);
void ofi_buffers_unregister(struct ofi_port *port);
void ofi_buffers_free(struct ofi_port *port);

static inline void *ofi_descriptor(const struct ofi_buffer *buffer)
{
    return buffer->mr ? fi_mr_desc(buffer->mr) : NULL;
}

#endif
