#include "memory/spares.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/compiler.h"
#include "memory/size_class.h"
#include "process/fork.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(block, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(block, size) ((void)0)
#endif

enum {
    SPARES_MAX = 16,
    SPARE_BYTES_MAX = 32 << 20,
    SPARE_MAX = SPARE_BYTES_MAX / 3, /* a client has a request and two replies at once */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct spare {
    void *block;
    size_t size;
    shunt_time given_at;
} spares[SPARES_MAX]; /* the oldest first */
static atomic_size_t count;
static size_t bytes, keepers;
static unsigned generation;

static size_t block_size(size_t size)
{
    return size > SPARE_MAX ? size : size_class(size);
}

static void *remove_locked(size_t index)
{
    struct spare spare = spares[index];

    memmove(&spares[index], &spares[index + 1], (--count - index) * sizeof *spares);
    bytes -= spare.size;
    ASAN_UNPOISON_MEMORY_REGION(spare.block, spare.size);
    return spare.block;
}

static void guard_lock(void)
{
    fork_guards(&lock);
}

static void free_all_locked(void)
{
    while (count > 0)
        free(remove_locked(0));
}

/* A forked child has none of its parent's keepers. */
static void lock_spares(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, guard_lock);
    pthread_mutex_lock(&lock);
    if (generation != fork_generation) {
        generation = fork_generation;
        keepers = 0;
        free_all_locked();
    }
}

void *spare_take_large(size_t size)
{
    void *block = NULL;

    size = block_size(size);
    lock_spares();
    for (size_t index = count; !block && index-- > 0;)
        if (spares[index].size == size)
            block = remove_locked(index);
    pthread_mutex_unlock(&lock);
    return block ? block : malloc(size);
}

void spare_give_large(void *block, size_t size)
{
    struct spare spare = {block, block_size(size), shunt_now()};

    lock_spares();
    bool is_kept = keepers > 0 && spare.size <= SPARE_MAX;
    if (is_kept) {
        while (count == SPARES_MAX || bytes + spare.size > SPARE_BYTES_MAX)
            free(remove_locked(0));
        ASAN_POISON_MEMORY_REGION(block, spare.size);
        spares[count++] = spare;
        bytes += spare.size;
    }
    pthread_mutex_unlock(&lock);
    if (!is_kept)
        free(block);
}

void spares_add_keeper(void)
{
    lock_spares();
    keepers++;
    pthread_mutex_unlock(&lock);
}

void spares_remove_keeper(void)
{
    lock_spares();
    if (--keepers == 0)
        free_all_locked();
    pthread_mutex_unlock(&lock);
}

bool spares_exist(void)
{
    return atomic_load_explicit(&count, memory_order_relaxed) > 0;
}

void spares_trim(void)
{
    shunt_time too_old = shunt_now() - SPARES_LAST;

    lock_spares();
    while (count > 0 && spares[0].given_at <= too_old)
        free(remove_locked(0));
    pthread_mutex_unlock(&lock);
}
