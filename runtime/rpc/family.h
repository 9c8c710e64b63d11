/*
 * Passes a request's cancellation on to the calls made on its behalf. They may be on any workers,
 * and either may end first. Any thread.
 */
#ifndef RPC_FAMILY_H
#define RPC_FAMILY_H

#include <pthread.h>
#include <stdatomic.h>

#include <shunt/status.h>

#include "base/list.h"

/* Zeroed is ready for use. */
struct parent {
    _Atomic shunt_status cancelled;
    atomic_bool has_had_children;
    struct list children;
};

struct child {
    pthread_mutex_t *lock; /* non-NULL once adopted; it outlives the parent */
    struct list link;
    void (*cancel)(struct child *child); /* runs under that lock */
};

/* Cancels the child at once if the parent has been cancelled. */
void family_adopt(struct parent *parent, struct child *child);

/* Does nothing to a child that has no parent. */
void family_leave(struct child *child);

void family_cancel(struct parent *parent, shunt_status why);

/* Lets the children go on without the parent, and zeroes it. */
void family_dissolve(struct parent *parent);

#endif
