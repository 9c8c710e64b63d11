/*
 * By default Linux answers ARP for any of its addresses on any interface. With several NICs on one
 * subnet, a peer may then send to a port that lacks the address's GID, and that drops the packets.
 */
#ifndef TRANSPORTS_RDMA_ARP_FLUX_H
#define TRANSPORTS_RDMA_ARP_FLUX_H

#include "rdma/endpoint/addresses.h"

#define ARP_FLUX_REMEDY "arp_ignore=1, arp_announce=2 and a routing rule for each source address"

/* An address on `local`'s subnet whose interface would answer ARP for `local`, or NULL. */
const struct local_address *arp_flux_conflict(const struct local_addresses *locals,
                                              const struct local_address *local);

/* Whether a server has several addresses on `local`'s subnet. Its settings cannot be seen. */
bool arp_flux_is_possible_at(const struct destination *destinations, size_t count,
                             const struct local_address *local);

#endif
