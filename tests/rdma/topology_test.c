/* The ranking of NICs by their distance from a GPU, on sysfs trees that the tests build. */
#include "rdma/system/topology.h"

#include <stdio.h>

#include "rdma/sysfs_tree.h"
#include "support/harness.h"

enum {
    COUNT = 8
};

static char gpus[COUNT][16], names[COUNT][16];
static struct ranked_nic nics[COUNT + 2];

static void rank(const char *gpu, size_t count)
{
    topology_rank(test_folder(), gpu, nics, count);
}

static void name_nics(void)
{
    for (unsigned i = 0; i < COUNT; i++) {
        snprintf(names[i], sizeof names[i], "mlx5_%u", i);
        nics[i].name = names[i];
    }
}

/* Hangs GPU `i` and NIC `i` from two downstream ports, on `bus`, of the switch at `upstream`. */
static void add_gpu_and_nic(unsigned i, const char *upstream, unsigned bus, unsigned first_bus)
{
    char place[400];

    snprintf(gpus[i], sizeof gpus[i], "0000:%02x:00.0", first_bus & 0xff);
    snprintf(place, sizeof place, "%s/0000:%02x:%02x.0/%s", upstream, bus, 2 * i, gpus[i]);
    sysfs_add_device(test_folder(), place, PCI_CLASS_GPU, (int)i / 4);
    snprintf(place, sizeof place, "%s/0000:%02x:%02x.0/0000:%02x:00.0", upstream, bus, 2 * i + 1,
             first_bus + 1);
    sysfs_add_nic(test_folder(), names[i], place, (int)i / 4);
}

/* Two sockets have two host bridges each. Under each is a switch, for two GPUs and two NICs. */
static void build_two_sockets(bool has_inner_switches)
{
    name_nics();
    for (unsigned i = 0; i < COUNT; i++) {
        unsigned root = 0x10 + 0x30 * (i / 2), inner = root + 3 + 4 * (i % 2);
        char outer[100], place[200];

        snprintf(outer, sizeof outer, "pci0000:%02x/0000:%02x:01.0/0000:%02x:00.0", root, root,
                 root + 1);
        snprintf(place, sizeof place, "%s/0000:%02x:%02x.0/0000:%02x:00.0", outer, root + 2, i,
                 inner);
        add_gpu_and_nic(i, has_inner_switches ? place : outer,
                        has_inner_switches ? inner + 1 : root + 2, inner + 2);
    }
}

static void check_own_nic_first(enum pci_distance of_neighbour)
{
    for (size_t gpu = 0; gpu < COUNT; gpu++) {
        rank(gpus[gpu], COUNT);
        for (size_t nic = 0; nic < COUNT; nic++)
            CHECK_EQUAL(nics[nic].distance, nic == gpu           ? PCI_ONE_SWITCH
                                            : nic / 2 == gpu / 2 ? of_neighbour
                                            : nic / 4 == gpu / 4 ? PCI_NUMA_NODE
                                                                 : PCI_SOCKETS);
        CHECK(nics[gpu].cost < nics[gpu ^ 1].cost);
        CHECK(nics[gpu ^ 1].cost < nics[gpu ^ 2].cost);
        CHECK_EQUAL(nics[gpu ^ 2].cost, nics[gpu ^ 3].cost);
        CHECK(nics[gpu ^ 3].cost < nics[gpu ^ 4].cost);
    }
}

static void each_of_eight_gpus_on_two_sockets_is_nearest_to_its_own_nic(void)
{
    build_two_sockets(true);
    check_own_nic_first(PCI_SWITCHES);
}

static void gpus_that_share_a_switch_with_two_nics_take_one_each(void)
{
    build_two_sockets(false);
    check_own_nic_first(PCI_ONE_SWITCH);

    nics[COUNT].name = names[0]; /* as for a second address */
    for (size_t gpu = 0; gpu < 2; gpu++) {
        rank(gpus[gpu], COUNT + 1);
        CHECK_EQUAL(nics[COUNT].cost, nics[0].cost);
        CHECK(nics[gpu].cost < nics[gpu ^ 1].cost);
    }
}

