/* Memory that is never given back. The fuzzer links its own in place of this file. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/util.h"

enum {
    CHUNK_SIZE = 256 << 10
};

struct chunk {
    struct chunk *next;
    max_align_t data[];
};

static void *new_chunk(size_t size)
{
    static struct chunk *volatile chunks; /* keeps them reachable, for leak checkers */
    struct chunk *chunk = calloc(1, sizeof *chunk + size);

    if (!chunk) {
        fprintf(stderr, "%s: error: out of memory\n", program_invocation_short_name);
        exit(1);
    }
    chunk->next = chunks;
    chunks = chunk;
    return chunk->data;
}

void *allocate(size_t size)
{
    static char *next;
    static size_t left;

    size = (size + 15) & ~(size_t)15;
    if (size > CHUNK_SIZE / 8)
        return new_chunk(size);
    if (size >= left) {
        next = new_chunk(CHUNK_SIZE);
        left = CHUNK_SIZE;
    }
    next += size;
    left -= size;
    return next - size;
}
