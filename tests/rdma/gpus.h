/* The CUDA stand-in, with a topology in which GPU 0 is beside rxe1 and GPU 1 beside rxe0. */
#ifndef TESTS_RDMA_GPUS_H
#define TESTS_RDMA_GPUS_H

#include <dlfcn.h>
#include <stdio.h>

#include "rdma/sysfs_tree.h"
#include "support/services/bulk_service.h"

#define STANDIN BUILD_FOLDER "/tests/gpu/standin/libcuda.so.1"

/*
 * With `has_peermem` the stand-in's memory is pages that ibv_reg_mr() takes, and the tree shows the
 * module. Else it faults when touched. Returns the stand-in, or NULL if it was not built.
 */
static inline void *gpus_open(const char *sysfs, bool has_peermem)
{
    static const char *const switches[] = {"pci0000:30/0000:30:01.0/0000:31:00.0/0000:32",
                                           "pci0000:80/0000:80:01.0/0000:81:00.0/0000:82"};
    char place[200];

    for (int i = 0; i < 2; i++) {
        snprintf(place, sizeof place, "%s:00.0/0000:%d3:00.0", switches[i], i ? 8 : 3);
        sysfs_add_device(sysfs, place, PCI_CLASS_GPU, i);
        snprintf(place, sizeof place, "%s:01.0/0000:%d4:00.0", switches[i], i ? 8 : 3);
        sysfs_add_nic(sysfs, i ? "rxe0" : "rxe1", place, i);
    }
    if (has_peermem) {
        sysfs_write(sysfs, "module/nvidia_peermem/version", "1");
        setenv("STANDIN_CUDA_ACCESSIBLE", "1", 1);
    }
    setenv("STANDIN_CUDA_GPUS", "0000:33:00.0,0000:83:00.0", 1);
    setenv("SHUNT_SYSFS", sysfs, 1);
    return dlopen(STANDIN, RTLD_NOW);
}

static inline void *gpus_open_or_skip(bool has_peermem)
{
    void *standin = gpus_open(test_folder(), has_peermem);

    if (!standin)
        test_skip("the CUDA stand-in was not built, for lack of cuda.h");
    return standin;
}

/* Memory that holds the pattern with this seed. Free it with shunt_mem_free(). */
static inline uint8_t *woven_on(shunt_device device, size_t size, uint64_t seed)
{
    uint8_t *host = malloc(size);
    void *data;

    CHECK(host);
    fill_pattern(host, size, seed);
    CHECK_OK(shunt_mem_alloc(device, size, &data));
    CHECK_OK(shunt_mem_copy(data, host, size));
    free(host);
    return data;
}

static inline bool is_woven_anywhere(const void *data, size_t size, uint64_t seed)
{
    uint8_t *host = malloc(size);

    CHECK(host);
    CHECK_OK(shunt_mem_copy(host, data, size));

    bool holds = has_pattern(host, size, seed);
    free(host);
    return holds;
}

#endif
