/*
 * Reads each layer of a prompt straight into its own pages: server [ADDRESS]. It has one worker, so
 * the callbacks need no lock.
 */
#include <stdlib.h>

#include "cache.h"
#include "common/common.h"
#include "device.h"
#include "kvcache.shunt.h"
#include "model.h"

static struct cache cache;

/* It lasts until its stream and all its reads have ended. Only then is nothing writing to its
 * blocks. */
struct prompt {
    shunt_request *rq; /* NULL once it has been answered */
    uint32_t number;
    struct block_table table;
    size_t layers, reading;
    bool has_all_messages;
};

static void fail(struct prompt *prompt, shunt_status status)
{
    if (prompt->rq)
        shunt_request_fail(prompt->rq, status, "%s", shunt_last_error()); /* it stops the reads */
    prompt->rq = NULL;
}

/* A real server would start to generate tokens here. This one checks what came. */
static void decode(struct prompt *prompt)
{
    shunt_segment list[2 * BLOCKS];

    for (size_t layer = 0; layer < LAYERS; layer++) {
        shunt_status status =
            model_check(prompt->number, layer, cache_layer(&cache, &prompt->table, layer, list));

        if (status != SHUNT_OK) {
            fail(prompt, status);
            return;
        }
    }
    kvcache_Decoder_Put_reply(prompt->rq,
                              &(kvcache_Receipt){.pages = 2 * prompt->table.count * LAYERS});
    prompt->rq = NULL;
}

static void finish_if_idle(struct prompt *prompt)
{
    if (prompt->reading > 0)
        return;
    if (prompt->rq && prompt->has_all_messages)
        decode(prompt);
    if (!prompt->rq) {
        cache_give_back(&cache, &prompt->table);
        free(prompt);
    }
}

/* Kernels that are launched from here on see the layer. */
static void on_read(shunt_status status, void *arg)
{
    struct prompt *prompt = arg;

    if (status != SHUNT_OK)
        fail(prompt, status);
    prompt->reading--;
    finish_if_idle(prompt);
}

static shunt_status take_blocks(struct prompt *prompt, const kvcache_Layer *first)
{
    uint64_t count = first->pages.size / PAGE_BYTES / 2;

    if (count == 0 || count > BLOCKS)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "a prompt has 1 to %d blocks", BLOCKS);
    if (!cache_take(&cache, count, &prompt->table))
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "other prompts are using the blocks");
    prompt->number = first->prompt;
    return SHUNT_OK;
}

/* The read goes on after the message has gone, so those of several layers overlap. */
static shunt_status read_layer(struct prompt *prompt, const kvcache_Layer *layer)
{
    shunt_status status = prompt->layers == 0 ? take_blocks(prompt, layer) : SHUNT_OK;
    shunt_segment list[2 * BLOCKS];

    if (status != SHUNT_OK)
        return status;
    if (prompt->layers == LAYERS || layer->pages.size != 2 * prompt->table.count * PAGE_BYTES)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "a prompt has %d layers of equally many blocks",
                           LAYERS);

    shunt_bulk into = cache_layer(&cache, &prompt->table, prompt->layers++, list);
    status = shunt_bulk_read_start(&layer->pages, 0, into, on_read, prompt);
    prompt->reading += status == SHUNT_OK;
    return status;
}

static shunt_status end_layers(struct prompt *prompt)
{
    shunt_status status = shunt_request_cancelled(prompt->rq);

    if (status != SHUNT_OK)
        return shunt_error(status, "the call ended before its last layer");
    if (prompt->layers < LAYERS)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "only %zu of %d layers came", prompt->layers,
                           LAYERS);
    prompt->has_all_messages = true;
    return SHUNT_OK;
}

/* NULL follows the last layer, or a cancel. Nothing follows an answer. */
static void on_layer(shunt_request *rq, const kvcache_Layer *layer, void *prompt)
{
    shunt_status status = layer ? read_layer(prompt, layer) : end_layers(prompt);

    (void)rq;
    if (status != SHUNT_OK)
        fail(prompt, status);
    finish_if_idle(prompt);
}

static void put(shunt_request *rq, void *state)
{
    struct prompt *prompt = calloc(1, sizeof *prompt);

    (void)state;
    if (!prompt) {
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
        return;
    }
    prompt->rq = rq;
    kvcache_Decoder_Put_on_message(rq, on_layer, prompt);
}

int main(int argc, char **argv)
{
    shunt_server *server;

    cache_init(&cache, device_open());
    check(shunt_server_new(NULL, &server));
    check(kvcache_Decoder_register(server, &(kvcache_Decoder_handlers){.Put = put}, NULL));
    /* A message then brings only its size, and the bytes stay at the client until they are read. */
    check(shunt_server_set_delivery(server, "kvcache.Decoder/Put", SHUNT_DELIVER_SIZES));
    serve(server, argc > 1 ? argv[1] : DEFAULT_ADDRESS);
    shunt_server_free(server);
    device_close();
    cache_release(&cache);
    return 0;
}
