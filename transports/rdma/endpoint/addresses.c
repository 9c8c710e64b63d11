#include "rdma/endpoint/addresses.h"

#include <ifaddrs.h>
#include <net/if.h>

#include "rdma/endpoint/gids.h"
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

/* Width and speed are each one bit. NDR and XDR share the last, so sysfs tells them apart. */
static unsigned port_gbps(const struct ibv_device *device, uint8_t number,
                          const struct ibv_port_attr *port)
{
    static const uint8_t lanes[] = {0, 1, 4, 8, 12, 2, 0, 0, 0};
    static const unsigned lane_mbps[] = {0, 2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
    unsigned gbps = lanes[ffs(port->active_width)] * lane_mbps[ffs(port->active_speed)] / 1000U;
    unsigned exact = port->active_speed == 128 ? rate_in_sysfs(device, number) : 0;

    return exact > gbps ? exact : gbps;
}

/* False unless the port is active and SHUNT_DEVICES admits it. */
static bool read_port(const struct rc_context *context, struct ibv_context *verbs, uint8_t number,
                      struct local_address *local)
{
    struct ibv_port_attr port;

    snprintf(local->device, sizeof local->device, "%s", ibv_get_device_name(verbs->device));
    local->rank = rc_rank(context, local->device, number);
    if (local->rank < 0 || ibv_query_port(verbs, number, &port) != 0 ||
        port.state != IBV_PORT_ACTIVE)
        return false;
    local->port = number;
    local->link_layer = port.link_layer == IBV_LINK_LAYER_ETHERNET ? IBV_LINK_LAYER_ETHERNET
                                                                   : IBV_LINK_LAYER_INFINIBAND;
    local->is_iwarp = verbs->device->transport_type == IBV_TRANSPORT_IWARP;
    local->gbps = port_gbps(verbs->device, number, &port);
    local->max_message = port.max_msg_sz;
    return true;
}

/* Binding asks rdma_cm itself, on any kind of link. */
bool identify_by_cm(struct rc_context *context, struct local_address *local)
{
    struct rdma_cm_id *id;

    if (!context->channel || rc_create_id(context->channel, &id, NULL) != 0)
        return false;

    bool is_usable = rc_bind_addr(id, (struct sockaddr *)&local->address) == 0 && id->verbs &&
                     read_port(context, id->verbs, id->port_num, local);
    rc_destroy_id(id);
    return is_usable;
}

static void insert(struct local_addresses *locals, const struct local_address *local)
{
    if (locals->count == LOCAL_ADDRESSES_MAX)
        return;

    size_t at = locals->count++;
    for (; at > 0 && locals->of[at - 1].rank > local->rank; at--)
        locals->of[at] = locals->of[at - 1];
    locals->of[at] = *local;
}

/* Fills in an interface's part, if the entry is an IP address of the scope that is asked for. */
static bool read_interface(const struct ifaddrs *entry, bool is_link_local,
                           struct local_address *local)
{
    const struct sockaddr *address = entry->ifa_addr;

    if (!address || !entry->ifa_netmask ||
        (address->sa_family != AF_INET && address->sa_family != AF_INET6))
        return false;

    struct in6_addr six = as_ipv6(address);
    if (ip_is_loopback(&six) || address_is_gid(six) != is_link_local)
        return false;
    local->address = from_ipv6(&six, 0);
    local->netmask = as_ipv6(entry->ifa_netmask);
    local->ifindex = (int)if_nametoindex(entry->ifa_name);
    return true;
}

static void add_by_cm(struct rc_context *context, const struct ifaddrs *entries,
                      struct local_addresses *locals)
{
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        struct local_address local = {0};

        if (read_interface(entry, false, &local) && identify_by_cm(context, &local))
            insert(locals, &local);
    }
}

/* ---- Those that rdma_cm cannot name ---- */

static bool has_port(const struct local_addresses *locals, const struct local_address *port)
{
    for (size_t i = 0; i < locals->count; i++)
        if (locals->of[i].port == port->port && strcmp(locals->of[i].device, port->device) == 0)
            return true;
    return false;
}

/* A GID table may also have the addresses of other containers' interfaces. */
static void add_roce_port(const struct rc_context *context, struct ibv_context *verbs,
                          const struct ifaddrs *entries, bool is_link_local,
                          struct local_address port, struct local_addresses *locals)
{
    struct ibv_gid_entry gid;

    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        if (!read_interface(entry, is_link_local, &port))
            continue;

        struct in6_addr address = as_ipv6(&port.address);
        if (!rc_gid_find(context, verbs, port.port, &address, port.ifindex, &gid))
            continue;
        insert(locals, &port);
        if (is_link_local)
            return;
    }
}

/* The mask covers the subnet's prefix. */
static void add_infiniband_port(const struct rc_context *context, struct ibv_context *verbs,
                                struct local_address port, struct local_addresses *locals)
{
    struct ibv_gid_entry gid;
    struct in6_addr address;

    if (!rc_gid_find(context, verbs, port.port, NULL, 0, &gid))
        return;
    memcpy(&address, &gid.gid, sizeof address);
    address.s6_addr16[0] = htons(0xfe80);
    port.address = from_ipv6(&address, 0);
    memset(&port.netmask, 0xff, sizeof port.netmask / 2);
    insert(locals, &port);
}

