#include "rdma/endpoint/listen_ids.h"

#include "ip.h"
#include "rdma/system/locking.h"

enum {
    BACKLOG = 1024,
    PORT_TRIES = 8
};

/* 0 or an errno. */
static int listen_on(struct rdma_event_channel *channel, const void *address,
                     struct rdma_cm_id **id)
{
    int yes = 1;

    if (rc_create_id(channel, id, NULL) != 0)
        return errno;
    rdma_set_option(*id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &yes, sizeof yes);
    if (rc_bind_addr(*id, (struct sockaddr *)address) != 0 || rc_listen_on(*id, BACKLOG) != 0)
        return errno;
    return 0;
}

static int listen_on_both(struct rdma_event_channel *channel, const struct sockaddr *address,
                          struct rdma_cm_id **id, struct rdma_cm_id **ipv4_id)
{
    struct in6_addr ip = as_ipv6(address);
    int number = listen_on(channel, address, id);

    if (number == 0 && IN6_IS_ADDR_UNSPECIFIED(&ip)) {
        struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = rdma_get_src_port(*id)};

        number = listen_on(channel, &any, ipv4_id);
    }
    if (number != 0)
        rc_listen_ids_close(id, ipv4_id);
    return number;
}

/* rdma_cm picks a port with no regard to TCP's, which iWARP needs. */
shunt_status rc_listen_ids_open(shunt_host *host, struct rdma_event_channel *channel,
                                const struct sockaddr *address, struct rdma_cm_id **id,
                                struct rdma_cm_id **ipv4_id)
{
    int tries = ip_port(address) == 0 ? PORT_TRIES : 1, number = EADDRINUSE;

    *id = *ipv4_id = NULL;
    while (number == EADDRINUSE && tries-- > 0)
        number = listen_on_both(channel, address, id, ipv4_id);
    if (number == 0)
        return SHUNT_OK;
    if (number == ENODEV)
        return host->error(SHUNT_UNAVAILABLE, "no RDMA device has this address");
    return host->system_error(
        number, "rdma_cm cannot listen%s",
        number == EADDRNOTAVAIL ? " (the address is not this host's, or the port is in use)" : "");
}

void rc_listen_ids_close(struct rdma_cm_id **id, struct rdma_cm_id **ipv4_id)
{
    if (*id)
        rc_destroy_id(*id);
    if (*ipv4_id)
        rc_destroy_id(*ipv4_id);
    *id = *ipv4_id = NULL;
}
