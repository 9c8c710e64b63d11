/* Which software provider the guest's devices have: Soft-RoCE or soft-iWARP. */
#ifndef TESTS_RDMA_PROVIDER_H
#define TESTS_RDMA_PROVIDER_H

#include <stdlib.h>
#include <string.h>

#include "support/harness.h"

static inline bool is_on_iwarp(void)
{
    const char *provider = getenv("RIG_PROVIDER");

    return provider && strcmp(provider, "siw") == 0;
}

/* Skips the test on soft-iWARP. `reason` says what that lacks. */
static inline void needs_roce(const char *reason)
{
    if (is_on_iwarp())
        test_skip(reason);
}

#endif
