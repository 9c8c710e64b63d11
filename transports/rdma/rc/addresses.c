#include "rdma/rc/addresses.h"

#include <ifaddrs.h>
#include <net/if.h>

#include "rdma/system/locking.h"
#include "rdma/system/routes.h"

struct sockaddr_storage from_ipv6(const struct in6_addr *address, uint16_t port)
{
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = port, .sin6_addr = *address};
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = port};
    struct sockaddr_storage result = {0};

    memcpy(&four.sin_addr, address->s6_addr + IPV4_AT, 4);
    if (IN6_IS_ADDR_V4MAPPED(address))
        memcpy(&result, &four, sizeof four);
    else
        memcpy(&result, &six, sizeof six);
    return result;
}

struct address_text address_text(struct in6_addr six)
{
    struct address_text result;

    if (IN6_IS_ADDR_V4MAPPED(&six))
        inet_ntop(AF_INET, six.s6_addr + IPV4_AT, result.text, sizeof result.text);
    else
        inet_ntop(AF_INET6, &six, result.text, sizeof result.text);
    return result;
}

/* ---- This host's ---- */

/* 0 if sysfs does not say. */
static unsigned rate_in_sysfs(const struct ibv_device *device, uint8_t port)
{
    char path[IBV_SYSFS_PATH_MAX + 32], text[64];

    snprintf(path, sizeof path, "%s/ports/%u/rate", device->ibdev_path, port);
    return read_text(path, text, sizeof text) ? (unsigned)strtoul(text, NULL, 10) : 0;
}

/* Width and speed are each one bit. NDR has the last, which XDR shares, so sysfs tells them apart.
 */
