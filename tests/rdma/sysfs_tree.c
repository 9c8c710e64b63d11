#include "rdma/sysfs_tree.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/harness.h"

static void make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        CHECK(mkdir(path, 0755) == 0 || errno == EEXIST);
    }
}

void sysfs_write(const char *root, const char *file, const char *text)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", root, file);
    make_parents(path);

    FILE *stream = fopen(path, "we");
    CHECK(stream != NULL);
    fprintf(stream, "%s\n", text);
    CHECK_EQUAL(fclose(stream), 0);
}

/* Links are relative, as the kernel's are. */
static void add_link(const char *root, const char *folder, const char *name, const char *target)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s/%s", root, folder, name);
    make_parents(path);
    CHECK_EQUAL(symlink(target, path), 0);
}

void sysfs_add_device(const char *root, const char *place, unsigned pci_class, int numa_node)
{
    char file[500], text[500];

    snprintf(file, sizeof file, "devices/%s/class", place);
    snprintf(text, sizeof text, "0x%06x", pci_class);
    sysfs_write(root, file, text);
    snprintf(file, sizeof file, "devices/%s/numa_node", place);
    snprintf(text, sizeof text, "%d", numa_node);
    sysfs_write(root, file, text);
    snprintf(text, sizeof text, "../../../devices/%s", place);
    add_link(root, "bus/pci/devices", strrchr(place, '/') + 1, text);
}

void sysfs_add_nic(const char *root, const char *name, const char *place, int numa_node)
{
    char folder[500], text[600];

    snprintf(folder, sizeof folder, "devices/%s/infiniband/%s", place ? place : "virtual", name);
    snprintf(text, sizeof text, "%s/node_type", folder);
    sysfs_write(root, text, "1: CA");
    snprintf(text, sizeof text, "../../%s", folder);
    add_link(root, "class/infiniband", name, text);
    if (!place)
        return;
    sysfs_add_device(root, place, PCI_CLASS_NIC, numa_node);
    snprintf(text, sizeof text, "../../..%s", strrchr(place, '/'));
    add_link(root, folder, "device", text);
}
