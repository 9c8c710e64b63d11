#include "process/fork.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/compiler.h"

/* How long forks and blocking threads wait for each other: either may hold the program's locks. */
#define BLOCK_LIMIT (10 * SHUNT_SECOND)

unsigned fork_generation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool *closing; /* by descriptor */
static size_t closing_count;
static pthread_mutex_t *guarded[32];
static size_t guarded_count;

static atomic_uint blocking_threads, pending_forks;
static _Thread_local unsigned block_depth;

static void sleep_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 50 * SHUNT_US}, NULL);
}

static void before_fork(void)
{
    shunt_time give_up_at = shunt_now() + BLOCK_LIMIT;

    pending_forks++;
    while (blocking_threads > (block_depth > 0) && shunt_now() < give_up_at)
        sleep_briefly();
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < guarded_count; i++)
        pthread_mutex_lock(guarded[i]);
}

static void unlock_all(void)
{
    for (size_t i = 0; i < guarded_count; i++)
        pthread_mutex_unlock(guarded[i]);
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_parent(void)
{
    unlock_all();
    pending_forks--;
}

static void after_fork_in_child(void)
{
    fork_generation++;
    for (size_t fd = 0; fd < closing_count; fd++) {
        if (closing[fd])
            close((int)fd);
        closing[fd] = false;
    }
    unlock_all();
    pending_forks = 0;
    blocking_threads = block_depth > 0;
}

/* At load time, because a fork that is already under way misses handlers that are added. */
__attribute__((constructor(101))) static void install_handlers(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static bool make_room(size_t fd)
{
    if (fd < closing_count)
        return true;

    size_t count = 2 * fd + 1024;
    bool *grown = realloc(closing, count);
    if (!grown)
        return false;
    memset(grown + closing_count, 0, count - closing_count);
    closing = grown;
    closing_count = count;
    return true;
}

bool fork_closes(int fd)
{
    pthread_mutex_lock(&lock);
    bool has_room = make_room((size_t)fd);
    if (has_room)
        closing[fd] = true;
    pthread_mutex_unlock(&lock);
    return has_room;
}

void fork_forgets(int fd)
{
    pthread_mutex_lock(&lock);
    if ((size_t)fd < closing_count)
        closing[fd] = false;
    pthread_mutex_unlock(&lock);
}

/* A child runs a pthread_once() routine again if the fork came before that had returned. */
void fork_guards(pthread_mutex_t *other)
{
    size_t at = 0;

    pthread_mutex_lock(&lock);
    while (at < guarded_count && guarded[at] != other)
        at++;
    assert(at < COUNT_OF(guarded));
    guarded[at] = other;
    guarded_count += at == guarded_count;
    pthread_mutex_unlock(&lock);
}

void fork_block(void)
{
    if (block_depth++ > 0)
        return;
    blocking_threads++;
    if (likely(pending_forks == 0))
        return;
    for (shunt_time give_up_at = shunt_now() + BLOCK_LIMIT;
         pending_forks > 0 && shunt_now() < give_up_at; blocking_threads++) {
        blocking_threads--;
        sleep_briefly();
    }
}

void fork_unblock(void)
{
    if (--block_depth == 0)
        blocking_threads--;
}

shunt_status error_inherited(void)
{
    return shunt_error(SHUNT_FAILED_PRECONDITION,
                       "this handle was inherited across fork() and belongs to the parent; "
                       "make channels and servers in the process that uses them");
}
