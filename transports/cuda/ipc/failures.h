/* What a receiver has failed to open, and when it gives up on a way. */
#ifndef CUDA_IPC_FAILURES_H
#define CUDA_IPC_FAILURES_H

#include "cuda/ipc/imports.h"
#include "cuda/ipc/lane.h"

/* The ways that `user` has given up on for now, and their number. */
size_t failures_list(const struct failures *failures, const struct gpu *user,
                     struct refusal refusals[REFUSALS_MAX]);
bool failures_rule_out(const struct failures *failures, const struct origin *origin,
                       const struct gpu *user);

/* Takes the last error as the cause, tells the sender, and gives what to fail the fetch with. */
shunt_status failures_add(struct lane *lane, const struct origin *origin, const struct gpu *user,
                          shunt_status status);
void failures_on_withdrawn(struct failures *failures, struct address_range range);
void failures_on_opened(struct failures *failures, const struct origin *origin);

#endif
