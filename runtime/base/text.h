/* Text for people. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <shunt/types.h>

/*
 * Copies untrusted bytes as a C string. Control characters, direction overrides and bytes that are
 * not UTF-8 become \xNN. Cuts between characters to fit `capacity`, which must not be 0.
 */
void text_escape(char *out, size_t capacity, const void *data, size_t size);

/* The length of the character of two or more bytes at `p`, or 0 if it is not one. */
static inline size_t utf8_character_size(const uint8_t *p, size_t left)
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

/* How many of `size` bytes to keep within `limit`, so that no UTF-8 character is cut in two. */
static inline size_t text_fit(const void *data, size_t size, size_t limit)
{
    const uint8_t *bytes = data;

    if (size <= limit)
        return size;
    for (size_t back = 0; back < 4 && back <= limit; back++)
        if ((bytes[limit - back] & 0xc0) != 0x80)
            return limit - back;
    return limit;
}

/* Appends to the C string in `out`, and cuts it to fit `capacity`. */
void text_append(char *out, size_t capacity, const char *format, ...) SHUNT_PRINTF(3, 4);

/* Takes the next item off a list that commas or spaces divide. False at its end. */
bool text_next_item(const char **rest, shunt_str *item);

/* Whether it is empty, or only white space. */
bool text_is_blank(const char *text);

/* How many single-character edits part two words, ignoring case. Words count up to 63 bytes. */
unsigned text_distance(const char *a, const char *b);

#endif
