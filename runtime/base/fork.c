#include "base/fork.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/compiler.h"

unsigned fork_generation;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool *closing; /* by descriptor */
static size_t closing_count;
static pthread_mutex_t *guarded[32];
static size_t guarded_count;

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < guarded_count; i++)
        pthread_mutex_lock(guarded[i]);
}

static void after_fork(void)
{
    for (size_t i = 0; i < guarded_count; i++)
        pthread_mutex_unlock(guarded[i]);
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
    fork_generation++;
    for (size_t fd = 0; fd < closing_count; fd++) {
        if (closing[fd])
            close((int)fd);
        closing[fd] = false;
    }
    after_fork();
}

static void install_handlers(void)
{
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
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
    pthread_once(&once, install_handlers);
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

void fork_guards(pthread_mutex_t *other)
{
    pthread_once(&once, install_handlers);
    pthread_mutex_lock(&lock);
    assert(guarded_count < COUNT_OF(guarded));
    guarded[guarded_count++] = other;
    pthread_mutex_unlock(&lock);
}

shunt_status error_inherited(void)
{
    return shunt_error(SHUNT_FAILED_PRECONDITION,
                       "this handle was inherited across fork() and belongs to the parent; "
                       "make channels and servers in the process that uses them");
}
