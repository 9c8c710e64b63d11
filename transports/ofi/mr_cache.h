/*
 * A port's lasting read keys to the program's regions. Only peers that may share memory get them.
 * A region is registered a chunk at a time, so that no one registration holds the worker up.
 */
#ifndef OFI_MR_CACHE_H
#define OFI_MR_CACHE_H

#include "ofi/port.h"

struct ofi_chunk {
    TAILQ_ENTRY(ofi_chunk) link;
    struct ofi_port *port;
    uint64_t region; /* 0 once forgotten */
    const uint8_t *start;
    size_t size;
    struct fid_mr *mr; /* NULL if it could not be registered */
    unsigned users;
    shunt_alarm expiry;
};

/* The registered chunk that holds `data`, or NULL with the last error. */
struct ofi_chunk *ofi_chunk_get(struct ofi_port *port, const shunt_allocation *allocation,
                                const uint8_t *data);
void ofi_chunk_put(struct ofi_chunk *chunk);

/* Each key ends with its last user, or after SHUNT_KEEPALIVE. */
void ofi_mr_cache_forget(struct ofi_port *port, uint64_t region);
void ofi_mr_cache_forget_all(struct ofi_port *port);

/* Ends the keys that nobody is using. */
void ofi_mr_cache_trim(struct ofi_port *port);
/* Ends every key at once. */
void ofi_mr_cache_unregister(struct ofi_port *port);

#endif
