#include <shunt/wire.h>

#include "base/text.h"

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
            size_t step = utf8_character_size(bytes + at, size - at);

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
