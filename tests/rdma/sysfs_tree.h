/* Builds the parts of a sysfs tree that say where PCI devices are. */
#ifndef TESTS_RDMA_SYSFS_TREE_H
#define TESTS_RDMA_SYSFS_TREE_H

#define PCI_CLASS_GPU 0x030200
#define PCI_CLASS_NIC 0x020700

/* `place` is below devices/, such as "pci0000:00/0000:00:02.0", and ends with the address. */
void sysfs_add_device(const char *root, const char *place, unsigned pci_class, int numa_node);

/* The same for an RDMA device. With no `place` it is a software one, which has no parent. */
void sysfs_add_nic(const char *root, const char *name, const char *place, int numa_node);

/* Makes the folders on the way too. */
void sysfs_write(const char *root, const char *file, const char *text);

#endif
