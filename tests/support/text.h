/* Looking into logs and the output of commands. */
#ifndef TESTS_TEXT_H
#define TESTS_TEXT_H

#include <string.h>

/* How often `part` occurs. */
static inline size_t count_in(const char *text, const char *part)
{
    size_t count = 0;

    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

#endif
