/*
 * Grants between two ends in one process. A ticket holds a random key to this table and never an
 * address, so a peer that only claims to be this process can name no memory of it.
 */
#ifndef CUDA_LOANS_H
#define CUDA_LOANS_H

#include "cuda/engine.h"
#include "cuda/wire.h"

struct loan;

/* A forked child has its own. */
const struct process_id *own_process(void);

/* `span` must last until loan_end(). */
shunt_status loan_begin(const shunt_span *span, uint8_t key[HANDLE_SIZE], struct loan **loan);
/* Returns once no copy reads the span any more. */
void loan_end(struct loan *loan);

/* Both give ABORTED for a loan that has ended. A loan is copied once. */
shunt_status loan_copy(const uint8_t key[HANDLE_SIZE], struct engine *engine, struct job *job,
                       struct gpu *gpu, const shunt_span *into);
/* Runs `view` on the loan's only segment, while it cannot end. */
shunt_status loan_view(const uint8_t key[HANDLE_SIZE], uint64_t size,
                       shunt_status (*view)(const void *data, void *arg), void *arg);

#endif
