#include <shunt/wire.h>

/* The length of the character of two or more bytes at `p`, or 0 if it is not one. */
static size_t character_size(const uint8_t *p, size_t left)
{
    size_t size = p[0] >= 0xf0 ? 4 : p[0] >= 0xe0 ? 3 : 2;

    if (p[0] < 0xc2 || p[0] > 0xf4 || size > left)
        return 0;

    /* The second byte rules out overlong forms, surrogates and what lies past U+10FFFF. */
    uint8_t least = p[0] == 0xe0 ? 0xa0 : p[0] == 0xf0 ? 0x90 : 0x80;
    uint8_t most = p[0] == 0xed ? 0x9f : p[0] == 0xf4 ? 0x8f : 0xbf;

    if (p[1] < least || p[1] > most)
        return 0;
    for (size_t i = 2; i < size; i++) {
        if ((p[i] & 0xc0) != 0x80)
            return 0;
    }
    return size;
}

static bool is_ascii_block(const uint8_t *p)
{
    return !((shunt_load64(p) | shunt_load64(p + 8) | shunt_load64(p + 16) | shunt_load64(p + 24)) &
             SHUNT_HIGH_BITS);
}

bool shunt_is_utf8(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    size_t at = 0;

    while (at < size) {
        if (bytes[at] >= 0x80) {
            size_t step = character_size(bytes + at, size - at);

            if (!step)
                return false;
            at += step;
            continue;
        }
        while (size - at >= 32 && is_ascii_block(bytes + at))
            at += 32;
        if (size - at < 32 && size >= 32 && is_ascii_block(bytes + size - 32))
            return true;
        while (size - at >= 8 && !(shunt_load64(bytes + at) & SHUNT_HIGH_BITS))
            at += 8;
        while (at < size && bytes[at] < 0x80)
            at++;
    }
    return true;
}