static void a_nic_on_another_root_port_is_behind_the_host_bridge(void)
{
    build_two_sockets(true);
    sysfs_add_nic(test_folder(), "onboard", "pci0000:10/0000:10:02.0/0000:20:00.0", 0);
    nics[COUNT].name = "onboard";
    rank(gpus[0], COUNT + 1);
    CHECK_EQUAL(nics[COUNT].distance, PCI_HOST_BRIDGE);
    CHECK(nics[1].cost < nics[COUNT].cost && nics[COUNT].cost < nics[2].cost);
}

/* One kind of hypervisor puts everything on one bus, and another gives each device a domain. */
static void check_flat(bool has_domains, enum pci_distance expected)
{
    char place[100];

    name_nics();
    for (unsigned i = 0; i < 2 * COUNT; i++) {
        if (has_domains)
            snprintf(place, sizeof place, "LNXSYSTM:00/VMBUS:01/%u/pci%04x:00/%04x:00:00.0", i,
                     i + 1, i + 1);
        else
            snprintf(place, sizeof place, "pci0000:00/0000:00:%02x.0", i + 4);
        if (i < COUNT) {
            snprintf(gpus[i], sizeof gpus[i], "%s", strrchr(place, '/') + 1);
            sysfs_add_device(test_folder(), place, PCI_CLASS_GPU, -1);
        } else {
            sysfs_add_nic(test_folder(), names[i - COUNT], place, -1);
        }
    }
    for (size_t gpu = 0; gpu < COUNT; gpu++) {
        rank(gpus[gpu], COUNT);
        for (size_t nic = 0; nic < COUNT; nic++) {
            CHECK_EQUAL(nics[nic].distance, expected);
            CHECK_EQUAL(nics[nic].cost, nics[0].cost);
        }
    }
}

static void in_a_flat_vm_all_nics_tie(void)
{
    check_flat(false, PCI_HOST_BRIDGE);
}

static void in_a_vm_with_a_domain_for_each_device_all_nics_tie(void)
{
    check_flat(true, PCI_NUMA_NODE);
}

static void what_has_no_place_comes_last(void)
{
    build_two_sockets(true);
    sysfs_add_nic(test_folder(), "rxe0", NULL, -1);
    nics[COUNT].name = "rxe0";
    nics[COUNT + 1].name = "absent";
    rank(gpus[0], COUNT + 2);
    CHECK_EQUAL(nics[COUNT].distance, PCI_UNKNOWN);
    CHECK_EQUAL(nics[COUNT + 1].distance, PCI_UNKNOWN);
    CHECK(nics[COUNT - 1].cost < nics[COUNT].cost);

    rank("0000:ff:00.0", COUNT);
    for (size_t nic = 0; nic < COUNT; nic++)
        CHECK_EQUAL(nics[nic].distance, PCI_UNKNOWN);
}

static void either_peermem_module_is_seen(void)
{
    static const char *const signs[] = {"module/nvidia_peermem/version",
                                        "kernel/mm/memory_peers/nv_mem/version"};
    char root[300];

    for (size_t i = 0; i < 2; i++) {
        snprintf(root, sizeof root, "%s/%zu", test_folder(), i);
        sysfs_write(root, "module/nvidia/version", "1");
        CHECK(!topology_has_peermem(root));
        sysfs_write(root, signs[i], "1");
        CHECK(topology_has_peermem(root));
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(each_of_eight_gpus_on_two_sockets_is_nearest_to_its_own_nic),
        TEST(gpus_that_share_a_switch_with_two_nics_take_one_each),
        TEST(a_nic_on_another_root_port_is_behind_the_host_bridge),
        TEST(in_a_flat_vm_all_nics_tie),
        TEST(in_a_vm_with_a_domain_for_each_device_all_nics_tie),
        TEST(what_has_no_place_comes_last),
        TEST(either_peermem_module_is_seen),
    };

    return RUN_TESTS(argc, argv, tests, NULL);
}
