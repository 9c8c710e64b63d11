#include "rdma/system/topology.h"

#include <dirent.h>
#include <limits.h>
#include <string.h>

#include "support.h"

enum {
    SWITCH_DEPTH = 2 /* below a switch's upstream port: a downstream port, and the device */
};

/* A device's folder with no links in it, such as /sys/devices/pci0000:00/0000:00:01.0. */
struct place {
    char path[PATH_MAX];
    const char *root; /* where "/pci0000:00" starts; NULL for a device that is not on PCI */
};

static void locate(struct place *place, const char *sysfs, const char *folder, const char *name,
                   const char *link)
{
    char path[PATH_MAX];

    place->root = NULL;
    snprintf(path, sizeof path, "%s/%s/%s%s", sysfs, folder, name, link);
    if (!realpath(path, place->path))
        return;
    for (const char *at = place->path; !place->root && (at = strstr(at, "/pci")); at++) {
        size_t digits = strspn(at + 4, "0123456789abcdef");

        if (digits >= 4 && at[4 + digits] == ':')
            place->root = at;
    }
}

static void locate_pci(struct place *place, const char *sysfs, const char *address)
{
    locate(place, sysfs, "bus/pci/devices", address, "");
}

static void locate_nic(struct place *place, const char *sysfs, const char *name)
{
    locate(place, sysfs, "class/infiniband", name, "/device");
}

/* -1 if it is not there, which is also how the kernel says that it knows no NUMA node. */
static long attribute(const struct place *place, const char *name)
{
    char path[PATH_MAX + 32], text[32];

    snprintf(path, sizeof path, "%s/%s", place->path, name);
    return read_text(path, text, sizeof text) ? strtol(text, NULL, 0) : -1;
}

static size_t depth(const char *path)
{
    size_t count = 0;

    for (; *path; path++)
        count += *path == '/';
    return count;
}

static enum pci_distance distance(const struct place *a, const struct place *b)
{
    const char *left = a->root, *right = b->root;
    size_t shared = 0;

    if (!left || !right)
        return PCI_UNKNOWN;
    for (; *left && *right; shared++) {
        size_t size = 1 + strcspn(left + 1, "/");

        if (strncmp(left, right, size) != 0 || (right[size] && right[size] != '/'))
            break;
        left += size;
        right += size;
    }
    if (shared > 1)
        return depth(left) <= SWITCH_DEPTH && depth(right) <= SWITCH_DEPTH ? PCI_ONE_SWITCH
                                                                           : PCI_SWITCHES;
    if (shared == 1)
        return PCI_HOST_BRIDGE;
    return attribute(a, "numa_node") == attribute(b, "numa_node") ? PCI_NUMA_NODE : PCI_SOCKETS;
}

/* Counted in the tree, since a CUDA ordinal depends on which GPUs a process is shown. */
static size_t gpus_before(const char *sysfs, const char *address, const struct place *gpu,
                          const struct ranked_nic *nearest)
{
    long kind = attribute(gpu, "class");
    struct place nic, other;
    size_t count = 0;
    char path[PATH_MAX];

    locate_nic(&nic, sysfs, nearest->name);
    snprintf(path, sizeof path, "%s/bus/pci/devices", sysfs);

    DIR *folder = opendir(path);
    if (!folder)
        return 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strcmp(entry->d_name, address) >= 0)
            continue;
        locate_pci(&other, sysfs, entry->d_name);
        count += other.root && attribute(&other, "class") == kind &&
                 distance(&other, &nic) == nearest->distance;
    }
    closedir(folder);
    return count;
}

/* How many other names at that distance sort before `name`, or with NULL how many there are. */
static size_t names_before(const struct ranked_nic *nics, size_t count, enum pci_distance at,
                           const char *name)
{
    size_t found = 0;

    for (size_t i = 0; i < count; i++) {
        size_t first = 0;

        while (strcmp(nics[first].name, nics[i].name) != 0)
            first++;
        found += first == i && nics[i].distance == at && (!name || strcmp(nics[i].name, name) < 0);
    }
    return found;
}

void topology_rank(const char *sysfs, const char *address, struct ranked_nic *nics, size_t count)
{
    const struct ranked_nic *nearest = nics;
    struct place gpu, nic;

    locate_pci(&gpu, sysfs, address);
    for (size_t i = 0; i < count; i++) {
        locate_nic(&nic, sysfs, nics[i].name);
        nics[i].distance = distance(&gpu, &nic);
        nics[i].cost = 2 * nics[i].distance;
        if (nics[i].distance < nearest->distance)
            nearest = &nics[i];
    }

    /* Farther away the equals may include a management port, so the routes decide there. */
    if (count == 0 || nearest->distance > PCI_SWITCHES)
        return;

    size_t equals = names_before(nics, count, nearest->distance, NULL);
    size_t turn = equals > 1 ? gpus_before(sysfs, address, &gpu, nearest) % equals : 0;
    for (size_t i = 0; i < count; i++)
        nics[i].cost += nics[i].distance == nearest->distance &&
                        names_before(nics, count, nearest->distance, nics[i].name) != turn;
}

const char *topology_distance_text(enum pci_distance distance)
{
    static const char *const texts[] = {
        [PCI_ONE_SWITCH] = "behind the same PCI switch",
        [PCI_SWITCHES] = "a few PCI switches away",
        [PCI_HOST_BRIDGE] = "behind the same host bridge",
        [PCI_NUMA_NODE] = "on the same NUMA node",
        [PCI_SOCKETS] = "on another NUMA node",
        [PCI_UNKNOWN] = "at an unknown distance",
    };

    return texts[distance];
}

/* Each line of `resource` has a BAR's first address, its last, and flags. */
size_t topology_bar1_size(const char *sysfs, const char *gpu)
{
    char path[PATH_MAX], text[256];

    snprintf(path, sizeof path, "%s/bus/pci/devices/%s/resource", sysfs, gpu);

    char *at = read_text(path, text, sizeof text) ? strchr(text, '\n') : NULL;
    if (!at)
        return 0;

    unsigned long long first = strtoull(at, &at, 16), last = strtoull(at, NULL, 16);
    return last > first ? (size_t)(last - first + 1) : 0;
}

bool topology_has_peermem(const char *sysfs)
{
    static const char *const signs[] = {"module/nvidia_peermem/version",
                                        "kernel/mm/memory_peers/nv_mem/version"};
    char path[PATH_MAX];

    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++) {
        snprintf(path, sizeof path, "%s/%s", sysfs, signs[i]);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}
