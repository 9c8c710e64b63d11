#include <rdma/fi_endpoint.h>

#include "ofi/provider.h"

/* Options of libraries that are newer than the oldest headers that the plugin builds with. */
enum {
    OPT_MAX_MSG_SIZE = 12,                     /* FI_OPT_MAX_MSG_SIZE */
    OPT_EFA_EMULATED_READ = 1 - (0xefa << 16), /* FI_OPT_EFA_EMULATED_READ */
};

static const struct {
    const char *name;
    struct ofi_traits traits;
} core_providers[] = {
    {"cxi", {.waking = OFI_WAKES_MOSTLY, .reading = OFI_DEVICE_READS}},
    {"efa", {.needs_event_queue = true, .numbers_messages = true, .reading = OFI_EFA_READS}},
    {"net", {.is_no_fabric = true}},
    {"opx", {.never_removes = true}},
    {"psm2", {.may_abort = true}},
    {"psm3", {.may_abort = true}},
    {"shm", {.is_no_fabric = true}},
    {"sm2", {.is_no_fabric = true}},
    {"sockets", {.is_no_fabric = true}},
    {"tcp", {.is_no_fabric = true, .waking = OFI_WAKES}},
    {"udp", {.is_no_fabric = true}},
    {"verbs", {.reading = OFI_DEVICE_READS}},
};

static struct ofi_traits core_traits(const char *name, size_t size)
{
    for (size_t i = 0; i < sizeof core_providers / sizeof *core_providers; i++)
        if (strncmp(core_providers[i].name, name, size) == 0 && !core_providers[i].name[size])
            return core_providers[i].traits;
    return (struct ofi_traits){0};
}

/* A name is a core provider's, and then any utility providers', as in "verbs;ofi_rxm". */
struct ofi_traits ofi_traits_of(const struct fi_info *info)
{
    const char *name = info->fabric_attr->prov_name, *layers = strchrnul(name, ';');
    struct ofi_traits traits = core_traits(name, (size_t)(layers - name));

    if (strcmp(info->fabric_attr->name, OFI_EFA_DIRECT) == 0)
        return (struct ofi_traits){
            .needs_event_queue = true, .is_efa_direct = true, .reading = OFI_DEVICE_READS};
    if (strcmp(layers, ";ofi_rxm") == 0) { /* it hands reads to the core provider */
        traits.waking = OFI_WAKES;
    } else if (*layers) {
        traits.is_no_fabric |= strstr(layers, "ofi_mrail") != NULL;
        traits.waking = OFI_WAKES_IF_AUTO;
        traits.reading = OFI_SOFTWARE_READS;
    }
    return traits;
}

/* `max_msg_size` may be the limit of reads, which is larger. */
size_t ofi_max_message(const struct fi_info *info, struct fid_ep *ep)
{
    size_t most = 0, size = sizeof most;

    if (fi_getopt(&ep->fid, FI_OPT_ENDPOINT, OPT_MAX_MSG_SIZE, &most, &size) != 0 || most == 0)
        return info->ep_attr->max_msg_size;
    return most;
}

bool ofi_has_device_reads(const struct ofi_traits *traits, struct fid_ep *ep)
{
    bool is_emulated = true;
    size_t size = sizeof is_emulated;

    if (traits->reading != OFI_EFA_READS)
        return traits->reading == OFI_DEVICE_READS;
    return fi_getopt(&ep->fid, FI_OPT_ENDPOINT, OPT_EFA_EMULATED_READ, &is_emulated, &size) == 0 &&
           !is_emulated;
}
