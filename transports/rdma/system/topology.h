/* Which NICs are near a GPU. It reads a sysfs tree and nothing else, and needs no library. */
#ifndef TRANSPORTS_RDMA_TOPOLOGY_H
#define TRANSPORTS_RDMA_TOPOLOGY_H

#include <stdbool.h>
#include <stddef.h>

/* What lies between two PCI devices, from near to far. */
enum pci_distance {
    PCI_ONE_SWITCH,
    PCI_SWITCHES,
    PCI_HOST_BRIDGE,
    PCI_NUMA_NODE,
    PCI_SOCKETS,
    PCI_UNKNOWN, /* one of them has no place in the tree, as a software device has not */
};

struct ranked_nic {
    const char *name; /* of an RDMA device */
    enum pci_distance distance;
    unsigned cost; /* the lower the better; at most UINT8_MAX */
};

/*
 * Sets `distance` and `cost` for the GPU at a PCI address. A name may come more than once. Where
 * several GPUs share their switches with several NICs, each GPU prefers another one of those.
 */
void topology_rank(const char *sysfs, const char *gpu, struct ranked_nic *nics, size_t count);

/* Such as "behind the same PCI switch". */
const char *topology_distance_text(enum pci_distance distance);

/* The size of the window through which other devices reach a GPU's memory; 0 if it is not known. */
size_t topology_bar1_size(const char *sysfs, const char *gpu);

/* Whether a module is loaded that lets ibv_reg_mr() take GPU memory. */
bool topology_has_peermem(const char *sysfs);

#endif
