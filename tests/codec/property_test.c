/*
 * Random messages and damaged encodings, judged by Google's protobuf. Values are compared as text
 * as well, so that a mistake made alike in encoding and in decoding cannot cancel out.
 * CODEC_TEST_SEEDS says how many seeds to try.
 */
#include <math.h>
#include <stdlib.h>

#include "codec/fields.h"
#include "oracle.h"
#include "support.h"

static uint64_t seed, state;
static bool small_numbers; /* lists of them take paths of their own */

static uint64_t random_bits(void)
{
    uint64_t bits = state += 0x9e3779b97f4a7c15;

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static size_t below(size_t limit)
{
    return limit ? random_bits() % limit : 0;
}

/* Of every width, and of either sign. */
static uint64_t random_number(void)
{
    uint64_t bits = random_bits() >> below(64);

    if (small_numbers && below(100))
        return random_bits() >> (37 + below(27));
    return below(8) ? bits : below(2) ? ~bits : 0;
}

/* Mostly short, and now and then long enough for the codec's other paths. */
static size_t random_size(size_t usual, size_t rare)
{
    return below(below(20) ? usual : rare);
}

static void *allocate(size_t size)
{
    void *memory = shunt_arena_alloc(test_arena(), size);

    if (!memory)
        test_fail(__FILE__, __LINE__, "out of memory");
    return memory;
}

static void fill_sized(const shunt_field *field, struct sized_value *value)
{
    static const char *const letters[] = {"\xc3\xa9", "\xe2\x82\xac", "\xf0\x9f\x9a\x82"};
    size_t wanted = random_size(20, below(4) ? 300 : 3000), size = 0;
    uint8_t *data = allocate(wanted + 4);

    while (size < wanted) {
        if (field->kind == SHUNT_KIND_BYTES)
            data[size++] = (uint8_t)random_bits();
        else if (below(30))
            data[size++] = (uint8_t)below(128);
        else
            size = (size_t)((uint8_t *)stpcpy((char *)data + size, letters[below(3)]) - data);
    }
    *value = (struct sized_value){data, size};
}

static void fill_scalar(const shunt_field *field, void *value)
{
    static const double reals[] = {0, -0.0, 1, 0.1, -INFINITY, 1e-320, 3e38};
    const shunt_enum_type *enumeration = field->enumeration;
    double real = below(2) ? reals[below(COUNT_OF(reals))] : (double)(int64_t)random_number() / 7;

    if (field->kind == SHUNT_KIND_DOUBLE)
        *(double *)value = real;
    else if (field->kind == SHUNT_KIND_FLOAT)
        *(float *)value = (float)real;
    else if (enumeration && (enumeration->closed || below(2)))
        *(int32_t *)value = enumeration->values[below(enumeration->value_count)].number;
    else
        scalar_from_wire(field->kind, value,
                         field->kind == SHUNT_KIND_BOOL ? below(2) : random_number());
}

static void fill_message(const shunt_message_type *type, void *message, size_t depth);

static void fill_value(const shunt_field *field, void *value, size_t depth)
{
    if (field->message)
        fill_message(field->message, value, depth + 1);
    else if (kind_infos[field->kind].wire == WIRE_SIZED)
        fill_sized(field, value);
    else
        fill_scalar(field, value);
}

static void fill_field(const shunt_field *field, void *message, size_t depth)
{
    void *value = member_at(message, field->offset), *aux = member_at(message, field->aux_offset);
    size_t step = item_size(field);

    if (field_is_list(field)) {
        struct list_field *list = value;

        list->count = random_size(4, field->message ? 24 : 300);
        list->items = allocate(list->count * step);
        for (size_t i = 0; i < list->count; i++)
            fill_value(field, list->items + i * step, depth);
        return;
    }
    if (field->shape == SHUNT_SHAPE_OPTIONAL)
        *(bool *)aux = true;
    if (field->shape == SHUNT_SHAPE_ONEOF)
        shunt_store32(aux, field->number);
    if (field->message)
        store_pointer(value, allocate(step));
    fill_value(field, field->message ? load_pointer(value) : value, depth);
}

static void fill_message(const shunt_message_type *type, void *message, size_t depth)
{
    size_t rarity = type->field_count > 10 ? 2 + below(8) + 8 * depth : 2;

    memset(message, 0, type->size);
    for (const shunt_field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        if (field->shape == SHUNT_SHAPE_REQUIRED || field->shape == SHUNT_SHAPE_ALWAYS ||
            (depth < 5 && !below(rarity)))
            fill_field(field, message, depth);
    }
}

static const void *random_message(const shunt_message_type *type)
{
    void *message = allocate(type->size);

    fill_message(type, message, 0);
    return message;
}

static const char *name_of(const shunt_message_type *type)
{
    return type == modern_type() ? "modern.All" : "classic.All";
}

static shunt_bytes normalize(const shunt_message_type *type, shunt_bytes bytes)
{
    return oracle_normalize(name_of(type), bytes, test_arena());
}

static void check_same(shunt_bytes got, shunt_bytes want, shunt_bytes input, int line)
{
    if (!got.data || !want.data || got.size != want.size ||
        memcmp(got.data, want.data, got.size) != 0)
        test_fail(__FILE__, line, "seed %llu: for %s\ngot  %s\nwant %s", (unsigned long long)seed,
                  hex(input), hex(got), hex(want));
}

static void agree_on_a_message(const shunt_message_type *type)
{
    const void *message = random_message(type), *copy;
    shunt_bytes ours = encode(type, message), theirs = normalize(type, ours);

    check_same(oracle_from_text(name_of(type), print(type, message), test_arena()), theirs, ours,
               __LINE__);

    const void *decoded = decode(type, theirs);
    CHECK_TEXT(print(type, decoded), oracle_to_text(name_of(type), theirs, test_arena()).data);
    check_same(encode(type, decoded), theirs, theirs, __LINE__);
    CHECK(shunt_message_equal(type, decoded, message));
    CHECK_OK(shunt_message_copy(type, message, test_arena(), &copy));
    CHECK(shunt_message_equal(type, message, copy));
}

/* Both refuse the input, or both take it to mean the same. */
static void agree_on(const shunt_message_type *type, shunt_bytes input)
{
    shunt_bytes theirs = normalize(type, input);
    const void *message;
    shunt_status status = try_decode(type, input, &message);

    /*
     * libprotobuf 3.21 drops the bits of a key past the 32nd, which the conformance suite forbids.
     */
    if (status != SHUNT_OK && strstr(shunt_last_error(), "field number past the limit"))
        return;
    if ((status == SHUNT_OK) != (theirs.data != NULL))
        test_fail(__FILE__, __LINE__, "seed %llu: only one refuses %s\n%s",
                  (unsigned long long)seed, hex(input),
                  status ? shunt_last_error() : "Shunt takes it");
    if (status == SHUNT_OK)
        check_same(normalize(type, encode(type, message)), theirs, input, __LINE__);
}

static void agree_on_a_merge(const shunt_message_type *type)
{
    shunt_bytes first = encode(type, random_message(type));

    agree_on(type,
             join(join(first, encode(type, random_message(type))), below(2) ? first : BYTES("")));
}

static void agree_on_damage(const shunt_message_type *type)
{
    shunt_bytes whole = encode(type, random_message(type));

    for (int i = 0; i < 20 && whole.size; i++) {
        shunt_bytes input = join(whole, BYTES(""));
        uint8_t *byte = (uint8_t *)input.data + below(input.size);

        if (i % 4 == 0)
            input.size = below(input.size);
        else if (i % 4 == 1)
            *byte = (uint8_t)random_bits();
        else
            *byte ^= (uint8_t)(1 << below(8));
        agree_on(type, input);
    }
}

static void stay_within_a_short_buffer(const shunt_message_type *type)
{
    const void *message = random_message(type);
    size_t needed = shunt_message_encoded_size(type, message), size;

    for (size_t i = 0; i < 8 && i < needed; i++) {
        size_t capacity = i < 3 ? needed - 1 - i : below(needed);
        uint8_t *out = malloc(capacity + 1);

        CHECK(out);
        out[capacity] = 0x55;
        CHECK_STATUS(shunt_message_encode(type, message, out, capacity, &size),
                     SHUNT_RESOURCE_EXHAUSTED);
        CHECK(size == needed && out[capacity] == 0x55);
        free(out);
    }
}

static void for_each_seed(void (*check)(const shunt_message_type *type))
{
    const char *setting = getenv("CODEC_TEST_SEEDS");
    uint64_t seeds = setting ? strtoull(setting, NULL, 10) : 400;

    for (seed = 0; seed < seeds; seed++) {
        state = seed << 32;
        small_numbers = seed % 4 < 2;
        check(seed % 2 ? classic_type() : modern_type());
        shunt_arena_reset(test_arena());
    }
}

static void random_messages_go_both_ways(void)
{
    for_each_seed(agree_on_a_message);
}

static void concatenations_merge_alike(void)
{
    for_each_seed(agree_on_a_merge);
}

static void damaged_input_is_judged_alike(void)
{
    for_each_seed(agree_on_damage);
}

static void short_buffers_are_never_overrun(void)
{
    for_each_seed(stay_within_a_short_buffer);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(random_messages_go_both_ways),
        TEST(concatenations_merge_alike),
        TEST(damaged_input_is_judged_alike),
        TEST(short_buffers_are_never_overrun),
    };

    return RUN_TESTS(argc, argv, tests, codec_variants);
}
