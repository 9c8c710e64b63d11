/*
 * The two halves of serving a prompt: `put` computes its keys and values and hands them to the
 * cache, and `take` fetches them into other pages. Each is one call, and no byte visits the host
 * unless the lane needs it to.
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/common.h"
#include "kvcache.shunt.h"
#include "pool.h"

enum {
    PAGE_SIZE = 32 << 10,
    PAGE_COUNT = 2048
};

static const char usage[] = "usage: client ADDRESS put PAGES\n"
                            "       client ADDRESS take TICKET\n";

/* Stands in for a model: each word of an entry holds its own place. */
static void compute_page(uint32_t *words, size_t page)
{
    for (size_t i = 0; i < PAGE_SIZE / sizeof *words; i++)
        words[i] = (uint32_t)(page * PAGE_SIZE + i * sizeof *words);
}

static void check_call(shunt_call *call, shunt_status status)
{
    if (status != SHUNT_OK)
        errx(1, "%s: %s", shunt_status_name(status), shunt_call_error(call));
}

static shunt_bulk take_pages(struct pool *pool, uint64_t size)
{
    shunt_bulk pages;

    if (!pool_take(pool, size, &pages))
        errx(1, "there are no pages for %" PRIu64 " bytes", size);
    return pages;
}

static void put(shunt_call *call, struct pool *pool, uint64_t count)
{
    shunt_bulk pages = take_pages(pool, count * PAGE_SIZE);
    uint32_t words[PAGE_SIZE / sizeof(uint32_t)];
    const kvcache_Ticket *ticket;

    /* These copies have landed when they return. After a kernel, set `pages.ready` to its event. */
    for (size_t i = 0; i < pages.segment_count; i++) {
        compute_page(words, i);
        check(shunt_mem_copy((void *)pages.segments[i].data, words, PAGE_SIZE));
    }
    check_call(call, kvcache_Cache_Put(call, &(kvcache_Entry){.data = pages}, &ticket));
    printf("put %zu pages as ticket %" PRIu64 "\n", pages.segment_count, ticket->number);
    pool_give_back(pool, pages);
}

static void verify(shunt_bulk pages)
{
    uint32_t words[PAGE_SIZE / sizeof(uint32_t)], found[PAGE_SIZE / sizeof(uint32_t)];

    for (size_t i = 0; i < pages.segment_count; i++) {
        compute_page(words, i);
        check(shunt_mem_copy(found, pages.segments[i].data, pages.segments[i].size));
        if (memcmp(found, words, pages.segments[i].size) != 0)
            errx(1, "page %zu is not what was put", i);
    }
}

static void take(shunt_call *call, struct pool *pool, uint64_t ticket)
{
    const kvcache_Entry *entry;

    /*
     * The reply brings only the size. The bytes stay at the server until there are pages for them.
     */
    shunt_call_set_delivery(call, SHUNT_DELIVER_SIZES);
    check_call(call, kvcache_Cache_Take(call, &(kvcache_Ticket){.number = ticket}, &entry));

    shunt_bulk pages = take_pages(pool, entry->data.size);
    check(shunt_bulk_read(&entry->data, 0, pages));

    shunt_bulk_path path = shunt_bulk_get_path(&entry->data);
    shunt_bulk_release(&entry->data); /* the server may use its pages again */
    verify(pages);
    printf("took %zu pages intact, by %s%s\n", pages.segment_count, path.way,
           path.staged_by_sender || path.staged_by_receiver ? ", staged in host memory" : "");
    pool_give_back(pool, pages);
}

int main(int argc, char **argv)
{
    bool is_put = argc == 4 && strcmp(argv[2], "put") == 0;
    shunt_channel *channel;
    struct pool pool;

    if (!is_put && !(argc == 4 && strcmp(argv[2], "take") == 0)) {
        fputs(usage, stderr);
        return 2;
    }

    uint64_t number = parse_number(argv[3], 1, is_put ? PAGE_COUNT : UINT64_MAX);
    pool_init(&pool, PAGE_SIZE, PAGE_COUNT);
    check(shunt_connect(argv[1], NULL, &channel));

    shunt_call *call = shunt_call_new(channel);
    if (!call)
        errx(1, "out of memory");
    shunt_call_set_timeout(call, 30 * SHUNT_SECOND);
    (is_put ? put : take)(call, &pool, number);

    shunt_call_free(call);
    shunt_channel_close(channel);
    pool_release(&pool);
    return 0;
}
