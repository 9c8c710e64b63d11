#include "ofi/choice.h"

#include "ip.h"
#include "ofi/provider.h"

enum {
    UNLISTED = -1,
    RANKS = 256
};

static int find_in(const char *list, const char *name, size_t size)
{
    static const char separators[] = ", \t";
    int place = 0;

    for (list += strspn(list, separators); *list; list += strspn(list, separators), place++) {
        size_t item = strcspn(list, separators);

        if (item == size && memcmp(list, name, size) == 0)
            return place;
        list += item;
    }
    return UNLISTED;
}

/* "verbs" names "verbs;ofi_rxm" too. */
static int provider_rank(const struct ofi_infos *infos, const struct fi_info *entry)
{
    const char *name = entry->fabric_attr->prov_name;
    size_t core = strcspn(name, ";");
    struct ofi_traits traits = ofi_traits_of(entry);

    if (!*infos->providers)
        return traits.is_no_fabric || traits.may_abort ? UNLISTED : 0;

    int rank = find_in(infos->providers, name, strlen(name));
    return rank != UNLISTED ? rank : find_in(infos->providers, name, core);
}

static int domain_rank(const struct ofi_infos *infos, const struct fi_info *entry)
{
    const char *name = entry->domain_attr->name;

    return *infos->domains ? find_in(infos->domains, name, strlen(name)) : 0;
}

/* IPv4 is mapped. All zero if it is no IP address. */
static struct in6_addr ip_of(const void *address)
{
    sa_family_t family = ((const struct sockaddr *)address)->sa_family;

    return family == AF_INET || family == AF_INET6 ? as_ipv6(address) : in6addr_any;
}

static bool is_loopback(const struct in6_addr *ip)
{
    return ip_is_loopback(ip) || IN6_IS_ADDR_UNSPECIFIED(ip);
}

/* 0 for the domain that has the first lane's address, and up to 3 for one unlikely to reach. */
static int distance(const struct fi_info *entry, const struct sockaddr_storage *local)
{
    bool has_ip = entry->addr_format == FI_SOCKADDR || entry->addr_format == FI_SOCKADDR_IN ||
                  entry->addr_format == FI_SOCKADDR_IN6;

    if (!has_ip || !entry->src_addr)
        return 2;

    struct in6_addr own = ip_of(entry->src_addr), wanted = ip_of(local);
    if (IN6_ARE_ADDR_EQUAL(&own, &wanted))
        return 0;
    if (is_loopback(&own))
        return is_loopback(&wanted) ? 1 : 3;
    return IN6_IS_ADDR_LINKLOCAL(&own) ? 3 : 2;
}

static bool can_talk_to(const struct fi_info *entry, const struct ofi_choice *servers)
{
    return strcmp(entry->fabric_attr->prov_name, servers->provider) == 0 &&
           entry->addr_format == servers->address_format &&
           ofi_traits_of(entry).is_efa_direct == (strcmp(servers->fabric, OFI_EFA_DIRECT) == 0);
}

/* Lower is better. efa-direct has small messages, and only newer devices have it. */
static int rank_of(const struct ofi_infos *infos, const struct fi_info *entry,
                   const struct sockaddr_storage *local, const struct ofi_choice *servers)
{
    int provider = provider_rank(infos, entry), domain = domain_rank(infos, entry);

    if (provider == UNLISTED || domain == UNLISTED || (servers && !can_talk_to(entry, servers)))
        return UNLISTED;

    bool is_worse_fabric = servers ? strcmp(entry->fabric_attr->name, servers->fabric) != 0
                                   : ofi_traits_of(entry).is_efa_direct;
    return ((provider * 2 + is_worse_fabric) * 4 + distance(entry, local)) * RANKS + domain;
}

static void list_entries(const struct ofi_infos *infos, char *text, size_t capacity)
{
    *text = '\0';
    for (const struct fi_info *entry = infos->entries; entry; entry = entry->next) {
        size_t size = strlen(text);
        char item[2 * OFI_TEXT_MAX];

        snprintf(item, sizeof item, ", %s on %s", entry->fabric_attr->prov_name,
                 entry->domain_attr->name);
        if (!strstr(text, item) && size + strlen(item) < capacity)
            memcpy(text + size, item, strlen(item) + 1);
    }
}

