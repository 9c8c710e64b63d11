/* The codec. The first byte picks a schema, or a test of detached bulk; the rest is an encoding. */
#include "bulk_service.shunt.h"
#include "classic.shunt.h"
#include "codec/codec.h"
#include "edition.shunt.h"
#include "fuzz/fuzz.h"
#include "modern.shunt.h"
#include "tables_classic.shunt.h"
#include "tables_edition.shunt.h"
#include "tables_modern.shunt.h"

const char fuzzer_name[] = "message";

enum {
    VALUES_MAX = 16,
    SPLICED_MAX = 1 << 16
};

/* Each with specialised code, and with tables only. */
static const shunt_message_type *const twins[][2] = {
    {&modern_All_type, &tables_modern_All_type},
    {&classic_All_type, &tables_classic_All_type},
    {&edition_All_type, &tables_edition_All_type},
};

/* A Load as its receivers may see it. */
static const shunt_message_type *const views[] = {&bulk_Load_type, &bulk_Plain_type,
                                                  &bulk_Partial_type, &bulk_Blind_type};

static shunt_arena *arena;

/* NULL if it is refused. In place, since the arena would hide a read past the end from ASan. */
static const void *decode(const shunt_message_type *type, shunt_bytes bytes, void **memory)
{
    const void *message;

    *memory = copy_exactly(bytes, SHUNT_DECODE_SLACK);

    shunt_status status =
        shunt_message_decode_in_place(type, *memory, bytes.size, NULL, arena, &message);
    REQUIRE(status == SHUNT_OK || status == SHUNT_INVALID_ARGUMENT ||
            status == SHUNT_RESOURCE_EXHAUSTED);
    REQUIRE((status == SHUNT_OK) == (message != NULL));
    return message;
}

/* Into exactly the measured room. The caller frees it. */
static shunt_bytes encode(const shunt_message_type *type, const void *message)
{
    size_t size = shunt_message_encoded_size(type, message), written;

    REQUIRE(size != SIZE_MAX);

    uint8_t *out = malloc(size + !size);
    REQUIRE(out && shunt_message_encode(type, message, out, size, &written) == SHUNT_OK);
    REQUIRE(written == size);
    return (shunt_bytes){out, size};
}

static void require_encoding(const shunt_message_type *type, const void *message, shunt_bytes want)
{
    shunt_bytes got = encode(type, message);

    REQUIRE(got.size == want.size && memcmp(got.data, want.data, want.size) == 0);
    free((void *)got.data);
}

static bool has_data(const shunt_bulk *bulk)
{
    return bulk->data != NULL;
}

/* So small that short inputs are abbreviated too. */
static const struct print_limits limits = {16, 4, 3, 256, has_data};

static void check_round_trip(const shunt_message_type *type, const void *message,
                             shunt_bytes encoding)
{
    const void *again, *copy;
    char text[256];

    REQUIRE(shunt_message_decode(type, encoding.data, encoding.size, NULL, arena, &again) ==
            SHUNT_OK);
    REQUIRE(shunt_message_equal(type, message, again));
    require_encoding(type, again, encoding);
    REQUIRE(shunt_message_copy(type, message, arena, &copy) == SHUNT_OK);
    REQUIRE(shunt_message_equal(type, message, copy));

    size_t length = codec_print(type, message, &limits, text, sizeof text);
    REQUIRE(strlen(text) == (length < sizeof text ? length : sizeof text - 1));
}

static void check_twins(const shunt_message_type *const types[2], shunt_bytes input)
{
    void *memory[2];
    const void *message = decode(types[0], input, &memory[0]);
    const void *twin = decode(types[1], input, &memory[1]);

    REQUIRE(!message == !twin);
    if (message) {
        shunt_bytes encoding = encode(types[0], message);

        require_encoding(types[1], twin, encoding);
        check_round_trip(types[0], message, encoding);
        free((void *)encoding.data);
    }
    free(memory[0]);
    free(memory[1]);
}

