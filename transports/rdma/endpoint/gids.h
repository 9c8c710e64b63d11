/* Which entry of a port's GID table a QP uses when rdma_cm does not choose. */
#ifndef TRANSPORTS_RDMA_GIDS_H
#define TRANSPORTS_RDMA_GIDS_H

#include "rdma/device/context.h"

/*
 * The entry of `address` on interface `ifindex`, of RoCE v2 if there is one; or with NULL, as for
 * InfiniBand, the port's first. With SHUNT_RDMA_GID_INDEX no other entry counts. False if none.
 */
bool rc_gid_find(const struct rc_context *context, struct ibv_context *verbs, uint8_t port,
                 const struct in6_addr *address, int ifindex, struct ibv_gid_entry *found);

const char *rc_gid_type_text(uint32_t type);

#endif
