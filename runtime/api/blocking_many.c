/* Waiting for any or all of several calls, which may be on different workers. */
#include "base/error.h"
#include "client/call.h"
#include "worker/wait_any.h"

enum {
    ON_STACK_MAX = 8
};

/* The running calls of one worker. */
struct group {
    shunt_call **calls;
    size_t count;
};

struct groups {
    shunt_call **calls;
    struct group *of;
    struct worker_wait *waits;
    struct pollfd *fds;
    size_t count;
};

/* Room for `count` calls; all the members have a pointer's alignment at most. */
#define GROUPS_SIZE(count) \
    ((count) * (sizeof(struct worker_wait) + sizeof(struct group) + sizeof(shunt_call *)) + \
     ((count) + 1) * sizeof(struct pollfd))

static bool has_any_ended(void *arg)
{
    const struct group *group = arg;

    for (size_t i = 0; i < group->count; i++)
        if (!call_is_running(group->calls[i]))
            return true;
    return false;
}

/* One thread at a time asks, so it may drop the calls that have ended. */
static bool have_all_ended(void *arg)
{
    struct group *group = arg;

    for (; group->count > 0 && !call_is_running(*group->calls); group->calls++)
        group->count--;
    return group->count == 0;
}

static int compare_workers(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t)(*(shunt_call *const *)a)->scheduler;
    uintptr_t second = (uintptr_t)(*(shunt_call *const *)b)->scheduler;

    return (first > second) - (first < second);
}

static struct groups group_by_worker(void *room, shunt_call *const *calls, size_t count,
                                     bool (*is_done)(void *group))
{
    struct groups groups = {.waits = room};
    size_t due = 0;

    groups.of = (struct group *)(groups.waits + count);
    groups.calls = (shunt_call **)(groups.of + count);
    groups.fds = (struct pollfd *)(groups.calls + count);
    for (size_t i = 0; i < count; i++)
        if (calls[i] && (call_is_running(calls[i]) || !call_is_reported(calls[i])))
            groups.calls[due++] = calls[i];
    qsort(groups.calls, due, sizeof(shunt_call *), compare_workers);
    for (size_t i = 0; i < due; i++) {
        struct scheduler *scheduler = groups.calls[i]->scheduler;

        if (i == 0 || scheduler != groups.calls[i - 1]->scheduler) {
            groups.of[groups.count] = (struct group){.calls = &groups.calls[i]};
            groups.waits[groups.count] = (struct worker_wait){worker_of(scheduler), is_done,
                                                              .arg = &groups.of[groups.count]};
            groups.count++;
        }
        groups.of[groups.count - 1].count++;
    }
    return groups;
}

static shunt_status await_any(const struct groups *groups, shunt_time deadline)
{
    const struct worker_wait *first = groups->waits;

    if (groups->count > 1 || deadline <= shunt_now())
        return workers_await_any(groups->waits, groups->count, groups->fds, deadline);

    shunt_status status = worker_acquire(first->worker);
    if (status == SHUNT_OK)
        worker_await_until(first->worker, first->is_done, first->arg, deadline);
    if (first->is_done(first->arg))
        return SHUNT_OK;
    return status == SHUNT_OK ? SHUNT_WOULD_BLOCK : status;
}

static void drop_finished(struct groups *groups)
{
    for (size_t i = groups->count; i-- > 0;)
        if (groups->waits[i].is_done(groups->waits[i].arg))
            groups->waits[i] = groups->waits[--groups->count];
}

static shunt_status await(shunt_call *const *calls, size_t count, shunt_time timeout, bool for_all)
{
    _Alignas(max_align_t) uint8_t on_stack[GROUPS_SIZE(ON_STACK_MAX)];
    void *room = count <= ON_STACK_MAX ? on_stack : malloc(GROUPS_SIZE(count));
    shunt_time deadline = time_add(shunt_now(), timeout);
    shunt_status status = SHUNT_OK;

    if (!room)
        return error_no_memory();

    struct groups groups =
        group_by_worker(room, calls, count, for_all ? have_all_ended : has_any_ended);
    if (!for_all && groups.count > 0)
        status = await_any(&groups, deadline);
    while (for_all && status == SHUNT_OK && (drop_finished(&groups), groups.count > 0))
        status = await_any(&groups, deadline);
    if (room != on_stack)
        free(room);
    return status == SHUNT_WOULD_BLOCK
               ? shunt_error(status, "the calls were still running when the wait timed out")
               : status;
}

/* A program may leave a start's failure to the wait, which must not give it an earlier call's OK.
 */
static shunt_status take_result(shunt_call *call)
{
    shunt_status status = shunt_call_wait(call);

    if (call->busy_ticket != call_latest_ticket(call))
        return status;
    return shunt_error(SHUNT_FAILED_PRECONDITION,
                       "a start was refused, since its shunt_call was still running %s; wait for a "
                       "call's end before you start it again, also after a cancel, or use another",
                       call->method->name);
}

/* `count` if there is none. */
static size_t find_unreported_end(shunt_call *const *calls, size_t count)
{
    size_t at = 0;

    while (at < count && (!calls[at] || call_is_running(calls[at]) || call_is_reported(calls[at])))
        at++;
    return at;
}

shunt_status shunt_call_wait_any(shunt_call *const *calls, size_t count, shunt_time timeout,
                                 size_t *index)
{
    if ((*index = find_unreported_end(calls, count)) == count) {
        shunt_status status = await(calls, count, timeout, false);

        if (status != SHUNT_OK)
            return status;
        *index = find_unreported_end(calls, count);
    }
    return *index < count ? take_result(calls[*index])
                          : shunt_error(SHUNT_END_OF_STREAM, "no call is left to wait for");
}

/* Backwards, so that the last error is that of the first call which failed. */
shunt_status shunt_call_wait_all(shunt_call *const *calls, size_t count, shunt_time timeout)
{
    shunt_status result = await(calls, count, timeout, true);

    if (result != SHUNT_OK)
        return result;
    for (size_t i = count; i-- > 0;) {
        shunt_status status = calls[i] ? take_result(calls[i]) : SHUNT_OK;

        if (status != SHUNT_OK)
            result = status;
    }
    return result;
}
