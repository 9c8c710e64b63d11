/*
 * Passes a request's cancellation on to the calls made on its behalf. They may be on any workers,
 * and either may end first. Any thread.
 */
#ifndef RPC_CANCEL_SCOPE_H
#define RPC_CANCEL_SCOPE_H

#include <pthread.h>
#include <stdatomic.h>

#include <shunt/status.h>

#include "base/list.h"

/* Zeroed is ready for use. */
struct cancel_scope {
    _Atomic shunt_status cancelled;
    atomic_bool has_had_members;
    struct list members;
};

struct cancel_member {
    pthread_mutex_t *lock; /* non-NULL once it has joined; it outlives the scope */
    struct list link;
    void (*cancel)(struct cancel_member *member); /* runs under that lock */
};

/* Cancels the member at once if the scope has been cancelled. */
void cancel_scope_join(struct cancel_scope *scope, struct cancel_member *member);

/* Does nothing to a member that is in no scope. */
void cancel_scope_leave(struct cancel_member *member);

void cancel_scope_cancel(struct cancel_scope *scope, shunt_status why);

bool cancel_scope_has_members(struct cancel_scope *scope);

/* Lets the members go on without the scope, and zeroes it. */
void cancel_scope_reset(struct cancel_scope *scope);

#endif
