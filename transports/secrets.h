/* Making and comparing what a peer must not guess. */
#ifndef TRANSPORTS_SECRETS_H
#define TRANSPORTS_SECRETS_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/random.h>

/* At most 256 bytes, which the kernel never cuts short. False with errno. */
static inline bool fill_randomly(void *bytes, size_t size)
{
    ssize_t got;

    do
        got = getrandom(bytes, size, 0);
    while (got < 0 && errno == EINTR);
    return got == (ssize_t)size;
}

/* It takes as long whichever byte is wrong. */
static inline bool secrets_match(const uint8_t *one, const uint8_t *other, size_t size)
{
    unsigned difference = 0;

    for (size_t i = 0; i < size; i++)
        difference |= one[i] ^ other[i];
    return difference == 0;
}

#endif
