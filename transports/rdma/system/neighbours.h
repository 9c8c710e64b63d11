/* Has the kernel find the next hop's hardware address, without waiting for it. */
#ifndef RDMA_NEIGHBOURS_H
#define RDMA_NEIGHBOURS_H

#include <sys/socket.h>

/*
 * Sends one empty datagram to the discard port of `to`, by interface `ifindex`. Returns its socket,
 * which the caller closes, or -1 with errno. If this host's firewall drops the datagram, it counts
 * as having left, and the next hop stays unknown.
 */
int neighbour_resolve(const struct sockaddr_storage *from, int ifindex,
                      const struct sockaddr_storage *to);

/* 0 once that datagram has left, EINPROGRESS while it waits for the next hop, or why it cannot. */
int neighbour_result(int socket);

#endif
