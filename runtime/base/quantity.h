/* Numbers with units, as people write them: "64M", "1.5s". */
#ifndef BASE_QUANTITY_H
#define BASE_QUANTITY_H

#include <shunt/types.h>

enum quantity {
    COUNT,
    BYTES,
    DURATION
};

/* Bytes take K, M, G or T, which are powers of 1024. A duration needs ns, us, ms, s, min or h. */
bool quantity_parse(enum quantity quantity, const char *text, int64_t *value);

struct quantity_text {
    char text[32];
};

/* In the largest unit that loses nothing. */
struct quantity_text quantity_text(enum quantity quantity, int64_t value);

/* Such as "a size". */
const char *quantity_name(enum quantity quantity);

#endif
