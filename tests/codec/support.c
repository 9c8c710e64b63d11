#include "support.h"

#include <stdio.h>
#include <stdlib.h>

#include "tables_classic.shunt.h"
#include "tables_edition.shunt.h"
#include "tables_modern.shunt.h"

const char *const codec_variants[] = {"generated", "tables", NULL};

#include "codec/codec.h"

static bool wants_tables(void)
{
    return strcmp(test_variant(), "tables") == 0;
}

const shunt_message_type *modern_type(void)
{
    return wants_tables() ? &tables_modern_All_type : &modern_All_type;
}

const shunt_message_type *classic_type(void)
{
    return wants_tables() ? &tables_classic_All_type : &classic_All_type;
}

const shunt_message_type *edition_type(void)
{
    return wants_tables() ? &tables_edition_All_type : &edition_All_type;
}

shunt_arena *test_arena(void)
{
    static shunt_arena *arena;

    if (!arena)
        arena = shunt_arena_new();
    return arena;
}

static void *allocate(size_t size)
{
    void *memory = shunt_arena_alloc(test_arena(), size);

    if (!memory)
        test_fail(__FILE__, __LINE__, "out of memory");
    return memory;
}

shunt_bytes encode(const shunt_message_type *type, const void *message)
{
    size_t size = shunt_message_encoded_size(type, message), written;

    CHECK(size != SIZE_MAX);

    uint8_t *exact = malloc(size + !size), *roomy = allocate(10 * size + 64);
    CHECK_OK(shunt_message_encode(type, message, exact, size, &written));
    CHECK_EQUAL(written, size);
    CHECK_OK(shunt_message_encode(type, message, roomy, 10 * size + 64, &written));
    CHECK_EQUAL(written, size);
    CHECK(memcmp(exact, roomy, size) == 0);
    free(exact);
    return shunt_bytes_of(roomy, size);
}

shunt_status try_decode(const shunt_message_type *type, shunt_bytes bytes, const void **message)
{
    uint8_t *exact = malloc(bytes.size + SHUNT_DECODE_SLACK);

    CHECK(exact);
    memcpy(exact, bytes.data, bytes.size);
    /* Slack that looks like more fields must make no difference. */
    memset(exact + bytes.size, 0x18, SHUNT_DECODE_SLACK);

    shunt_status status =
        shunt_message_decode_in_place(type, exact, bytes.size, NULL, test_arena(), message);
    free(exact);
    CHECK_STATUS(shunt_message_decode(type, bytes.data, bytes.size, NULL, test_arena(), message),
                 status);
    CHECK((*message != NULL) == (status == SHUNT_OK));
    return status;
}

const void *decode(const shunt_message_type *type, shunt_bytes bytes)
{
    const void *message;

    CHECK_OK(try_decode(type, bytes, &message));
    return message;
}

shunt_status decode_status(const shunt_message_type *type, shunt_bytes bytes)
{
    const void *message;

    return try_decode(type, bytes, &message);
}

static bool is_at_hand(const shunt_bulk *bulk)
{
    return !bulk->ready;
}

const char *print(const shunt_message_type *type, const void *message)
{
    static const struct print_limits whole = {SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX, is_at_hand};
    size_t length = codec_print(type, message, &whole, NULL, 0);
    char *text = allocate(length + 1);

    CHECK_EQUAL(codec_print(type, message, &whole, text, length + 1), length);
    return text;
}

const char *hex(shunt_bytes bytes)
{
    char *text = allocate(2 * bytes.size + 1);

    for (size_t i = 0; i < 2 * bytes.size; i++)
        text[i] = "0123456789abcdef"[bytes.data[i / 2] >> (i % 2 ? 0 : 4) & 15];
    text[2 * bytes.size] = '\0';
    return text;
}

shunt_bytes join(shunt_bytes first, shunt_bytes second)
{
    uint8_t *both = allocate(first.size + second.size);

    memcpy(both, first.data, first.size);
    memcpy(both + first.size, second.data, second.size);
    return shunt_bytes_of(both, first.size + second.size);
}
