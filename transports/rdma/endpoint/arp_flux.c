#include "rdma/endpoint/arp_flux.h"

#include <net/if.h>

static long read_setting(const char *interface, const char *name)
{
    char path[100], text[16];

    snprintf(path, sizeof path, "/proc/sys/net/ipv4/conf/%s/%s", interface, name);
    read_text(path, text, sizeof text);
    return strtol(text, NULL, 10);
}

/* The kernel goes by the larger of the two. */
static bool is_at_least(const char *interface, const char *name, long least)
{
    return read_setting("all", name) >= least || read_setting(interface, name) >= least;
}

static bool claims_any_address(int ifindex)
{
    char name[IF_NAMESIZE];

    return if_indextoname((unsigned)ifindex, name) &&
           !((is_at_least(name, "arp_ignore", 1) || is_at_least(name, "arp_filter", 1)) &&
             is_at_least(name, "arp_announce", 2));
}

const struct local_address *arp_flux_conflict(const struct local_addresses *locals,
                                              const struct local_address *local)
{
    for (const struct local_address *other = locals->of; other < locals->of + locals->count;
         other++) {
        struct in6_addr address = as_ipv6(&other->address);

        if (IN6_IS_ADDR_V4MAPPED(&address) && other->ifindex != local->ifindex &&
            shares_subnet(local, &address) && claims_any_address(other->ifindex))
            return other;
    }
    return NULL;
}

bool arp_flux_is_possible_at(const struct destination *destinations, size_t count,
                             const struct local_address *local)
{
    size_t on_subnet = 0;

    for (size_t i = 0; i < count; i++) {
        struct in6_addr address = as_ipv6(&destinations[i].address);

        on_subnet += IN6_IS_ADDR_V4MAPPED(&address) && shares_subnet(local, &address);
    }
    return on_subnet > 1;
}
