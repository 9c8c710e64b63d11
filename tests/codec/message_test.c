/* The codec's limits, and what it offers beside the format: copy, equal, print, find, arenas. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "codec/codec.h"
#include "support.h"

static void *zeroed(size_t size)
{
    void *memory = shunt_arena_alloc(test_arena(), size);

    CHECK(memory);
    return memset(memory, 0, size);
}

/* A message with `depth` levels of submessages, the innermost of which is the last. */
static modern_All *chain(size_t depth)
{
    modern_All *all = zeroed((depth + 1) * sizeof *all);

    for (size_t i = 0; i < depth; i++) {
        if (i % 2)
            all[i].child = &all[i + 1];
        else
            all[i].children = (__typeof__(all->children)){&all[i + 1], 1};
    }
    return all;
}

static shunt_bytes wrap(const char *key, shunt_bytes body)
{
    uint8_t length[10];
    size_t width = (size_t)(shunt_store_varint(length, body.size) - length);

    return join(join(shunt_bytes_of(key, strlen(key)), shunt_bytes_of(length, width)), body);
}

static void depth_is_limited_both_ways(void)
{
    shunt_bytes deepest = encode(modern_type(), chain(SHUNT_MAX_DEPTH));
    uint8_t out[4096];
    size_t size;

    CHECK_OK(decode_status(modern_type(), deepest));
    CHECK_STATUS(decode_status(modern_type(), wrap("\x7a", deepest)), SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "nested more than 100 deep");
    CHECK_STATUS(decode_status(modern_type(),
                               wrap("\x7a", encode(modern_type(), chain(101)->children.items))),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_message_encode(modern_type(), chain(101), out, sizeof out, &size),
                 SHUNT_INVALID_ARGUMENT);

    shunt_bytes groups = {memset(zeroed(1 << 20), 0x0b, 1 << 20), 1 << 20};
    CHECK_STATUS(decode_status(modern_type(), groups), SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "nested more than 100 deep");
}

static void a_cycle_is_refused_promptly(void)
{
    modern_All loop = {.choice_case = modern_All_choice_chosen_child}, twin;
    const void *copy;
    char out[4096];
    size_t size;

    loop.child = loop.chosen_child = &loop;
    twin = loop;
    twin.child = twin.chosen_child = &twin;
    CHECK_STATUS(shunt_message_encode(modern_type(), &loop, out, sizeof out, &size),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "cycle");
    CHECK_STATUS(shunt_message_copy(modern_type(), &loop, test_arena(), &copy),
                 SHUNT_INVALID_ARGUMENT);
    CHECK(!shunt_message_equal(modern_type(), &loop, &twin));
    CHECK_CONTAINS(print(modern_type(), &loop), "too deep");
}

static void a_small_input_cannot_claim_much_memory(void)
{
    enum {
        COUNT = 20000
    };
    uint8_t *empties = zeroed(3 * (size_t)COUNT);
    shunt_decode_options options = {sizeof options, (COUNT + 1) * sizeof(modern_All)};
    const void *message;

    for (size_t i = 0; i < COUNT; i++) {
        empties[3 * i] = 0xda;
        empties[3 * i + 1] = 2;
    }
    CHECK_STATUS(decode_status(modern_type(), shunt_bytes_of(empties, 3 * (size_t)COUNT)),
                 SHUNT_RESOURCE_EXHAUSTED);
    CHECK_CONTAINS(shunt_last_error(), "All.children needs more memory than the limit");
    CHECK_OK(shunt_message_decode(modern_type(), empties, 3 * (size_t)COUNT, &options, test_arena(),
                                  &message));
    CHECK_EQUAL(((const modern_All *)message)->children.count, COUNT);
}

static void sizes_past_two_gib_are_refused(void)
{
    modern_All all = {.data = {(const uint8_t *)"", (size_t)1 << 31}};
    const void *message;
    uint8_t out[16];
    size_t size;

    CHECK_EQUAL(shunt_message_encoded_size(modern_type(), &all), SIZE_MAX);
    all.data.size = SIZE_MAX;
    CHECK_STATUS(shunt_message_encode(modern_type(), &all, out, 16, &size), SHUNT_INVALID_ARGUMENT);
    CHECK_CONTAINS(shunt_last_error(), "limit of 2 GiB");
    CHECK_STATUS(shunt_message_decode(modern_type(), out, SIZE_MAX, NULL, test_arena(), &message),
                 SHUNT_INVALID_ARGUMENT);
}

