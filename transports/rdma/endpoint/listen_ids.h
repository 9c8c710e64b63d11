/* The rdma_cm ids that listen on one address and port. */
#ifndef TRANSPORTS_RDMA_LISTEN_IDS_H
#define TRANSPORTS_RDMA_LISTEN_IDS_H

#include <rdma/rdma_cma.h>

#include "support.h"

/*
 * Binds `*id` and listens. An IPv6 wildcard also gets `*ipv4_id`, on the same port: on iWARP the
 * kernel resets an IPv4 connection that reaches an IPv6 listener. Both are NULL after a failure.
 */
shunt_status rc_listen_ids_open(shunt_host *host, struct rdma_event_channel *channel,
                                const struct sockaddr *address, struct rdma_cm_id **id,
                                struct rdma_cm_id **ipv4_id);

/* Destroys those that are not NULL, and makes them so. */
void rc_listen_ids_close(struct rdma_cm_id **id, struct rdma_cm_id **ipv4_id);

#endif
