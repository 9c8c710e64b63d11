#include "common/cli/base64.h"

#include <stdlib.h>

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static int sextet_of(char c)
{
    const char *found = c ? strchr(digits, c == '-' ? '+' : c == '_' ? '/' : c) : NULL;

    return found ? (int)(found - digits) : -1;
}

bool base64_decode(shunt_str text, uint8_t *out, shunt_bytes *bytes)
{
    size_t length = text.size;
    uint32_t bits = 0;

    while (text.size % 4 == 0 && text.size - length < 2 && length > 0 &&
           text.data[length - 1] == '=')
        length--;
    *bytes = (shunt_bytes){out, 0};
    for (size_t i = 0; i < length; i++) {
        int sextet = sextet_of(text.data[i]);

        if (sextet < 0)
            return false;
        bits = (bits & 0xffff) << 6 | (uint32_t)sextet;
        if (i % 4 > 0)
            out[bytes->size++] = (uint8_t)(bits >> (6 - 2 * (i % 4)));
    }
    return length % 4 != 1;
}

json_object *base64_json(shunt_bytes bytes)
{
    char *text = must(malloc(bytes.size / 3 * 4 + 4)), *end = text;

    for (size_t at = 0; at < bytes.size; at += 3) {
        size_t count = bytes.size - at < 3 ? bytes.size - at : 3;
        uint32_t bits = 0;

        for (size_t i = 0; i < count; i++)
            bits |= (uint32_t)bytes.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            *end++ = (char)(i <= count ? digits[bits >> (18 - 6 * i) & 63] : '=');
    }

    json_object *json = json_text((shunt_str){text, (size_t)(end - text)});
    free(text);
    return json;
}
