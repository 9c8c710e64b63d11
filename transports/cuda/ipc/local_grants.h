/*
 * Grants between two ends in one process. A ticket holds a random key to this table and never an
 * address, so a peer that only claims to be this process can name no memory of it.
 */
#ifndef CUDA_IPC_LOCAL_GRANTS_H
#define CUDA_IPC_LOCAL_GRANTS_H

#include "cuda/engine.h"
#include "cuda/ipc/wire.h"

struct local_grant;

/* A forked child has its own. */
const struct process_id *own_process(void);

/* `span` must last until local_grant_end(). */
shunt_status local_grant_begin(const shunt_span *span, uint8_t key[HANDLE_SIZE],
                               struct local_grant **grant);
/* Returns once no copy reads the span any more. */
void local_grant_end(struct local_grant *grant);

/* Both give ABORTED for a local grant that has ended. A local grant is copied once. */
shunt_status local_grant_copy(const uint8_t key[HANDLE_SIZE], struct engine *engine,
                              struct job *job, struct gpu *gpu, const shunt_span *into);
/* Runs `view` on the local grant's only segment, while it cannot end. */
shunt_status local_grant_view(const uint8_t key[HANDLE_SIZE], uint64_t size,
                              shunt_status (*view)(const void *data, void *arg), void *arg);

#endif
