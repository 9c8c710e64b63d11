#include "rpc/retained.h"

#include "base/error.h"
#include "sched/owner.h"

struct shunt_retained {
    atomic_size_t references;
    struct retained_account account;
    size_t size; /* that it is charged for, beside its bulk_rx's own claim */
    struct quota_claim claim;
    struct shunt_arena arena;
    struct frame_buf *buf;
    struct bulk_rx *rx;
    struct task charge, destroy;
};

static void run_on_worker(struct scheduler *scheduler, struct task *task)
{
    scheduler_hold(scheduler); /* the task may drop the last other reference */
    if (scheduler_runs_here(scheduler)) {
        task->run(task);
    } else if (owner_try_visit(scheduler)) {
        task->run(task);
        owner_release(scheduler);
    } else {
        scheduler_post(scheduler, task);
    }
    scheduler_release(scheduler);
}

static void destroy(struct task *task)
{
    shunt_retained *retained = container_of(task, shunt_retained, destroy);
    struct scheduler *scheduler = retained->account.scheduler;

    bulk_rx_close(retained->rx);
    quota_claim_end(&retained->claim);
    quota_share_release(retained->account.share);
    free(retained);
    scheduler_release(scheduler);
}

shunt_retained *shunt_retained_ref(shunt_retained *retained)
{
    atomic_fetch_add_explicit(&retained->references, 1, memory_order_relaxed);
    return retained;
}

void shunt_retained_unref(shunt_retained *retained)
{
    if (!retained || scheduler_inherited(retained->account.scheduler) ||
        atomic_fetch_sub_explicit(&retained->references, 1, memory_order_acq_rel) > 1)
        return;

    struct retained_budget *budget = retained->account.budget;
    arena_release(&retained->arena);
    frame_buf_free(retained->buf);
    if (budget) {
        atomic_budget_give(&budget->bytes, retained->size);
        budget->release(budget);
    }
    if (retained->rx || retained->account.share)
        run_on_worker(retained->account.scheduler, &retained->destroy);
    else
        destroy(&retained->destroy);
}

static void charge_share(struct task *task)
{
    shunt_retained *retained = container_of(task, shunt_retained, charge);

    quota_claim_force(&retained->claim, retained->account.share, retained->size);
    shunt_retained_unref(retained);
}

static size_t size_of(struct message_memory memory, bool has_claim)
{
    const struct bulk_rx *rx = memory.rx;
    size_t size = sizeof(shunt_retained) + memory.arena->home_size + memory.arena->extra_size +
                  (memory.buf ? memory.buf->size : 0);

    if (!rx)
        return size;
    size += sizeof *rx + rx->state.count * sizeof *rx->attachments;
    return has_claim ? size - min_size(size, rx->claimed_for_message)
                     : size + rx->room_size + (rx->spliced ? rx->state.message_size : 0);
}

static shunt_status make(struct retained_account account, struct message_memory memory,
                         shunt_retained **made)
{
    shunt_retained *retained = malloc(sizeof *retained);
    size_t size = size_of(memory, account.share != NULL);

    if (!retained)
        return error_no_memory();
    if (account.budget && !atomic_budget_take(&account.budget->bytes, size)) {
        free(retained);
        return shunt_error(
            SHUNT_RESOURCE_EXHAUSTED,
            "the channel's retained messages take all that SHUNT_BULK_BUDGET allows; "
            "let go of some, or raise it");
    }
    *retained =
        (shunt_retained){1, account, size, .charge.run = charge_share, .destroy.run = destroy};
    *made = retained;
    scheduler_hold(account.scheduler);
    if (memory.rx)
        memory.rx->is_retained = true;
    if (account.budget) {
        account.budget->hold(account.budget);
    } else {
        quota_share_hold(account.share);
        run_on_worker(account.scheduler, &shunt_retained_ref(retained)->charge);
    }
    return SHUNT_OK;
}

shunt_status retained_take(shunt_retained **own, struct retained_account account,
                           struct message_memory memory, shunt_retained **programs)
{
    shunt_status status = *own ? SHUNT_OK : make(account, memory, own);

    *programs = *own ? shunt_retained_ref(*own) : NULL;
    return status;
}

void retained_hand_over(shunt_retained *own, struct message_memory memory)
{
    own->arena = *memory.arena;
    own->buf = memory.buf;
    own->rx = memory.rx;
    arena_init(memory.arena, NULL, 0);
    shunt_retained_unref(own);
}
