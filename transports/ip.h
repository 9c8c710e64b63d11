/* IP addresses of both families in one form: 16 bytes, with IPv4 ones mapped. */
#ifndef TRANSPORTS_IP_H
#define TRANSPORTS_IP_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

enum {
    IPV4_AT = 12 /* within a mapped address */
};

/* Of an AF_INET or AF_INET6 socket address. */
static inline struct in6_addr as_ipv6(const void *socket_address)
{
    struct in6_addr address = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    sa_family_t family;

    memcpy(&family, socket_address, sizeof family);
    if (family == AF_INET6)
        memcpy(&address, (const char *)socket_address + offsetof(struct sockaddr_in6, sin6_addr),
               sizeof address);
    else
        memcpy(address.s6_addr + IPV4_AT,
               (const char *)socket_address + offsetof(struct sockaddr_in, sin_addr), 4);
    return address;
}

/* Of an AF_INET or AF_INET6 socket address, in network order. Both keep it in the same place. */
static inline in_port_t ip_port(const void *socket_address)
{
    in_port_t port;

    memcpy(&port, (const char *)socket_address + offsetof(struct sockaddr_in, sin_port),
           sizeof port);
    return port;
}

static inline bool ip_is_wildcard(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_UNSPECIFIED(ip) || (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr32[3] == 0);
}

static inline bool ip_is_loopback(const struct in6_addr *ip)
{
    return IN6_IS_ADDR_LOOPBACK(ip) ||
           (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[IPV4_AT] == IN_LOOPBACKNET);
}

#endif
