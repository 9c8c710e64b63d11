/* What printing a message leaves out, and that it does not read that. */
#include <stdio.h>
#include <sys/mman.h>

#include "support/services/bulk_service.h"

static char text[256 * KIB];

static const char *print(const bulk_Load *load)
{
    CHECK(bulk_Load_print(load, text, sizeof text) < sizeof text);
    return text;
}

/* Only its first page can be read. */
static const void *mostly_unreadable(size_t size)
{
    char *pages = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(pages != MAP_FAILED && mprotect(pages, 4096, PROT_READ | PROT_WRITE) == 0);
    return memset(pages, 'a', 4096);
}

static void a_long_value_shows_its_start_and_its_size(void)
{
    const char *data = mostly_unreadable(8 * MIB);
    shunt_segment segments[] = {{data, 10}, {NULL, 0}, {data, 8 * MIB - 10}};
    char line[2000];

    snprintf(line, sizeof line, ": \"%.64s\" # and 8388544 more bytes\n", data);
    CHECK_CONTAINS(print(&(bulk_Load){.plain = shunt_bytes_of(data, 8 * MIB)}), line);
    CHECK_CONTAINS(print(&(bulk_Load){.data = shunt_bulk_of(data, 8 * MIB)}), line);
    CHECK_CONTAINS(print(&(bulk_Load){.data = shunt_bulk_of_segments(segments, 3)}), line);
    CHECK_CONTAINS(print(&(bulk_Load){.order = &(bulk_Order){.address = {data, 8 * MIB}}}), line);
    snprintf(line, sizeof line, "plain: \"%.1024s\"\n", data);
    CHECK_TEXT(print(&(bulk_Load){.plain = shunt_bytes_of(data, 1024)}), line);
}

static void a_value_behind_an_event_is_not_read(void)
{
    bulk_Load load = {.data = shunt_bulk_of((const char *)mostly_unreadable(MIB) + MIB / 2, 16)};

    load.data.ready = text;
    CHECK_TEXT(print(&load), "data: \"\" # 16 bytes, behind an event\n");
}

static void long_lists_are_cut_even_within_lists(void)
{
    static bulk_Load levels[5][150];
    bulk_Load load = {.parts = {levels[0], 150}};

    CHECK_CONTAINS(print(&load), "}\n# and 50 more of parts\n");
    for (size_t level = 0; level < 4; level++)
        for (size_t i = 0; i < 150; i++)
            levels[level][i] = (bulk_Load){.parts = {levels[level + 1], 150}};
    CHECK_CONTAINS(print(&load), "}\n# and 149 more of parts\n");
    CHECK(strlen(text) < 70 * KIB);
}

static void unknown_fields_are_cut_too(void)
{
    static uint8_t bytes[2000] = {0x0a, 0xcd, 0x0f};
    bulk_Blind blind = {._unknown = &(shunt_bytes){bytes, sizeof bytes}};

    bulk_Blind_print(&blind, text, sizeof text);
    CHECK_CONTAINS(text, "\" # and 1933 more bytes\n");
    memset(bytes, 8, sizeof bytes);
    bulk_Blind_print(&blind, text, sizeof text);
    CHECK_CONTAINS(text, "1: 8\n# and 1800 more bytes of unknown fields\n");
}

static void a_short_buffer_gets_the_start_of_the_text(void)
{
    char cut[6];

    CHECK_EQUAL(bulk_Load_print(&(bulk_Load){.seed = 12}, cut, sizeof cut), strlen("seed: 12\n"));
    CHECK_TEXT(cut, "seed:");
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_long_value_shows_its_start_and_its_size), TEST(a_value_behind_an_event_is_not_read),
        TEST(long_lists_are_cut_even_within_lists),      TEST(unknown_fields_are_cut_too),
        TEST(a_short_buffer_gets_the_start_of_the_text),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
