#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/compiler.h"

enum {
    WORD_MAX = 63
};

static bool is_harmless(uint32_t code)
{
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool layout = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);

    return !control && !layout;
}

/* The length of the well-formed, harmless character at `at`, or 0. */
static size_t harmless_length(const uint8_t *at, size_t left)
{
    size_t length = at[0] < 0x80 ? 1 : utf8_character_size(at, left);
    uint32_t code = length == 1 ? at[0] : at[0] & (0x7fU >> length);

    for (size_t i = 1; i < length; i++)
        code = code << 6 | (at[i] & 0x3fU);
    return is_harmless(code) ? length : 0;
}

void text_escape(char *out, size_t capacity, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    size_t used = 0;

    for (size_t at = 0; at < size;) {
        size_t length = harmless_length(bytes + at, size - at);
        size_t needed = length ? length : 4;

        if (used + needed >= capacity)
            break;
        if (length)
            memcpy(out + used, bytes + at, length);
        else
            snprintf(out + used, 5, "\\x%02x", bytes[at]);
        used += needed;
        at += length ? length : 1;
    }
    out[used] = '\0';
}

void text_append(char *out, size_t capacity, const char *format, ...)
{
    size_t used = strlen(out);
    va_list args;

    va_start(args, format);
    vsnprintf(out + used, capacity - used, format, args);
    va_end(args);
}

bool text_is_blank(const char *text)
{
    return !text[strspn(text, " \t\n\v\f\r")];
}

unsigned text_distance(const char *a, const char *b)
{
    size_t a_size = strnlen(a, WORD_MAX), b_size = strnlen(b, WORD_MAX);
    size_t row[WORD_MAX + 1] = {0};

    for (size_t j = 0; j <= b_size; j++)
        row[j] = j;
    for (size_t i = 0; i < a_size; i++) {
        size_t diagonal = row[0]++;

        for (size_t j = 0; j < b_size; j++) {
            bool differs = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]);
            size_t best = min_size(diagonal + differs, min_size(row[j], row[j + 1]) + 1);

            diagonal = row[j + 1];
            row[j + 1] = best;
        }
    }
    return (unsigned)row[b_size];
}

bool text_next_item(const char **rest, shunt_str *item)
{
    *rest += strspn(*rest, ", ");
    *item = (shunt_str){*rest, strcspn(*rest, ", ")};
    *rest += item->size;
    return item->size > 0;
}
