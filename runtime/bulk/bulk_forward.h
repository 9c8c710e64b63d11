/*
 * Fills a staging buffer from a value that is being forwarded unread, on whichever worker has that.
 */
#ifndef BULK_BULK_FORWARD_H
#define BULK_BULK_FORWARD_H

#include "bulk/bulk_worker.h"
#include "codec/detached.h"

struct bulk_forward;

/*
 * Runs on the bulk_worker's worker, with the last error set on failure. The buffer is then the
 * owner's.
 */
typedef void (*bulk_forward_fn)(void *owner, struct block *buffer, shunt_status status);

shunt_status bulk_forward_start(struct bulk_worker *bulk_worker, struct shunt_bulk_state *from,
                                uint64_t position, uint64_t size, bulk_forward_fn fn, void *owner,
                                struct bulk_forward **forward);

/*
 * Its function will not run. It stays in `list`, or until taken out of that, while its read goes
 * on.
 */
void bulk_forward_abandon(struct bulk_forward *forward, struct list *list);

#endif
