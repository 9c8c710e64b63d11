/* What a run in the guests is on: Soft-RoCE, soft-iWARP, or a profile of the verbs shim. */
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

static inline bool is_on_profile(const char *name)
{
    const char *profile = getenv("VERBS_SHIM");

    return profile && strcmp(profile, name) == 0;
}

/* What explains a first lane that rdma_cm makes. On iWARP the listener leaves its port to TCP. */
static inline const char *fastest_wireup(void)
{
    return is_on_iwarp() ? "wireup tcp: connected" : "wireup rdma: connected";
}

/* Skips the test on soft-iWARP. `reason` says what that lacks. */
static inline void needs_roce(const char *reason)
{
    if (is_on_iwarp())
        test_skip(reason);
}

/* For a slow test, which `make test-rdma` skips. Run by hand, it needs RIG_FULL=1. */
static inline void needs_full_run(void)
{
    if (!getenv("RIG_FULL"))
        test_skip("it is slow, and left to `make test-rdma-all`");
}

#endif
