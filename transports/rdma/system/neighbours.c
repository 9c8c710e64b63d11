#include "rdma/system/neighbours.h"

#include <linux/sockios.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

#include <linux/errqueue.h> /* it needs <time.h> */

#include "support.h"

enum {
    DISCARD_PORT = 9
};

union address {
    struct sockaddr_storage storage;
    struct sockaddr any;
    struct sockaddr_in6 six;
};

/* Both families keep the port in the same place, and IPv4 ignores the bytes of the scope. */
static union address scoped(const struct sockaddr_storage *address, int ifindex, uint16_t port)
{
    union address result = {*address};

    result.six.sin6_port = htons(port);
    result.six.sin6_scope_id = (uint32_t)ifindex;
    return result;
}

/* EPERM is this host's firewall, which a NIC's own packets do not pass through. */
int neighbour_resolve(const struct sockaddr_storage *from, int ifindex,
                      const struct sockaddr_storage *to)
{
    union address source = scoped(from, ifindex, 0), target = scoped(to, ifindex, DISCARD_PORT);
    int fd = socket(from->ss_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), yes = 1;
    bool is_ipv4 = from->ss_family == AF_INET;

    if (fd < 0)
        return -1;
    setsockopt(fd, is_ipv4 ? SOL_IP : SOL_IPV6, is_ipv4 ? IP_RECVERR : IPV6_RECVERR, &yes,
               sizeof yes);
    setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &ifindex, sizeof ifindex);
    if (bind(fd, &source.any, sizeof source.six) == 0 &&
        (sendto(fd, "", 0, 0, &target.any, sizeof target.six) == 0 || errno == EPERM))
        return fd;

    int number = errno;
    close(fd);
    errno = number;
    return -1;
}

/* A firewall's answer has the same errno, but shows that the datagram left. */
static bool was_unreachable(int socket)
{
    _Alignas(struct cmsghdr) char control[128];
    struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
    struct sock_extended_err error;

    if (recvmsg(socket, &message, MSG_ERRQUEUE) < 0 ||
        message.msg_controllen < CMSG_LEN(sizeof error))
        return false;
    memcpy(&error, control + CMSG_LEN(0), sizeof error);
    if (error.ee_origin == SO_EE_ORIGIN_ICMP6)
        return error.ee_type == ICMP6_DST_UNREACH && error.ee_code == ICMP6_DST_UNREACH_ADDR;
    return error.ee_type == ICMP_DEST_UNREACH && error.ee_code == ICMP_HOST_UNREACH;
}

/* The datagram counts as unsent while it waits. */
int neighbour_result(int socket)
{
    int unsent = 0;

    if (ioctl(socket, SIOCOUTQ, &unsent) == 0 && unsent > 0)
        return EINPROGRESS;
    return was_unreachable(socket) ? EHOSTUNREACH : 0;
}
