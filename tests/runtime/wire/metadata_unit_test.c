/* The rules and the encoding of metadata. */
#include "support/harness.h"
#include "support/pattern.h"
#include "wire/metadata.h"

static void metadata_keeps_its_rules(void)
{
    shunt_bytes large = pattern_new(0, 16000);
    shunt_str big = {(const char *)large.data, large.size};
    struct shunt_metadata metadata = {0};

    CHECK_STATUS(shunt_metadata_add(&metadata, "a key", shunt_str_of("")), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_metadata_add(&metadata, "", shunt_str_of("")), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_metadata_add(&metadata, "a", shunt_str_of("x\n")), SHUNT_INVALID_ARGUMENT);
    CHECK_OK(shunt_metadata_add(&metadata, "a", shunt_str_of("1")));
    CHECK_OK(shunt_metadata_add(&metadata, "b", shunt_metadata_get(&metadata, "a")));
    CHECK_OK(shunt_metadata_add(&metadata, "a", shunt_str_of("2")));
    CHECK_OK(shunt_metadata_set(&metadata, "a", shunt_str_of("3")));
    CHECK(metadata.size == 14 && memcmp(metadata.bytes, "\1\1\0b\0001\0\1\1\0a\0003", 14) == 0);
    CHECK_OK(shunt_metadata_set(&metadata, "c-bin", big));
    CHECK_OK(shunt_metadata_set(&metadata, "c-bin", shunt_metadata_get(&metadata, "c-bin")));
    CHECK_STATUS(shunt_metadata_add(&metadata, "c-bin", big), SHUNT_RESOURCE_EXHAUSTED);
    CHECK(metadata_is_valid(metadata.bytes, metadata.size));
    for (uint32_t size = 1; size < 30; size++)
        CHECK_EQUAL(metadata_is_valid(metadata.bytes, size), size == 7 || size == 14);
    metadata_release(&metadata);
    pattern_free(large);
}

static bool is_key_byte(int c)
{
    return c && strchr("abcdefghijklmnopqrstuvwxyz0123456789-_.", c);
}

/* The block ends with the pair, so that a sanitizer sees a read past it. */
static bool pair_is_valid(size_t key_size, size_t value_size, size_t at, int byte)
{
    size_t size = 5 + key_size + value_size;
    uint8_t *pair = malloc(size);

    memset(pair, 'a', size);
    memcpy(pair, (uint8_t[]){(uint8_t)key_size, (uint8_t)value_size, 0}, 3);
    pair[3 + key_size] = pair[size - 1] = 0;
    pair[3 + at] = (uint8_t)byte;

    bool is_valid = metadata_is_valid(pair, size);
    free(pair);
    return is_valid;
}

static void every_byte_is_checked_at_every_place(void)
{
    unsigned wrong = 0;

    for (size_t size = 1; size <= 50; size++) {
        for (size_t at = 0; at < size; at++) {
            for (int byte = 0; byte < 256; byte++) {
                wrong += pair_is_valid(size, 1, at, byte) != is_key_byte(byte);
                wrong += pair_is_valid(1, size, 2 + at, byte) != (byte >= ' ' && byte <= '~');
            }
        }
    }
    CHECK_EQUAL(wrong, 0);
}

static void keys_match_by_every_byte_but_not_by_case(void)
{
    for (size_t size = 1; size <= 40; size++) {
        struct shunt_metadata metadata = {0};
        char key[41] = {0};

        memset(key, 'k', size);
        key[size / 2] = '-';
        CHECK_OK(shunt_metadata_set(&metadata, key, shunt_str_of("1")));
        for (size_t at = 0; at < size; at++) {
            key[at] ^= 0x20;
            CHECK_EQUAL(shunt_metadata_get(&metadata, key).size, at != size / 2);
            key[at] ^= 0x21;
            CHECK(!shunt_metadata_get(&metadata, key).data);
            key[at] ^= 1;
        }
        metadata_release(&metadata);
    }
}

static void a_value_of_the_same_size_replaces_every_old_one(void)
{
    struct shunt_metadata metadata = {0};

    CHECK_OK(shunt_metadata_add(&metadata, "x-trace-id", shunt_str_of("11")));
    CHECK_OK(shunt_metadata_add(&metadata, "other", shunt_str_of("22")));
    CHECK_OK(shunt_metadata_set(&metadata, "X-Trace-Id", shunt_str_of("33")));
    CHECK_STATUS(shunt_metadata_set(&metadata, "x-trace-id", shunt_str_of("4\n")),
                 SHUNT_INVALID_ARGUMENT);
    CHECK_TEXT(shunt_metadata_get(&metadata, "x-trace-id").data, "33");
    CHECK_OK(shunt_metadata_add(&metadata, "x-trace-id", shunt_str_of("55")));
    CHECK_OK(shunt_metadata_set(&metadata, "x-trace-id", shunt_str_of("66")));
    CHECK_EQUAL(metadata.size, 17 + 12);
    CHECK_TEXT(shunt_metadata_get(&metadata, "x-trace-id").data, "66");
    CHECK_TEXT(shunt_metadata_get(&metadata, "other").data, "22");
    metadata_release(&metadata);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(metadata_keeps_its_rules),
        TEST(every_byte_is_checked_at_every_place),
        TEST(keys_match_by_every_byte_but_not_by_case),
        TEST(a_value_of_the_same_size_replaces_every_old_one),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
