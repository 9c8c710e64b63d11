/*
 * A cache of attention keys and values: server [ADDRESS]. Entries go straight from the client's
 * pages into its own, which have another size. It has one worker, so the handlers need no lock.
 */
#include <stdlib.h>
#include <sys/queue.h>

#include "common/common.h"
#include "kvcache.shunt.h"
#include "pool.h"

enum {
    PAGE_SIZE = 48 << 10,
    PAGE_COUNT = 1024
};

/* Not in the list while Shunt reads or writes its pages, so that nothing can evict it then. */
struct entry {
    TAILQ_ENTRY(entry) link;
    struct cache *cache;
    shunt_request *put; /* while it is being filled */
    shunt_bulk pages;
    uint64_t ticket;
};

struct cache {
    struct pool pool;
    TAILQ_HEAD(, entry) entries; /* oldest first */
    uint64_t last_ticket;
};

static void entry_free(struct entry *entry)
{
    pool_give_back(&entry->cache->pool, entry->pages);
    free(entry);
}

static bool evict_oldest(struct cache *cache)
{
    struct entry *oldest = TAILQ_FIRST(&cache->entries);

    if (!oldest)
        return false;
    TAILQ_REMOVE(&cache->entries, oldest, link);
    entry_free(oldest);
    return true;
}

static struct entry *entry_new(struct cache *cache, uint64_t size)
{
    struct entry *entry = calloc(1, sizeof *entry);

    while (entry && !pool_take(&cache->pool, size, &entry->pages)) {
        if (!evict_oldest(cache)) {
            free(entry);
            return NULL;
        }
    }
    if (entry)
        entry->cache = cache;
    return entry;
}

/* After a cancel too, this is when nothing writes to the pages any more. */
static void on_filled(shunt_status status, void *arg)
{
    struct entry *entry = arg;

    if (status != SHUNT_OK) {
        shunt_request_fail(entry->put, status, "%s", shunt_last_error());
        entry_free(entry);
        return;
    }
    entry->ticket = ++entry->cache->last_ticket;
    TAILQ_INSERT_TAIL(&entry->cache->entries, entry, link);
    kvcache_Cache_Put_reply(entry->put, &(kvcache_Ticket){.number = entry->ticket});
}

static void put(shunt_request *rq, const kvcache_Entry *request, void *cache)
{
    if (request->data.size == 0 || request->data.size > PAGE_SIZE * PAGE_COUNT) {
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT, "an entry has 1 to %d bytes",
                           PAGE_SIZE * PAGE_COUNT);
        return;
    }

    struct entry *entry = entry_new(cache, request->data.size);
    if (!entry) {
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "other transfers are using the pages");
        return;
    }
    entry->put = rq;

    shunt_status status = shunt_bulk_read_start(&request->data, 0, entry->pages, on_filled, entry);
    if (status != SHUNT_OK)
        on_filled(status, entry);
}

static void on_taken(shunt_request *rq, void *entry)
{
    (void)rq;
    entry_free(entry);
}

static void take(shunt_request *rq, const kvcache_Ticket *ticket, void *state)
{
    struct cache *cache = state;
    struct entry *entry = TAILQ_FIRST(&cache->entries);

    while (entry && entry->ticket != ticket->number)
        entry = TAILQ_NEXT(entry, link);
    if (!entry) {
        shunt_request_fail(rq, SHUNT_NOT_FOUND, "that entry has been taken, or has made room");
        return;
    }
    TAILQ_REMOVE(&cache->entries, entry, link);
    shunt_request_on_done(rq, on_taken, entry); /* the reply borrows the pages until then */
    kvcache_Cache_Take_reply(rq, &(kvcache_Entry){.data = entry->pages});
}

int main(int argc, char **argv)
{
    kvcache_Cache_handlers handlers = {.Put = put, .Take = take};
    struct cache cache = {.entries = TAILQ_HEAD_INITIALIZER(cache.entries)};
    shunt_server *server;

    pool_init(&cache.pool, PAGE_SIZE, PAGE_COUNT);
    check(shunt_server_new(NULL, &server));
    check(kvcache_Cache_register(server, &handlers, &cache));
    check(shunt_server_set_delivery(server, "kvcache.Cache/Put", SHUNT_DELIVER_SIZES));
    serve(server, argc > 1 ? argv[1] : DEFAULT_ADDRESS);
    shunt_server_free(server);
    while (evict_oldest(&cache))
        continue;
    pool_release(&cache.pool);
    return 0;
}