static void a_short_buffer_is_told_the_size(void)
{
    modern_All all = {.text = shunt_str_of("hello")};
    size_t size = 0;

    CHECK_STATUS(shunt_message_encode(modern_type(), &all, NULL, 0, &size),
                 SHUNT_RESOURCE_EXHAUSTED);
    CHECK_EQUAL(size, 7);
    CHECK_OK(shunt_message_encode(modern_type(), &modern_All_defaults, NULL, 0, &size));
    CHECK_EQUAL(size, 0);
    CHECK_OK(shunt_message_decode(modern_type(), NULL, 0, NULL, test_arena(), &(const void *){0}));
}

/* Each level's length crosses a boundary at another size. */
static void lengths_widen_at_every_boundary(void)
{
    static const size_t boundaries[] = {128, 2048, 16384, 2097152};

    for (size_t i = 0; i < sizeof boundaries / sizeof boundaries[0]; i++) {
        for (size_t size = boundaries[i] - 24; size < boundaries[i] + 2; size++) {
            modern_All *all = chain(2);
            uint8_t *data = zeroed(size);

            data[0] = data[size - 1] = 0xee;
            all[1].i32 = all[2].i32 = 1;
            all[1].last_short_key = 2;
            all[2].data = shunt_bytes_of(data, size);

            shunt_bytes inner = join(BYTES("\x18\1"), wrap("\x62", all[2].data));
            shunt_bytes middle =
                join(join(BYTES("\x18\1"), wrap("\x7a", inner)), BYTES("\xf8\x7f\2"));
            shunt_bytes want = wrap("\xda\2", middle), got = encode(modern_type(), all);

            CHECK(got.size == want.size && memcmp(got.data, want.data, got.size) == 0);
            shunt_arena_reset(test_arena());
        }
    }
}

static void large_maps_stay_distinct_across_runs(void)
{
    enum {
        KEYS = 700,
        ROUNDS = 3
    };
    static char names[KEYS][48];
    static uint8_t bytes[ROUNDS * KEYS * 80];
    size_t used = 0, size;

    /* One entry of each map at a time, so that every run is short and the lists keep growing. */
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < KEYS; i++, used += size) {
            snprintf(names[i], sizeof names[i], "%0*d", i % 40, i);
            modern_All one = {
                .labels = {&(modern_All_LabelsEntry){shunt_str_of(names[i]),
                                                     {"abc", (size_t)round}},
                           1},
                .color_by_id = {&(modern_All_ColorByIdEntry){(uint64_t)i << 40, round}, 1},
            };
            CHECK_OK(modern_All_encode(&one, bytes + used, sizeof bytes - used, &size));
        }
    }
    const modern_All *all = decode(modern_type(), shunt_bytes_of(bytes, used));
    CHECK(all->labels.count == KEYS && all->color_by_id.count == KEYS);
    for (int i = 0; i < KEYS; i++) {
        CHECK(modern_All_labels_find(all, shunt_str_of(names[i])) == &all->labels.items[i]);
        CHECK_TEXT(all->labels.items[i].value.data, "ab");
        CHECK_EQUAL(modern_All_color_by_id_find(all, (uint64_t)i << 40)->value, ROUNDS - 1);
    }
    CHECK(!modern_All_labels_find(all, shunt_str_of("")) && !modern_All_color_by_id_find(all, 1));

    modern_All shorter = *all;
    shorter.labels.count = 1;
    CHECK(!modern_All_labels_find(&shorter, shunt_str_of(names[1])));
}

static void equal_ignores_the_order_of_maps_only(void)
{
    const modern_All_ColorByIdEntry entries[] = {{1, 9}, {2, 2}, {1, 1}, {2, 2}};
    const int32_t numbers[] = {1, 2, 1};
    modern_All a = {.color_by_id = {entries, 3}, .f32 = NAN, .i32s = {numbers, 2}}, b = a;

    b.color_by_id.items = entries + 2;
    b.color_by_id.count = 2;
    b.maybe_number = 5; /* but it is absent */
    CHECK(modern_All_equal(&a, &b) && modern_All_equal(&b, &a));
    b.color_by_id.count = 1;
    CHECK(!modern_All_equal(&a, &b) && !modern_All_equal(&b, &a));
    b = a;
    b.i32s.items++;
    CHECK(!modern_All_equal(&a, &b));
    b = a;
    b.has_maybe_number = true;
    CHECK(!modern_All_equal(&a, &b));
    b = a;
    b.leaf = &modern_Leaf_defaults;
    CHECK(!modern_All_equal(&a, &b));
    CHECK(!modern_All_equal(decode(modern_type(), BYTES("\x98\1\1")), &modern_All_defaults));
}

