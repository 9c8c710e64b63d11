#include "bench/common/bench.h"

#include <err.h>
#include <stdlib.h>

const char *const memory_names[] = {"plain", "shared", "device", "registered", NULL};
const char *const paged_names[] = {"both", "client", "server", NULL};
const char *const channel_names[] = {"supplied", "own", "background", NULL};

void *or_exit(void *memory)
{
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}
