#include "memory/block_cache.h"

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
    BLOCKS_MAX = 16,
    BYTES_MAX = 32 << 20,
    LARGEST_KEPT = 3, /* even past that, as a client has a request and two replies at once */
    CACHED_BLOCK_MAX = 80 << 20, /* the class of the largest message that is allowed by default */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct cached_block {
    void *block;
    size_t size;
    shunt_time given_at;
} entries[BLOCKS_MAX]; /* the oldest first */
static atomic_size_t count;
static size_t bytes, users;
static unsigned generation;

static size_t block_size(size_t size)
{
    return size > CACHED_BLOCK_MAX ? size : size_class(size);
}

static void *remove_locked(size_t index)
{
    struct cached_block entry = entries[index];

    memmove(&entries[index], &entries[index + 1], (--count - index) * sizeof *entries);
    bytes -= entry.size;
    ASAN_UNPOISON_MEMORY_REGION(entry.block, entry.size);
    return entry.block;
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

/* A forked child has none of its parent's users. */
static void lock_cache(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, guard_lock);
    pthread_mutex_lock(&lock);
    if (generation != fork_generation) {
        generation = fork_generation;
        users = 0;
        free_all_locked();
    }
}

void *block_cache_take_large(size_t size)
{
    void *block = NULL;

    size = block_size(size);
    lock_cache();
    for (size_t index = count; !block && index-- > 0;)
        if (entries[index].size == size)
            block = remove_locked(index);
    pthread_mutex_unlock(&lock);
    return block ? block : malloc(size);
}

static bool has_room_locked(size_t size)
{
    size_t largest = size;

    for (size_t index = 0; index < count; index++)
        largest = entries[index].size > largest ? entries[index].size : largest;
    return count < BLOCKS_MAX &&
           (bytes + size <= BYTES_MAX || bytes + size <= LARGEST_KEPT * largest);
}

void block_cache_give_large(void *block, size_t size)
{
    struct cached_block entry = {block, block_size(size), shunt_now()};

    lock_cache();
    bool is_kept = users > 0 && entry.size <= CACHED_BLOCK_MAX;
    if (is_kept) {
        while (!has_room_locked(entry.size))
            free(remove_locked(0));
        ASAN_POISON_MEMORY_REGION(block, entry.size);
        entries[count++] = entry;
        bytes += entry.size;
    }
    pthread_mutex_unlock(&lock);
    if (!is_kept)
        free(block);
}

void block_cache_add_user(void)
{
    lock_cache();
    users++;
    pthread_mutex_unlock(&lock);
}

void block_cache_remove_user(void)
{
    lock_cache();
    if (--users == 0)
        free_all_locked();
    pthread_mutex_unlock(&lock);
}

bool block_cache_has_blocks(void)
{
    return atomic_load_explicit(&count, memory_order_relaxed) > 0;
}

void block_cache_trim(void)
{
    shunt_time too_old = shunt_now() - CACHED_BLOCKS_LAST;

    lock_cache();
    while (count > 0 && entries[0].given_at <= too_old)
        free(remove_locked(0));
    pthread_mutex_unlock(&lock);
}
