/* The addresses of a TCP connection, by which the kernel shows two lanes to be its two ends. */
#ifndef CUDA_IPC_SOCKET_PAIR_H
#define CUDA_IPC_SOCKET_PAIR_H

#include <netinet/in.h>

#include <shunt/transport.h>

struct socket_pair {
    struct socket_end {
        struct in6_addr address;
        in_port_t port;
    } own, peer;
};

/* All zeros unless the lane is a TCP socket. */
struct socket_pair socket_pair_of(shunt_lane *lane);

bool socket_pairs_match(const struct socket_pair *one, const struct socket_pair *other);

#endif
