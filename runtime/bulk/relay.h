/* Fills a staging buffer from a value that is being forwarded unread, on whichever worker has that.
 */
#ifndef BULK_RELAY_H
#define BULK_RELAY_H

#include "bulk/depot.h"
#include "codec/detached.h"

struct relay;

/* Runs on the depot's worker, with the last error set on failure. The buffer is then the owner's.
 */
typedef void (*relay_fn)(void *owner, struct block *buffer, shunt_status status);

shunt_status relay_start(struct depot *depot, struct shunt_bulk_state *from, uint64_t position,
                         uint64_t size, relay_fn fn, void *owner, struct relay **relay);

/* Its function will not run. It stays in `list`, or until taken out of that, while its read goes
 * on. */
void relay_abandon(struct relay *relay, struct list *list);

#endif
