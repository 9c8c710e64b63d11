#include "rpc/family.h"

#include "process/fork.h"

enum {
    LOCK_COUNT = 16
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct {
    _Alignas(64) pthread_mutex_t mutex;
} locks[LOCK_COUNT];

static void init_locks(void)
{
    for (size_t i = 0; i < LOCK_COUNT; i++) {
        pthread_mutex_init(&locks[i].mutex, NULL);
        fork_guards(&locks[i].mutex);
    }
}

static pthread_mutex_t *lock_family(const struct parent *parent)
{
    pthread_mutex_t *lock =
        &locks[((uintptr_t)parent * 0x9e3779b97f4a7c15U >> 32) % LOCK_COUNT].mutex;

    pthread_once(&once, init_locks);
    pthread_mutex_lock(lock);
    return lock;
}

/*
 * Adopting sets `has_had_children` and then reads `cancelled`; cancelling does the reverse. Both
 * are sequentially consistent, so at least one of the two sees the other.
 */
void family_adopt(struct parent *parent, struct child *child)
{
    family_leave(child);
    child->lock = lock_family(parent);
    if (!parent->has_had_children)
        list_init(&parent->children);
    parent->has_had_children = true;
    list_append(&parent->children, &child->link);
    if (parent->cancelled != SHUNT_OK)
        child->cancel(child);
    pthread_mutex_unlock(child->lock);
}

void family_cancel(struct parent *parent, shunt_status why)
{
    parent->cancelled = why;
    if (!parent->has_had_children)
        return;

    pthread_mutex_t *lock = lock_family(parent);
    list_for_each (link, &parent->children) {
        struct child *child = container_of(link, struct child, link);
        child->cancel(child);
    }
    pthread_mutex_unlock(lock);
}

void family_leave(struct child *child)
{
    if (!child->lock)
        return;
    pthread_mutex_lock(child->lock);
    list_remove(&child->link);
    pthread_mutex_unlock(child->lock);
    child->lock = NULL;
}

void family_dissolve(struct parent *parent)
{
    if (parent->has_had_children) {
        pthread_mutex_t *lock = lock_family(parent);

        while (list_pop(&parent->children))
            continue;
        pthread_mutex_unlock(lock);
    }
    parent->has_had_children = false;
    parent->cancelled = SHUNT_OK;
}
