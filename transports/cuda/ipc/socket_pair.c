#include "cuda/ipc/socket_pair.h"

#include "ip.h"
#include "support.h"

static struct socket_end end_of(int socket, __typeof__(getsockname) *get)
{
    struct sockaddr_storage address = {0};

    if (get(socket, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0 ||
        (address.ss_family != AF_INET && address.ss_family != AF_INET6))
        return (struct socket_end){0};
    return (struct socket_end){as_ipv6(&address), ip_port(&address)};
}

struct socket_pair socket_pair_of(shunt_lane *lane)
{
    int socket = HAS_FUNCTION(lane->ops, share_socket) ? lane->ops->share_socket(lane) : -1;

    if (socket < 0)
        return (struct socket_pair){0};

    struct socket_pair pair = {end_of(socket, getsockname), end_of(socket, getpeername)};
    close(socket);
    return pair;
}

static bool are_same(const struct socket_end *one, const struct socket_end *other)
{
    return one->port != 0 && one->port == other->port &&
           IN6_ARE_ADDR_EQUAL(&one->address, &other->address);
}

bool socket_pairs_match(const struct socket_pair *one, const struct socket_pair *other)
{
    return are_same(&one->own, &other->peer) && are_same(&one->peer, &other->own);
}
