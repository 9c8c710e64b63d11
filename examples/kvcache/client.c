/*
 * Computes a prompt's keys and values, and sends each layer while the next ones are being computed:
 * client [ADDRESS [BLOCKS]]
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "cache.h"
#include "common/common.h"
#include "device.h"
#include "kvcache.shunt.h"

/* Shunt copies the list, but borrows the pages: they must not change until the call has ended. */
static shunt_status send_layer(shunt_call *call, uint32_t prompt, size_t layer, shunt_bulk pages)
{
    kvcache_Layer message = {.prompt = prompt, .pages = pages};

    message.pages.ready = device_compute(prompt, layer, pages); /* Shunt waits for it */

    shunt_status status = kvcache_Decoder_Put_send(call, &message);
    if (status == SHUNT_WOULD_BLOCK) /* the server is far behind */
        status = kvcache_Decoder_Put_send_wait(call, &message);
    return status;
}

static shunt_status put(shunt_call *call, const struct cache *cache,
                        const struct block_table *table)
{
    uint32_t prompt = (uint32_t)getpid();
    shunt_status status = kvcache_Decoder_Put_open(call);
    shunt_segment list[2 * BLOCKS];
    const kvcache_Receipt *receipt;

    for (size_t layer = 0; layer < LAYERS && status == SHUNT_OK; layer++)
        status = send_layer(call, prompt, layer, cache_layer(cache, table, layer, list));
    if (status == SHUNT_OK)
        status = kvcache_Decoder_Put_finish(call, &receipt);
    if (status == SHUNT_OK)
        printf("%" PRIu64 " pages of %d layers arrived intact\n", receipt->pages, LAYERS);
    return status;
}

int main(int argc, char **argv)
{
    size_t blocks = argc > 2 ? parse_number(argv[2], 1, BLOCKS) : 16;
    struct block_table table = {0};
    shunt_channel *channel;
    struct cache cache;

    cache_init(&cache, device_open());
    cache_take(&cache, blocks, &table);
    /* A background channel's thread moves the earlier layers while this thread is busy. */
    check(shunt_connect(argc > 1 ? argv[1] : DEFAULT_ADDRESS,
                        SHUNT_CHANNEL_OPTIONS(.background = true), &channel));

    shunt_call *call = shunt_call_new(channel);
    if (!call)
        errx(1, "out of memory");
    shunt_call_set_timeout(call, 60 * SHUNT_SECOND);

    shunt_status status = put(call, &cache, &table);
    if (status != SHUNT_OK)
        warnx("%s: %s", shunt_status_name(status), shunt_call_error(call));

    shunt_call_free(call);
    shunt_channel_close(channel);
    device_close(); /* first, since after a failure it may still be filling pages */
    cache_release(&cache);
    return status != SHUNT_OK;
}
