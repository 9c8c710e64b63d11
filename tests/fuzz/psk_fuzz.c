/* The text of a file of pre-shared keys, which means the same however an editor has saved it. */
#include "fuzz/fuzz.h"
#include "tls/tls.h"

const char fuzzer_name[] = "psk";

static bool parse(shunt_bytes text, struct tls_keys *keys)
{
    uint8_t *copy = copy_exactly(text, 0);

    *keys = (struct tls_keys){0};

    bool is_taken = tls_parse_psks(keys, copy, text.size);
    free(copy);
    return is_taken;
}

/* As Windows saves it: in UTF-16 with a byte order mark, and with CRLF. Free its data. */
static shunt_bytes widened(shunt_bytes text)
{
    uint8_t *wide = malloc(2 + 4 * text.size), *end = mempcpy(wide, "\xff\xfe", 2);

    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '\n')
            end = mempcpy(end, (uint8_t[]){'\r', 0}, 2);
        end = mempcpy(end, (uint8_t[]){text.data[i], 0}, 2);
    }
    return (shunt_bytes){wide, (size_t)(end - wide)};
}

static void check_same_when_widened(shunt_bytes text, const struct tls_keys *keys)
{
    shunt_bytes wide = widened(text);
    struct tls_keys again;

    REQUIRE(parse(wide, &again) && again.psk_count == keys->psk_count);
    for (size_t i = 0; i < keys->psk_count; i++)
        REQUIRE(again.psks[i].size == keys->psks[i].size &&
                memcmp(again.psks[i].bytes, keys->psks[i].bytes, keys->psks[i].size) == 0);
    free((void *)wide.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    shunt_bytes text = {data, size};
    struct tls_keys keys;

    if (!parse(text, &keys))
        return 0;
    REQUIRE(keys.psk_count > 0 && keys.psk_count <= TLS_PSKS_MAX);
    for (size_t i = 0; i < keys.psk_count; i++)
        REQUIRE(keys.psks[i].size >= 16 && keys.psks[i].size <= sizeof keys.psks[i].bytes);

    bool has_byte_order_mark = data[0] >= 0x80;
    if (!has_byte_order_mark)
        check_same_when_widened(text, &keys);
    return 0;
}
