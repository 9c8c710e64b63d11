/*
 * Grants between two ends in one process. A ticket holds a random key to this table and never an
 * address, so a peer that only claims to be this process can name no memory of it.
 *
 * Such a peer can still hand a ticket back. A copy then brings only what that peer was sent. But a
 * view outlasts its grant, and would show what the memory holds next. So a view is only for a peer
 * that may share memory, or that the kernel shows to be this process.
 */
#ifndef CUDA_IPC_LOCAL_GRANTS_H
#define CUDA_IPC_LOCAL_GRANTS_H

#include "cuda/engine.h"
#include "cuda/ipc/wire.h"

struct local_grant;

/* A forked child has its own. */
const struct process_id *own_process(void);

/* `outer` must last until local_grant_end(). */
shunt_status local_grant_begin(const shunt_bulk_link *link, const shunt_grant *outer,
                               uint8_t key[HANDLE_SIZE], struct local_grant **grant);
/* Returns once no copy reads the span any more. */
void local_grant_end(struct local_grant *grant);

/* Both give ABORTED for a local grant that has ended. A local grant is copied once. */
shunt_status local_grant_copy(const uint8_t key[HANDLE_SIZE], struct engine *engine,
                              struct job *job, struct gpu *gpu, const shunt_span *into);
/* Runs `view` on the local grant's only segment, while it cannot end. */
shunt_status local_grant_view(const shunt_bulk_link *link, const uint8_t key[HANDLE_SIZE],
                              uint64_t size, shunt_status (*view)(const void *data, void *arg),
                              void *arg);

#endif