static const char *why_passed_over(const struct ofi_infos *infos)
{
    if (*infos->providers)
        return "";
    for (const struct fi_info *entry = infos->entries; entry; entry = entry->next)
        if (ofi_traits_of(entry).may_abort)
            return " (psm2 and psm3 can abort the process, so they, like sockets, are used only if "
                   "named)";
    return " (a socket provider is used only if it is named)";
}

static void explain(const struct ofi_infos *infos, shunt_host *host,
                    const struct ofi_choice *servers)
{
    char there[240], lack[2 * OFI_TEXT_MAX] = "no provider and domain fit";

    list_entries(infos, there, sizeof there);
    if (servers)
        snprintf(lack, sizeof lack, "the server's provider, %s, does not fit",
                 strcmp(servers->fabric, OFI_EFA_DIRECT) == 0 ? OFI_EFA_DIRECT : servers->provider);
    host->error(SHUNT_UNAVAILABLE,
                "%s SHUNT_OFI_PROVIDER=\"%s\" and SHUNT_OFI_DOMAIN=\"%s\"%s; libfabric has %s",
                lack, infos->providers, infos->domains, why_passed_over(infos),
                *there ? there + 2 : "none");
}

/* librdmacm keeps the parent's devices open, and the kernel refuses a child's commands on those. */
static bool is_broken_by_fork(const struct fi_info *entry)
{
    return libfabric.loader != getpid() && strstr(entry->fabric_attr->prov_name, "verbs");
}

struct fi_info *ofi_choose(const struct ofi_infos *infos, shunt_host *host,
                           const struct sockaddr_storage *local, const struct ofi_choice *servers)
{
    struct fi_info *best = NULL;
    int best_rank = 0;

    for (struct fi_info *entry = infos->entries; entry; entry = entry->next) {
        int rank = rank_of(infos, entry, local, servers);

        if (rank != UNLISTED && (!best || rank < best_rank)) {
            best = entry;
            best_rank = rank;
        }
    }
    if (!best)
        explain(infos, host, servers);
    else if (is_broken_by_fork(best))
        host->error(SHUNT_UNAVAILABLE,
                    "libfabric's verbs provider cannot be used in a child that was "
                    "forked after it had loaded; fork earlier, or exec");
    else
        return best;
    return NULL;
}

shunt_status ofi_infos_open(struct ofi_infos *infos, shunt_host *host)
{
    struct fi_info hints = {
        .caps = FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_READ | FI_REMOTE_READ,
        .mode = FI_CONTEXT | FI_CONTEXT2,
        .tx_attr = &(struct fi_tx_attr){0},
        .rx_attr = &(struct fi_rx_attr){0},
        .ep_attr = &(struct fi_ep_attr){.type = FI_EP_RDM},
        .domain_attr =
            &(struct fi_domain_attr){
                .threading = FI_THREAD_DOMAIN,
                .resource_mgmt = FI_RM_ENABLED,
                .mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                           FI_MR_ENDPOINT,
            },
        .fabric_attr = &(struct fi_fabric_attr){0},
    };
    struct ofi_signals signals;

    snprintf(infos->providers, sizeof infos->providers, "%s", host->setting("SHUNT_OFI_PROVIDER"));
    snprintf(infos->domains, sizeof infos->domains, "%s", host->setting("SHUNT_OFI_DOMAIN"));
    block_forks(host);
    ofi_signals_save(&signals);
    int result = libfabric.getinfo(ofi_api_version(), NULL, NULL, 0, &hints, &infos->entries);
    ofi_signals_restore(&signals);
    unblock_forks(host);
    return result == 0 ? SHUNT_OK : ofi_error(host, "find a provider (see fi_info)", result);
}

void ofi_infos_close(struct ofi_infos *infos)
{
    libfabric.freeinfo(infos->entries);
}
