/*
 * The process's mappings of its peers' GPU memory. Any thread.
 *
 * Lanes hold an import to keep it open between transfers, and each copy or view uses it. It goes
 * when it is neither held nor used. Those by handle are shared among lanes, and found by the handle
 * as well as the buffer id, so that a peer gets at nothing that it could not open anew.
 *
 * A mapping keeps the sender's memory from being freed, and neither end's worker is sure to be
 * progressed. So a hold lasts only until a given time, after which a thread closes the import.
 */
#ifndef CUDA_IPC_IMPORTS_H
#define CUDA_IPC_IMPORTS_H

#include "cuda/driver.h"
#include "cuda/ipc/ipc_access.h"
#include "cuda/ipc/wire.h"

/* An allocation of the sender's, as a ticket describes it. */
struct origin {
    enum way way;
    struct process_id process;
    CUuuid gpu;
    uint64_t buffer_id, base, size;
    uint8_t handle[HANDLE_SIZE];
};

/* Whether they name the same memory in the same way. */
bool origin_equals(const struct origin *a, const struct origin *b);

struct import;

/* Holds one, not yet opened if it is new. NULL when out of memory. */
struct import *import_hold(const struct origin *origin, struct gpu *user);
/* The same for a descriptor, which it takes in any case. */
struct import *import_hold_descriptor(const struct origin *origin, int fd, shunt_time until);
void import_release(struct import *import);

/* Keeps it from expiring before then. */
void import_renew(struct import *import, shunt_time until);
/* One by handle can be opened again even so. */
bool import_has_expired(const struct import *import);
/* How many have expired in this process. */
uint64_t imports_expired(void);

/* A legacy handle is opened once for each GPU, the others once. */
bool import_serves(const struct import *import, const struct gpu *user);
bool import_is_open(const struct import *import, const struct gpu *user);

/*
 * Opens it if need be, read-only unless by a legacy handle, and renews it. The origin's `size`
 * bytes at `*base` are then sure to be mapped. ABORTED if the cause may be that the sender has
 * freed the memory.
 */
shunt_status import_use(struct import *import, struct gpu *user, shunt_time until,
                        CUdeviceptr *base);
void import_unuse(struct import *import);

/* Makes a use a view, which the program's kernels on `viewer` may read until they have finished. */
void import_begin_view(struct import *import, struct gpu *viewer);
void import_end_view(struct import *import);

/*
 * Begins a view that maps VMM memory of this process again, so that it is read-only and outlasts
 * its owner's free. Other memory cannot be: `*import` is then NULL, and the view is `data` itself.
 */
shunt_status import_use_own(const void *data, uint64_t size, struct import **import,
                            const void **view);

#endif
