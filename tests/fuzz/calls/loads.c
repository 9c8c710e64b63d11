#include "bulk_service.shunt.h"
#include "fuzz/calls/call_rig.h"

enum {
    STORE_SIZE = 300 * 1024,
    READ_MAX = 1 << 18,
    FILLING = 0x5a, /* every byte of bulk that is sent */
};

struct fetch {
    void (*then)(void *arg);
    void *arg;
    size_t size;
    uint8_t *bytes;
};

static uint8_t plain_store[STORE_SIZE], *shared_store;
static unsigned fetch_count;

void loads_prepare(void)
{
    REQUIRE(shunt_mem_alloc(SHUNT_HOST, STORE_SIZE, (void **)&shared_store) == SHUNT_OK);
    memset(shared_store, FILLING, STORE_SIZE);
    memset(plain_store, FILLING, STORE_SIZE);
}

/* Three bits of size, and one each for shared memory, segments, more values and plain bytes. */
const bulk_Load *load_make(unsigned shape)
{
    static const size_t sizes[] = {0, 20, 300, 3000, 7000, 13000, 40000, STORE_SIZE - 1};
    static bulk_Load load, inner;
    static shunt_segment segments[2];
    static shunt_bulk pieces[2];
    const uint8_t *store = shape & 8 ? shared_store : plain_store;
    size_t size = sizes[shape % 8];

    segments[0] = (shunt_segment){store + size / 2 + 1, size - size / 2};
    segments[1] = (shunt_segment){store, size / 2};
    load = (bulk_Load){.data = shape & 16 ? shunt_bulk_of_segments(segments, 2)
                                          : shunt_bulk_of(store, size)};
    if (shape & 32) {
        pieces[0] = shunt_bulk_of(plain_store, 100);
        pieces[1] = shunt_bulk_of(shared_store, 200);
        inner = (bulk_Load){.data = pieces[0], .pieces = {pieces, 1}};
        load.pieces.items = pieces;
        load.pieces.count = 2;
        load.inner = &inner;
    }
    if (shape & 64)
        load.plain = shunt_bytes_of(plain_store, 5000);
    return &load;
}

/* Through a copy, which ASan checks as a whole. */
static void inspect_bytes(const uint8_t *bytes, size_t size)
{
    static uint8_t copy[STORE_SIZE];

    for (size_t step; size > 0; bytes += step, size -= step) {
        step = size < sizeof copy ? size : sizeof copy;
        memcpy(copy, bytes, step);
        REQUIRE(memcmp(copy, plain_store, step) == 0 || !call_rig_is_honest);
    }
}

static void inspect_bulk(const shunt_bulk *bulk)
{
    if (bulk->data)
        inspect_bytes(bulk->data, bulk->size);
}

void load_inspect(const shunt_message_type *type, const void *message)
{
    const bulk_Load *load = message;

    ring_tick();
    if (type != &bulk_Load_type) {
        REQUIRE(shunt_message_equal(type, message, message));
        return;
    }
    for (; load; load = load->inner) {
        inspect_bulk(&load->data);
        inspect_bytes(load->plain.data, load->plain.size);
        for (size_t i = 0; i < load->pieces.count; i++)
            inspect_bulk(&load->pieces.items[i]);
    }
}

void metadata_inspect(const shunt_metadata *metadata)
{
    const char *key;
    shunt_str value;

    for (size_t cursor = 0; shunt_metadata_next(metadata, &cursor, &key, &value);) {
        require_harmless(key);
        REQUIRE(key[0] && value.data[value.size] == '\0');
        if (!strstr(key, "-bin"))
            require_harmless(value.data);
    }
}

/* The memory goes at once, so that ASan sees a late write. */
static void end_fetch(shunt_status status, const void *data, void *arg)
{
    struct fetch *fetch = arg;

    if (status == SHUNT_OK)
        inspect_bytes(data, fetch->size);
    else
        require_harmless(shunt_last_error());
    if (fetch->then)
        fetch->then(fetch->arg);
    free(fetch->bytes);
    free(fetch);
    fetch_count--;
}

static void end_read(shunt_status status, void *arg)
{
    end_fetch(status, ((struct fetch *)arg)->bytes, arg);
}

void load_fetch(const bulk_Load *load, bool maps, void (*then)(void *arg), void *arg)
{
    size_t size = load->data.size < READ_MAX ? load->data.size : READ_MAX;
    struct fetch *fetch = malloc(sizeof *fetch);

    REQUIRE(fetch);
    *fetch = (struct fetch){then, arg, size, malloc(size + !size)};
    fetch_count++;

    shunt_status status =
        maps ? shunt_bulk_map_start(&load->data, end_fetch, fetch)
             : shunt_bulk_read_start(&load->data, load->data.size - size,
                                     shunt_bulk_of(fetch->bytes, size), end_read, fetch);
    if (status != SHUNT_OK)
        end_fetch(status, NULL, fetch);
}

void loads_check_done(void)
{
    REQUIRE(fetch_count == 0);
}
