/* What `shunt info` says of this host's RDMA devices. */
#include <net/if.h>

#include "rdma/endpoint/arp_flux.h"
#include "rdma/endpoint/gids.h"
#include "rdma/endpoint/qp_states.h"
#include "rdma/system/locking.h"
#include "rdma/system/topology.h"

enum {
    GIDS_SHOWN_MAX = 256,
    GPUS_SHOWN_MAX = 64
};

static void describe_gids(struct ibv_context *verbs, unsigned port, int count, const char *subject,
                          shunt_report *report)
{
    for (int i = 0; i < count && i < GIDS_SHOWN_MAX; i++) {
        char text[INET6_ADDRSTRLEN], interface[IF_NAMESIZE] = "";
        struct ibv_gid_entry entry;

        if (ibv_query_gid_ex(verbs, port, (uint32_t)i, &entry, 0) != 0)
            continue;
        inet_ntop(AF_INET6, &entry.gid, text, sizeof text);
        if_indextoname(entry.ndev_ifindex, interface);
        report->add(report, "gid", subject, "%d: %s, %s%s%s", i, text,
                    rc_gid_type_text(entry.gid_type), *interface ? ", on " : "", interface);
    }
}

static void describe_port(const struct rc_context *context, struct ibv_context *verbs,
                          unsigned port, shunt_report *report)
{
    const char *name = ibv_get_device_name(verbs->device);
    bool is_iwarp = verbs->device->transport_type == IBV_TRANSPORT_IWARP;
    char subject[IBV_SYSFS_NAME_MAX + 16];
    struct ibv_port_attr facts;

    snprintf(subject, sizeof subject, "%s:%u", name, port);
    if (ibv_query_port(verbs, (uint8_t)port, &facts) != 0)
        return;
    report->add(report, "port", subject, "%s, %s, MTU %u%s", ibv_port_state_str(facts.state),
                is_iwarp                                      ? "iWARP"
                : facts.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE"
                                                              : "InfiniBand",
                rc_mtu_bytes(facts.active_mtu),
                context && rc_rank(context, name, port) < 0 ? "; SHUNT_DEVICES leaves it out" : "");
    describe_gids(verbs, port, facts.gid_tbl_len, subject, report);
}

static void describe_device(shunt_host *host, const struct rc_context *context,
                            struct ibv_device *device, shunt_report *report)
{
    struct ibv_context *verbs = ibv_open_device(device);
    struct ibv_device_attr facts;

    if (!verbs) {
        host->system_error(errno, "it does not open; see the rights of /dev/infiniband");
        report->add(report, "device", ibv_get_device_name(device), "%s", host->last_error());
        return;
    }
    if (ibv_query_device(verbs, &facts) == 0) {
        report->add(report, "device", ibv_get_device_name(device),
                    "vendor %#x, part %u, firmware %.64s", facts.vendor_id, facts.vendor_part_id,
                    facts.fw_ver);
        for (unsigned port = 1; port <= facts.phys_port_cnt; port++)
            describe_port(context, verbs, port, report);
    }
    ibv_close_device(verbs);
}

static void describe_addresses(const struct rc_context *context,
                               const struct local_addresses *locals, shunt_report *report)
{
    if (!context->channel)
        report->add(report, "wireup", "rdma_cm", "not used, so QPs connect directly: %s",
                    context->why_no_cm);
    for (const struct local_address *local = locals->of; local < locals->of + locals->count;
         local++) {
        const struct local_address *other = arp_flux_conflict(locals, local);
        struct in6_addr address = as_ipv6(&local->address);

        report->add(report, "address", local->device, "%s%s", address_text(address).text,
                    address_is_gid(address) ? ", a GID; it connects directly" : "");
        if (other)
            report->add(report, "warning", local->device,
                        "%s is on the same subnet and may answer ARP for %s, so connects can time "
                        "out; set " ARP_FLUX_REMEDY,
                        other->device, address_text(address).text);
    }
}

static void describe_nearest(const struct rc_context *context, const struct local_addresses *locals,
                             shunt_report *report)
{
    const shunt_memory_ops *cuda = context->host->memory_kind(SHUNT_MEMORY_CUDA);
    struct ranked_nic nics[LOCAL_ADDRESSES_MAX];
    char address[32], subject[16];

    for (uint32_t gpu = 0; gpu < GPUS_SHOWN_MAX && cuda && cuda->pci_address &&
                           cuda->pci_address(gpu, address) == SHUNT_OK;
         gpu++) {
        const struct ranked_nic *best = nics;

        for (size_t i = 0; i < locals->count; i++)
            nics[i] = (struct ranked_nic){.name = locals->of[i].device};
        topology_rank(context->sysfs, address, nics, locals->count);
        for (size_t i = 1; i < locals->count; i++)
            best = nics[i].cost < best->cost ? &nics[i] : best;
        snprintf(subject, sizeof subject, "GPU %u", gpu);
        report->add(report, "nearest", subject, "%s, %s", best->name,
                    topology_distance_text(best->distance));
    }
}

shunt_status rc_describe(shunt_host *host, void *context, shunt_report *report)
{
    struct ibv_device **devices = rc_get_device_list();
    struct local_addresses locals;

    for (struct ibv_device **device = devices; device && *device; device++)
        describe_device(host, context, *device, report);
    if (devices)
        ibv_free_device_list(devices);

    shunt_status status = context ? find_local_addresses(context, &locals) : SHUNT_UNAVAILABLE;
    if (status != SHUNT_OK)
        return status;
    describe_addresses(context, &locals, report);
    describe_nearest(context, &locals, report);
    return SHUNT_OK;
}