/* As a receiver does, with value `i` coming from `sources[i]`. NULL if it is refused. */
static const void *receive(const shunt_message_type *type, struct shunt_bulk_state *state,
                           const void *const *sources, uint8_t **spliced)
{
    const void *message = NULL;
    size_t count = state->count;

    if (codec_splice(type, state, SPLICED_MAX, spliced) != SHUNT_OK)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        struct attachment *attachment = &state->attachments[i];

        if (attachment->is_bulk && attachment->size > SPLICED_MAX)
            return NULL;
        if (attachment->is_bulk)
            attachment->data = (uint8_t *)sources[i];
        else
            memcpy(attachment->data, sources[i], attachment->size);
    }
    codec_decode_within(type, state->message, state->message_size,
                        codec_budget(state->message_size), state, arena, &message);
    return message;
}

/* A table that has nothing to do with its message: a count, and pairs of a place and a size. */
static void check_any_table(const shunt_message_type *type, shunt_bytes input)
{
    static const uint8_t zeros[SPLICED_MAX];
    struct attachment attachments[VALUES_MAX];
    struct shunt_bulk_state state = {.attachments = attachments};
    const void *sources[VALUES_MAX];
    uint64_t total = 0;
    uint8_t *spliced;

    for (size_t count = take_byte(&input) % VALUES_MAX; state.count < count; state.count++) {
        uint32_t place = (uint32_t)take_number(&input, 2);
        uint64_t size = take_number(&input, sizeof size);

        if (size == 0 || size > INT64_MAX - total)
            return; /* bulk_rx.c refuses these, as frames_fuzz.c finds */
        attachments[state.count] = (struct attachment){place, .position = total, .size = size};
        sources[state.count] = zeros;
        total += size;
    }

    uint8_t *memory = state.message = copy_exactly(input, SHUNT_DECODE_SLACK);
    state.message_size = input.size;

    const void *message = receive(type, &state, sources, &spliced);
    if (message)
        free((void *)encode(type, message).data);
    free(spliced);
    free(memory);
}

static bool is_at_hand(const shunt_bulk *value)
{
    (void)value;
    return true;
}

/* Detaching must change nothing for a receiver, whichever fields it takes as bulk. */
static void check_detached(const shunt_message_type *type, const bulk_Load *load,
                           uint64_t inline_max)
{
    struct detached values[VALUES_MAX];
    struct attachment attachments[VALUES_MAX];
    const void *sources[VALUES_MAX];
    struct shunt_detacher detacher = {inline_max, is_at_hand, .values = values};
    struct shunt_bulk_state state = {.attachments = attachments};

    REQUIRE(codec_measure(&bulk_Load_type, load, &detacher, &state.message_size) == SHUNT_OK);
    if (detacher.count > VALUES_MAX)
        return;

    uint8_t *out = state.message = calloc(1, state.message_size + SHUNT_DECODE_SLACK), *spliced;
    state.count = detacher.capacity = detacher.count;
    detacher.count = 0;
    REQUIRE(out && codec_encode_detached(&bulk_Load_type, load, &detacher, out,
                                         state.message_size) == state.message_size);
    REQUIRE(detacher.count == state.count);
    for (size_t i = 0, total = 0; i < state.count; total += attachments[i++].size) {
        attachments[i] = (struct attachment){(uint32_t)(values[i].place - out), .position = total,
                                             .size = values[i].value->size};
        sources[i] = values[i].value->data;
    }

    void *memory;
    shunt_bytes whole = encode(&bulk_Load_type, load);
    const void *want = decode(type, whole, &memory);
    const void *got = receive(type, &state, sources, &spliced);

    REQUIRE(want ? got && shunt_message_equal(type, got, want) : !got);
    free((void *)whole.data);
    free(memory);
    free(spliced);
    free(out);
}

static void check_bulk(const shunt_message_type *type, uint64_t inline_max, shunt_bytes input)
{
    void *memory;
    const bulk_Load *load = decode(&bulk_Load_type, input, &memory);

    if (load)
        check_detached(type, load, inline_max);
    free(memory);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    shunt_bytes input = {data, size};
    unsigned choice = take_byte(&input), kind = choice % 8;
    const shunt_message_type *view = views[choice / 8 % 4];

    arena = shunt_arena_new();
    REQUIRE(arena);
    if (kind < 6)
        check_twins(twins[kind / 2], input);
    else if (kind == 6)
        check_bulk(view, choice / 32, input);
    else
        check_any_table(view, input);
    shunt_arena_free(arena);
    return 0;
}
