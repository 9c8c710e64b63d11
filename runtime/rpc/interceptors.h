/* A channel's or a server's interceptors. Each side casts the functions back to its own types. */
#ifndef RPC_INTERCEPTORS_H
#define RPC_INTERCEPTORS_H

#include <shunt/stub.h>

enum {
    INTERCEPTORS_MAX = 8
};

struct interceptor {
    shunt_fn before, after;
    void *arg;
};

struct interceptors {
    unsigned count;
    bool has_after;
    struct interceptor of[INTERCEPTORS_MAX];
};

static inline shunt_status interceptors_add(struct interceptors *interceptors,
                                            struct interceptor interceptor)
{
    if (interceptors->count == INTERCEPTORS_MAX)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "there can be at most %d interceptors",
                           INTERCEPTORS_MAX);
    interceptors->of[interceptors->count++] = interceptor;
    interceptors->has_after |= interceptor.after != NULL;
    return SHUNT_OK;
}

#endif