static unsigned port_gbps(const struct ibv_device *device, uint8_t number,
                          const struct ibv_port_attr *port)
{
    static const uint8_t lanes[] = {0, 1, 4, 8, 12, 2, 0, 0, 0};
    static const unsigned lane_mbps[] = {0, 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
    unsigned gbps = lanes[ffs(port->active_width)] * lane_mbps[ffs(port->active_speed)] / 1000U;
    unsigned exact = port->active_speed == 128 ? rate_in_sysfs(device, number) : 0;

    return exact > gbps ? exact : gbps;
}

/* Binding asks rdma_cm itself which port an address belongs to, on any kind of link. */
static bool identify(struct rc_context *context, struct local_address *local)
{
    struct ibv_port_attr port;
    struct rdma_cm_id *id;

    if (rc_create_id(context->channel, &id, NULL) != 0)
        return false;

    bool is_usable = rc_bind_addr(id, (struct sockaddr *)&local->address) == 0 && id->verbs &&
                     ibv_query_port(id->verbs, id->port_num, &port) == 0 &&
                     port.state == IBV_PORT_ACTIVE;
    if (is_usable) {
        snprintf(local->device, sizeof local->device, "%s", ibv_get_device_name(id->verbs->device));
        local->rank = rc_rank(context, local->device, id->port_num);
        local->link_layer = port.link_layer == IBV_LINK_LAYER_ETHERNET ? IBV_LINK_LAYER_ETHERNET
                                                                       : IBV_LINK_LAYER_INFINIBAND;
        local->port = id->port_num;
        local->is_iwarp = id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
        local->gbps = port_gbps(id->verbs->device, id->port_num, &port);
        local->max_message = port.max_msg_sz;
    }
    rc_destroy_id(id);
    return is_usable && local->rank >= 0;
}

/* A link-local address means nothing to a peer without a scope of its own. */
static void consider(struct rc_context *context, const struct ifaddrs *entry,
                     struct local_addresses *locals)
{
    const struct sockaddr *address = entry->ifa_addr;

    if (!address || !entry->ifa_netmask ||
        (address->sa_family != AF_INET && address->sa_family != AF_INET6) ||
        locals->count == LOCAL_ADDRESSES_MAX)
        return;

    struct in6_addr six = as_ipv6(address);
    struct local_address local = {.address = from_ipv6(&six, 0),
                                  .netmask = as_ipv6(entry->ifa_netmask)};
    if (ip_is_loopback(&six) || IN6_IS_ADDR_LINKLOCAL(&six) || !identify(context, &local))
        return;
    local.ifindex = (int)if_nametoindex(entry->ifa_name);

    size_t at = locals->count++;
    for (; at > 0 && locals->of[at - 1].rank > local.rank; at--)
        locals->of[at] = locals->of[at - 1];
    locals->of[at] = local;
}

shunt_status find_local_addresses(struct rc_context *context, struct local_addresses *locals)
{
    struct ifaddrs *entries;
    char names[200];

    locals->count = 0;
    if (getifaddrs(&entries) != 0)
        return context->host->system_error(errno, "cannot list the interfaces");
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        consider(context, entry, locals);
    freeifaddrs(entries);
    if (locals->count > 0)
        return SHUNT_OK;
    rc_list_devices(context, true, names, sizeof names);
    return context->host->error(
        SHUNT_UNAVAILABLE,
        "no active RDMA port%s has an IP address, which InfiniBand gets from IPoIB (devices: %s)",
        context->chosen_devices[0] ? " in SHUNT_DEVICES" : "", names[0] ? names : "none");
}

/* ---- Choosing a source ---- */

static bool shares_subnet(const struct local_address *local, const struct in6_addr *theirs)
{
    struct in6_addr ours = as_ipv6(&local->address);

    for (size_t i = 0; i < sizeof ours; i++)
        if ((ours.s6_addr[i] ^ theirs->s6_addr[i]) & local->netmask.s6_addr[i])
            return false;
    return true;
}

/* rdma_cm finds an IPoIB peer's port by the routing tables too, unless it is on the link. */
enum fitness check_route(struct rc_context *context, const struct local_address *local,
                         const struct destination *destination, char why[WHY_MAX])
{
    const struct sockaddr *to = (const struct sockaddr *)&destination->address;
    struct in6_addr theirs = as_ipv6(to);
    bool is_on_link = shares_subnet(local, &theirs);
    char verdict[WHY_MAX / 2];

    if (local->address.ss_family != to->sa_family || ip_is_loopback(&theirs) ||
        (destination->link_layer != IBV_LINK_LAYER_UNSPECIFIED &&
         destination->link_layer != local->link_layer))
        return UNFIT;
    if (local->link_layer == IBV_LINK_LAYER_INFINIBAND && is_on_link)
        return ON_LINK;
    if (!context->routes)
        context->routes = routes_open(verdict, sizeof verdict);
    if (!context->routes || !routes_reach(context->routes, ROUTE_RULE_ROCE, to, local->ifindex,
                                          verdict, sizeof verdict)) {
        if (!why[0])
            snprintf(why, WHY_MAX, "for %s, %s", local->device, verdict);
        return UNFIT;
    }
    if (is_on_link)
        return ON_LINK;
    return routes_reach(context->routes, ROUTE_RULE_BEST, to, local->ifindex, verdict,
                        sizeof verdict)
               ? BEST
               : PASSES;
}

struct candidate {
    const struct local_address *local;
    enum fitness fitness;
};

/* SHUNT_DEVICES decides among the candidates that pass; then the route; then the port's speed. */
static bool is_better(struct candidate candidate, struct candidate other)
{
    if (candidate.fitness == UNFIT || !other.local)
        return candidate.fitness != UNFIT;
    if (candidate.local->rank != other.local->rank)
        return candidate.local->rank < other.local->rank;
    return candidate.fitness != other.fitness ? candidate.fitness > other.fitness
                                              : candidate.local->gbps > other.local->gbps;
}

shunt_status choose_source(struct rc_context *context, const struct destination *destinations,
                           size_t count, struct local_address *source, size_t *chosen)
{
    struct candidate best = {NULL, UNFIT};
    struct local_addresses locals;
    char why[WHY_MAX] = "";
    shunt_status status = find_local_addresses(context, &locals);

    if (status != SHUNT_OK)
        return status;
    for (size_t to = 0; to < count; to++) {
        for (const struct local_address *local = locals.of; local < locals.of + locals.count;
             local++) {
            if (!is_better((struct candidate){local, ON_LINK}, best))
                continue; /* checking reads the routing tables */

            struct candidate candidate = {local,
                                          check_route(context, local, &destinations[to], why)};
            if (is_better(candidate, best)) {
                best = candidate;
                *chosen = to;
            }
        }
    }
    if (!best.local)
        return context->host->error(SHUNT_UNAVAILABLE, "no RDMA port has a route to %s%s%s%s",
                                    address_text(as_ipv6(&destinations[0].address)).text,
                                    count > 1 ? " or the server's other addresses" : "",
                                    why[0] ? ": " : "", why);
    *source = *best.local;
    return SHUNT_OK;
}

/* ---- iWARP ---- */

static bool has_iwarp_device(void)
{
    struct ibv_device **list = rc_get_device_list(), **device = list;

    while (device && *device && (*device)->transport_type != IBV_TRANSPORT_IWARP)
        device++;

    bool is_found = device && *device;
    if (list)
        ibv_free_device_list(list);
    return is_found;
}

/* A wildcard listener is on every device, whatever SHUNT_DEVICES says. */
bool rc_uses_tcp_port(void *context, const struct sockaddr *address, bool is_server)
{
    struct in6_addr ip = as_ipv6(address);
    struct destination destination = {.address = from_ipv6(&ip, 0)};
    struct local_address local = {.address = destination.address};
    size_t chosen;

    if (!has_iwarp_device())
        return false;
    if (!is_server)
        return choose_source(context, &destination, 1, &local, &chosen) == SHUNT_OK &&
               local.is_iwarp;
    return ip_is_wildcard(&ip) || (identify(context, &local) && local.is_iwarp);
}