static void add_device(const struct rc_context *context, struct ibv_context *verbs,
                       const struct ifaddrs *entries, struct local_addresses *locals)
{
    struct ibv_device_attr limits;

    if (verbs->device->transport_type != IBV_TRANSPORT_IB ||
        rc_rank(context, ibv_get_device_name(verbs->device), 0) < 0 ||
        ibv_query_device(verbs, &limits) != 0)
        return;
    for (unsigned number = 1; number <= limits.phys_port_cnt; number++) {
        struct local_address port = {.port = (uint8_t)number};

        snprintf(port.device, sizeof port.device, "%s", ibv_get_device_name(verbs->device));
        if (has_port(locals, &port) || !read_port(context, verbs, port.port, &port))
            continue;
        if (port.link_layer == IBV_LINK_LAYER_INFINIBAND) {
            add_infiniband_port(context, verbs, port, locals);
            continue;
        }
        if (!context->channel)
            add_roce_port(context, verbs, entries, false, port, locals);
        if (!has_port(locals, &port))
            add_roce_port(context, verbs, entries, true, port, locals);
    }
}

static int compare_names(const void *one, const void *other)
{
    return strverscmp(ibv_get_device_name((*(struct ibv_context *const *)one)->device),
                      ibv_get_device_name((*(struct ibv_context *const *)other)->device));
}

/*
 * librdmacm keeps each device open for the whole process, even where there is no rdma_cm. In the
 * order of their names, the ports of two like hosts pair up as they are most likely cabled.
 */
static void add_by_gids(const struct rc_context *context, const struct ifaddrs *entries,
                        struct local_addresses *locals)
{
    int count = 0;
    struct ibv_context **devices = rc_get_open_devices(&count);

    if (!devices)
        return;
    qsort(devices, (size_t)count, sizeof(struct ibv_context *), compare_names);
    for (int i = 0; i < count; i++)
        add_device(context, devices[i], entries, locals);
    rdma_free_devices(devices);
}

shunt_status find_local_addresses(struct rc_context *context, struct local_addresses *locals)
{
    struct ifaddrs *entries;
    char names[200];

    locals->count = 0;
    if (getifaddrs(&entries) != 0)
        return context->host->system_error(errno, "cannot list the interfaces");
    keep_off_standard_streams(context->host);
    add_by_cm(context, entries, locals);
    add_by_gids(context, entries, locals);
    freeifaddrs(entries);
    if (locals->count > 0)
        return SHUNT_OK;
    rc_list_devices(context, true, names, sizeof names);
    return context->host->error(
        SHUNT_UNAVAILABLE, "no active RDMA port%s has %s (devices: %s)",
        context->chosen_devices[0] ? " in SHUNT_DEVICES" : "",
        context->gid_index >= 0 ? "an address of this host at SHUNT_RDMA_GID_INDEX" : "an address",
        names[0] ? names : "none");
}

shunt_status find_addresses_for(struct rc_context *context, bool connects_directly,
                                struct local_addresses *locals)
{
    shunt_status status = find_local_addresses(context, locals);
    size_t count = 0;

    if (status != SHUNT_OK || connects_directly)
        return status;
    for (size_t i = 0; i < locals->count; i++)
        if (!address_is_gid(as_ipv6(&locals->of[i].address)))
            locals->of[count++] = locals->of[i];
    locals->count = count;
    if (count > 0)
        return SHUNT_OK;
    context->host->error(SHUNT_UNAVAILABLE,
                         "no active RDMA port has an IP address, which rdma_cm needs, as does a "
                         "peer whose Shunt is too old to go without");
    return SHUNT_UNAVAILABLE;
}

/* ---- Reaching a peer ---- */

bool shares_subnet(const struct local_address *local, const struct in6_addr *theirs)
{
    struct in6_addr ours = as_ipv6(&local->address);

    for (size_t i = 0; i < sizeof ours; i++)
        if ((ours.s6_addr[i] ^ theirs->s6_addr[i]) & local->netmask.s6_addr[i])
            return false;
    return true;
}

/* Only trying shows whether two GIDs are on one fabric. Any InfiniBand port has one. */
static enum fitness check_gids(const struct local_address *local, struct in6_addr theirs)
{
    if (address_is_gid(as_ipv6(&local->address)) && address_is_gid(theirs))
        return shares_subnet(local, &theirs) ? UNKNOWN : UNFIT;
    return local->link_layer == IBV_LINK_LAYER_INFINIBAND ? UNKNOWN : UNFIT;
}

/* rdma_cm finds an IPoIB peer's port by the routing tables too, unless it is on the link. */
enum fitness check_route(struct rc_context *context, const struct local_address *local,
                         const struct destination *destination, char why[WHY_MAX])
{
    const struct sockaddr *to = (const struct sockaddr *)&destination->address;
    struct in6_addr theirs = as_ipv6(to);
    bool is_on_link = shares_subnet(local, &theirs);
    char verdict[WHY_MAX / 2];

    if (ip_is_loopback(&theirs) || (destination->link_layer != IBV_LINK_LAYER_UNSPECIFIED &&
                                    destination->link_layer != local->link_layer))
        return UNFIT;
    if (address_is_gid(as_ipv6(&local->address)) || address_is_gid(theirs))
        return check_gids(local, theirs);
    if (local->address.ss_family != to->sa_family)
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
