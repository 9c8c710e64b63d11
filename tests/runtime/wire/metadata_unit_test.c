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
    CHECK(metadata_is_valid(&metadata));
    for (uint32_t size = 1; size < 30; size++)
        CHECK_EQUAL(metadata_is_valid(&(struct shunt_metadata){metadata.bytes, size, 0}),
                    size == 7 || size == 14);
    metadata_release(&metadata);
    pattern_free(large);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(metadata_keeps_its_rules),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
