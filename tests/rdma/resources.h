/* What the guest's kernel says of its RDMA devices. */
#ifndef TESTS_RDMA_RESOURCES_H
#define TESTS_RDMA_RESOURCES_H

#include <stdio.h>
#include <stdlib.h>

#include "support/harness.h"
#include "support/namespaces.h"

/* How many of a `kind`, such as "mr" or "qp", all processes have on rxe0. */
static inline long resource_count(const char *kind)
{
    char output[300], label[20];

    CHECK_EQUAL(shell_output(output, sizeof output, "rdma resource show rxe0"), 0);
    snprintf(label, sizeof label, " %s ", kind);
    CHECK_CONTAINS(output, label);
    return strtol(strstr(output, label) + strlen(label), NULL, 10);
}

static inline long device_counter(const char *device, const char *name)
{
    char output[100];

    CHECK_EQUAL(shell_output(output, sizeof output,
                             "cat /sys/class/infiniband/%s/ports/1/hw_counters/%s", device, name),
                0);
    return strtol(output, NULL, 10);
}

/* For main(). `rig` is "one" or "two". It also allows for how slow an emulated machine can be. */
static inline bool is_in_rig(const char *rig)
{
    const char *actual = getenv("RDMA_RIG");

    setenv("SHUNT_WIREUP_DELAY", "10s", 1);
    setenv("SHUNT_RDMA_TIMEOUT", "5s", 1);
    setenv("SHUNT_CONNECT_TIMEOUT", "40s", 1);
    if (actual && strcmp(actual, rig) == 0)
        return true;
    fputs("This runs only in the guests of `make test-rdma`.\n", stderr);
    return false;
}

#endif
