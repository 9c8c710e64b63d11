/* Text for people. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <shunt/types.h>

/*
 * Copies untrusted bytes as a C string. Control characters, direction overrides and bytes that are
 * not UTF-8 become \xNN. Cuts between characters to fit `capacity`, which must not be 0.
 */
void text_escape(char *out, size_t capacity, const void *data, size_t size);

/* Appends to the C string in `out`, and cuts it to fit `capacity`. */
void text_append(char *out, size_t capacity, const char *format, ...) SHUNT_PRINTF(3, 4);

/* Whether it is empty, or only white space. */
bool text_is_blank(const char *text);

/* How many single-character edits part two words, ignoring case. Words count up to 63 bytes. */
unsigned text_distance(const char *a, const char *b);

#endif