/* Searching for each key in turn would take minutes. */
static void equal_is_quick_on_large_built_maps(void)
{
    const size_t count = 200000;
    modern_All_ColorByIdEntry *up = zeroed(count * sizeof *up);
    modern_All_ColorByIdEntry *down = zeroed((count + 1) * sizeof *down);
    modern_All_LabelsEntry labels[40] = {0};
    modern_All a = {.color_by_id = {up, count}, .labels = {labels, 40}};
    modern_All b = {.color_by_id = {down, count + 1}, .labels = {labels + 37, 3}};

    for (size_t i = 0; i < count; i++)
        up[i] = down[count - i] = (modern_All_ColorByIdEntry){i, 1};
    labels[0].key = labels[38].key = shunt_str_of("a");
    labels[1].key = labels[39].key = shunt_str_of("b");
    down[0] = (modern_All_ColorByIdEntry){7, 2}; /* a later entry overrides it */
    CHECK(modern_All_equal(&a, &b) && modern_All_equal(&b, &a));
    CHECK(modern_All_equal(&a, decode(modern_type(), encode(modern_type(), &b))));
    up[7].value = 2;
    CHECK(!modern_All_equal(&a, &b));
    up[7].value = 1;
    down[0].key = count;
    CHECK(!modern_All_equal(&a, &b) && !modern_All_equal(&b, &a));
}

static void a_copy_outlives_its_original(void)
{
    shunt_arena *other = shunt_arena_new();
    shunt_bytes bytes = BYTES("\x5a\1a\x72\3\x12\1b\x92\3\6\x0a\1k\x12\1v\x98\1\1");
    const modern_All *original, *copy;

    CHECK_OK(modern_All_decode(bytes.data, bytes.size, other, &original));
    CHECK_OK(modern_All_copy(original, test_arena(), &copy));
    shunt_arena_reset(other);
    memset(shunt_arena_alloc(other, 2048), 0xff, 2048);
    shunt_arena_free(other);
    CHECK_BYTES(encode(modern_type(), copy), bytes);
}

static void print_is_the_text_format(void)
{
    const classic_All *all = decode(classic_type(), BYTES("\x12\3\"\n\xff\x18\x0a\x4b\x0a\0\x4c"
                                                          "\xa3\6\x0d\1\0\0\0\xa4\6\xaa\6\1z"));

    CHECK_TEXT(print(classic_type(), all), "text: \"\\\"\\n\\377\"\nsparse: TEN\n"
                                           "Part {\n  label: \"\"\n}\n"
                                           "100 {\n  1: 0x00000001\n}\n101: \"z\"\n");
}

static void a_type_leads_to_its_schema(void)
{
    const shunt_file *file = versions_Old_type.file;

    CHECK_TEXT(file->name, "versions.proto");
    CHECK_EQUAL(file->import_count, 0); /* its one import only supplies an option */
    CHECK(memmem(file->descriptor.data, file->descriptor.size, ".versions.Bulky", 15));
    CHECK_TEXT(versions_New_type.fields[3].name, "nested");
    CHECK(versions_New_type.fields[3].message == &versions_Old_type);
}

static void a_warm_arena_stops_growing(void)
{
    _Alignas(16) uint8_t block[100];
    struct shunt_arena arena;

    arena_init(&arena, block, sizeof block);
    CHECK(arena_alloc(&arena, 1) == block && arena_alloc(&arena, 80) == block + 16);
    CHECK(!arena_alloc(&arena, SIZE_MAX) && !arena_alloc(&arena, SIZE_MAX - 20));
    for (int round = 0; round < 3; round++) {
        for (size_t size = 1; size < 5000; size += size / 2 + 1) {
            void *memory = arena_alloc(&arena, size);

            CHECK(memory && (uintptr_t)memory % 16 == 0);
            memset(memory, 1, size);
        }
        CHECK((arena.extra != NULL) == (round == 0));
        arena_reset(&arena);
    }
    CHECK(arena_alloc(&arena, 1 << 20));
    arena_reset(&arena);
    CHECK(!arena.extra && arena.home_size <= 64 << 10);
    arena_release(&arena);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(depth_is_limited_both_ways),
        TEST(a_cycle_is_refused_promptly),
        TEST(a_small_input_cannot_claim_much_memory),
        TEST(sizes_past_two_gib_are_refused),
        TEST(a_short_buffer_is_told_the_size),
        TEST(lengths_widen_at_every_boundary),
        TEST(large_maps_stay_distinct_across_runs),
        TEST(equal_ignores_the_order_of_maps_only),
        TEST(equal_is_quick_on_large_built_maps),
        TEST(a_copy_outlives_its_original),
        TEST(print_is_the_text_format),
        TEST(a_type_leads_to_its_schema),
        TEST(a_warm_arena_stops_growing),
    };

    return RUN_TESTS(argc, argv, tests, codec_variants);
}
