/*
 * The process's mappings of its peers' GPU memory. Any thread.
 *
 * Lanes hold an import to keep it open between transfers, and each copy or view uses it. It goes
 * when it is neither held nor used. Those by handle are shared among lanes, and found by the handle
 * as well as the buffer id, so that a peer gets at nothing that it could not open anew.
 */
#ifndef CUDA_IMPORTS_H
#define CUDA_IMPORTS_H

#include "cuda/driver.h"
#include "cuda/ipc_access.h"
#include "cuda/wire.h"

/* An allocation of the sender's, as a ticket describes it. */
struct origin {
    enum way way;
    struct process_id process;
    CUuuid gpu;
    uint64_t buffer_id, base, size;
    uint8_t handle[HANDLE_SIZE];
};

struct import;

/* Holds one, not yet opened if it is new. NULL when out of memory. */
struct import *import_hold(const struct origin *origin, struct gpu *user);
/* The same for a descriptor, which it takes in any case. */
struct import *import_hold_descriptor(const struct origin *origin, int fd);
void import_release(struct import *import);

/* Whether `user` may use it for what this ticket names. */
bool import_serves(const struct import *import, const struct origin *origin,
                   const struct gpu *user);

bool import_is_open(const struct import *import, const struct gpu *user);

/*
 * Opens it if need be. The first `origin->size` bytes at `*base` are then sure to be mapped.
 * ABORTED if the cause may be that the sender has freed the memory.
 */
shunt_status import_use(struct import *import, const struct origin *origin, struct gpu *user,
                        CUdeviceptr *base);
void import_unuse(struct import *import);

/*
 * Maps VMM memory of this process again, so that the view outlasts its owner's free. Other memory
 * cannot be: `*import` is then NULL, and the view is `data` itself.
 */
shunt_status import_use_own(const void *data, struct import **import, const void **view);

#endif
