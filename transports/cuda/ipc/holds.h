/*
 * The peer's allocations that a lane knows of, by their address at the peer, and the imports that
 * it holds for them. Those last while they are used, or while the peer vouches for them.
 */
#ifndef CUDA_IPC_HOLDS_H
#define CUDA_IPC_HOLDS_H

#include "cuda/ipc/imports.h"
#include "cuda/ipc/lane.h"

/* A range of the peer's, mapped here until import_unuse(). */
struct use {
    struct import *import;
    const void *data;
};

void holds_open(struct lane *lane);
void holds_close(struct lane *lane);

/* Takes a NOTE_DESCRIPTOR or a NOTE_EXPORT, and `fd`. */
void holds_on_export(struct lane *lane, const struct export_note *note, int fd);
/* Takes what a ticket says of its one allocation, on behalf of `user`. */
shunt_status holds_admit(struct lane *lane, const struct origin *origin, const struct gpu *user);
void holds_forget(struct lane *lane, struct address_range range);
void holds_renew(struct lane *lane);
/* Drops those whose imports have expired, and tells the peer. */
void holds_drop_expired(struct lane *lane);

/* The allocation that holds all of `range`. ABORTED if this end has dropped it. */
shunt_status holds_find(struct lane *lane, struct address_range range,
                        const struct origin **origin);
/* Maps an address in what holds_find() has just given. */
shunt_status holds_use(struct lane *lane, const struct origin *origin, uint64_t address,
                       struct gpu *user, shunt_time now, struct use *use);

#endif
