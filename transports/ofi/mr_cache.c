#include "ofi/mr_cache.h"

enum {
    CHUNK_SIZE = 64 << 20,
    CHUNKS_MAX = 4096, /* they are searched one by one */
};

static void free_chunk(struct ofi_chunk *chunk)
{
    struct ofi_port *port = chunk->port;

    port->host->alarm_stop(port->host, &chunk->expiry);
    ofi_unregister(&chunk->mr);
    TAILQ_REMOVE(&port->chunks, chunk, link);
    port->chunk_count--;
    free(chunk);
}

/* A peer must not keep memory readable by never releasing its piece. */
static void on_expiry(shunt_alarm *alarm)
{
    ofi_unregister(&container_of(alarm, struct ofi_chunk, expiry)->mr);
}

static void evict_oldest(struct ofi_port *port)
{
    struct ofi_chunk *chunk = TAILQ_LAST(&port->chunks, ofi_chunks);

    while (chunk && chunk->users > 0)
        chunk = TAILQ_PREV(chunk, ofi_chunks, link);
    if (chunk)
        free_chunk(chunk);
}

/* One that cannot be registered is kept too, so that not every piece tries again. */
static struct ofi_chunk *add_chunk(struct ofi_port *port, uint64_t region, const uint8_t *start,
                                   size_t size)
{
    struct ofi_chunk *chunk = malloc(sizeof *chunk);

    if (!chunk) {
        out_of_memory(port->host);
        return NULL;
    }
    if (port->chunk_count >= CHUNKS_MAX)
        evict_oldest(port);
    *chunk = (struct ofi_chunk){
        .port = port, .region = region, .start = start, .size = size, .expiry.ring = on_expiry};
    chunk->mr = ofi_register(port, start, size, FI_REMOTE_READ);
    TAILQ_INSERT_HEAD(&port->chunks, chunk, link);
    port->chunk_count++;
    return chunk;
}

/*
 * By default verbs and cxi cache keys. Such a key stays valid once it is closed, and that of verbs
 * allows writes whatever was asked for. It shows in two registrations that get the same key.
 */
static shunt_status check_keys_are_exact(struct ofi_port *port)
{
    if (port->keys == OFI_KEYS_UNKNOWN) {
        const uint8_t *data = SLIST_FIRST(&port->buffers)->data;
        struct fid_mr *first = ofi_register(port, data, 1, FI_REMOTE_READ);
        struct fid_mr *second = first ? ofi_register(port, data, 1, FI_REMOTE_READ) : NULL;

        if (second)
            port->keys = fi_mr_key(first) == fi_mr_key(second) ? OFI_KEYS_CACHED : OFI_KEYS_EXACT;
        ofi_unregister(&second);
        ofi_unregister(&first);
    }
    if (port->keys == OFI_KEYS_CACHED)
        return port->host->error(SHUNT_UNAVAILABLE,
                                 "the provider caches keys, so one would outlast the region; set "
                                 "FI_MR_CACHE_MAX_COUNT=0, or on cxi FI_CXI_PROV_KEY_CACHE=0");
    return port->keys == OFI_KEYS_EXACT ? SHUNT_OK : SHUNT_UNAVAILABLE;
}

struct ofi_chunk *ofi_chunk_get(struct ofi_port *port, const shunt_allocation *allocation,
                                const uint8_t *data)
{
    const uint8_t *base = allocation->base;
    size_t offset = (size_t)(data - base) / CHUNK_SIZE * CHUNK_SIZE;
    struct ofi_chunk *chunk = TAILQ_FIRST(&port->chunks);

    if (check_keys_are_exact(port) != SHUNT_OK)
        return NULL;
    while (chunk && (chunk->region != allocation->region || chunk->start != base + offset))
        chunk = TAILQ_NEXT(chunk, link);
    if (!chunk && !(chunk = add_chunk(port, allocation->region, base + offset,
                                      min_size(allocation->size - offset, CHUNK_SIZE))))
        return NULL;
    if (!chunk->mr) {
        port->host->error(SHUNT_UNAVAILABLE, "libfabric cannot register it (see ulimit -l)");
        return NULL;
    }
    TAILQ_REMOVE(&port->chunks, chunk, link);
    TAILQ_INSERT_HEAD(&port->chunks, chunk, link);
    chunk->users++;
    return chunk;
}

void ofi_chunk_put(struct ofi_chunk *chunk)
{
    if (--chunk->users == 0 && !chunk->region)
        free_chunk(chunk);
}

/* A read with a void key would break the path under all the lanes between two ports. */
static void forget_chunk(struct ofi_chunk *chunk)
{
    shunt_host *host = chunk->port->host;

    chunk->region = 0;
    if (chunk->users == 0)
        free_chunk(chunk);
    else
        host->alarm_start(host, &chunk->expiry, host->setting_number(host, "SHUNT_KEEPALIVE"));
}

void ofi_mr_cache_forget(struct ofi_port *port, uint64_t region)
{
    for (struct ofi_chunk *chunk = TAILQ_FIRST(&port->chunks), *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        if (region && chunk->region == region)
            forget_chunk(chunk);
    }
}

void ofi_mr_cache_forget_all(struct ofi_port *port)
{
    for (struct ofi_chunk *chunk = TAILQ_FIRST(&port->chunks), *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        if (chunk->region)
            forget_chunk(chunk);
    }
}

void ofi_mr_cache_trim(struct ofi_port *port)
{
    for (struct ofi_chunk *chunk = TAILQ_FIRST(&port->chunks), *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        if (chunk->users == 0 && chunk->mr)
            free_chunk(chunk);
    }
}

void ofi_mr_cache_unregister(struct ofi_port *port)
{
    for (struct ofi_chunk *chunk = TAILQ_FIRST(&port->chunks); chunk;
         chunk = TAILQ_NEXT(chunk, link))
        ofi_unregister(&chunk->mr);
}
