#include "rpc/cancel_scope.h"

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

static pthread_mutex_t *lock_scope(const struct cancel_scope *scope)
{
    pthread_mutex_t *lock =
        &locks[((uintptr_t)scope * 0x9e3779b97f4a7c15U >> 32) % LOCK_COUNT].mutex;

    pthread_once(&once, init_locks);
    pthread_mutex_lock(lock);
    return lock;
}

/*
 * Joining sets `has_had_members` and then reads `cancelled`; cancelling does the reverse. Both
 * are sequentially consistent, so at least one of the two sees the other.
 */
void cancel_scope_join(struct cancel_scope *scope, struct cancel_member *member)
{
    cancel_scope_leave(member);
    member->lock = lock_scope(scope);
    if (!scope->has_had_members)
        list_init(&scope->members);
    scope->has_had_members = true;
    list_append(&scope->members, &member->link);
    if (scope->cancelled != SHUNT_OK)
        member->cancel(member);
    pthread_mutex_unlock(member->lock);
}

void cancel_scope_cancel(struct cancel_scope *scope, shunt_status why)
{
    scope->cancelled = why;
    if (!scope->has_had_members)
        return;

    pthread_mutex_t *lock = lock_scope(scope);
    list_for_each (link, &scope->members) {
        struct cancel_member *member = container_of(link, struct cancel_member, link);
        member->cancel(member);
    }
    pthread_mutex_unlock(lock);
}

void cancel_scope_leave(struct cancel_member *member)
{
    if (!member->lock)
        return;
    pthread_mutex_lock(member->lock);
    list_remove(&member->link);
    pthread_mutex_unlock(member->lock);
    member->lock = NULL;
}

bool cancel_scope_has_members(struct cancel_scope *scope)
{
    if (!scope->has_had_members)
        return false;

    pthread_mutex_t *lock = lock_scope(scope);
    bool has_members = !list_empty(&scope->members);
    pthread_mutex_unlock(lock);
    return has_members;
}

void cancel_scope_reset(struct cancel_scope *scope)
{
    if (scope->has_had_members) {
        pthread_mutex_t *lock = lock_scope(scope);

        while (list_pop(&scope->members))
            continue;
        pthread_mutex_unlock(lock);
    }
    scope->has_had_members = false;
    scope->cancelled = SHUNT_OK;
}
