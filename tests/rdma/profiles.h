/* Running a program's tests under each profile of the verbs shim. */
#ifndef TESTS_RDMA_PROFILES_H
#define TESTS_RDMA_PROFILES_H

#include <string.h>

#include "rdma/provider.h"
#include "rdma/shim/shim.h"

/* Variants for RUN_TESTS(). */
#define PROFILES ((const char *const[]){"rdma/mlx5", "rdma/irdma", "rdma/bnxt_re", NULL})

static inline const char *test_profile(void)
{
    return strchr(test_variant(), '/') + 1;
}

static inline bool is_profile(const char *name)
{
    return strcmp(test_profile(), name) == 0;
}

static inline void use_test_profile(void)
{
    needs_roce("the shim lies over Soft-RoCE");
    shim_use(test_profile());
}

#endif
