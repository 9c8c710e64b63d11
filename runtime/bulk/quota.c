#include "bulk/quota.h"

#include <stdlib.h>

#define REVIEW_INTERVAL (10 * SHUNT_MS)

/* Room that shares wait for. */
struct account {
    uint64_t used, limit;
    struct list turns; /* shares whose first claim waits for nothing else */
};

/* What a server's quotas hold between them. */
struct totals {
    uint64_t limit;
    _Atomic uint64_t used, forwarded;
    atomic_size_t references;
};

struct quota {
    struct totals *totals;
    struct scheduler *scheduler;
    struct account bytes, oversized;
    uint64_t early;      /* of `bytes`; at most half, so that any claim fits beside it */
    struct list blocked; /* shares that have had a claim wait since the last review */
    struct task admit;
    struct timer review;
    void (*on_blocked)(void *arg);
    void *arg;
    size_t references;
};

struct quota_share {
    struct quota *quota;
    uint64_t used, early; /* of `bytes` */
    uint64_t borrowed, oversized;
    struct list turn, waiting, blocked;
    atomic_size_t references;
};

uint64_t quota_total_used(const struct quota *quota)
{
    return quota->totals->used;
}

static bool is_oversized(const struct quota_claim *claim)
{
    return !claim->is_forced && claim->size > claim->share->quota->bytes.limit / 2;
}

static struct account *account_of(const struct quota_claim *claim)
{
    return is_oversized(claim) ? &claim->share->quota->oversized : &claim->share->quota->bytes;
}

static uint64_t charge_of(const struct quota_claim *claim)
{
    return is_oversized(claim) ? 1 : claim->size;
}

static uint64_t charge_to_share(const struct quota_claim *claim)
{
    return is_oversized(claim) ? 0 : claim->size;
}

static struct quota_claim *first_claim(const struct quota_share *share)
{
    return container_of(share->waiting.next, struct quota_claim, link);
}

static void take_turn(struct quota_share *share)
{
    if (!list_linked(&share->turn) && !list_empty(&share->waiting) &&
        (share->used == share->early ||
         share->used + charge_to_share(first_claim(share)) <= share->quota->bytes.limit / 2))
        list_append(&account_of(first_claim(share))->turns, &share->turn);
}

static void stop_waiting(struct quota_claim *claim)
{
    struct quota_share *share = claim->share;

    list_remove(&claim->link);
    list_remove(&share->turn);
    take_turn(share);
    claim->admitted(claim);
}

static bool admit_next(struct account *account)
{
    if (list_empty(&account->turns))
        return false;

    struct quota_share *share = container_of(account->turns.next, struct quota_share, turn);
    struct quota_claim *claim = first_claim(share);
    if (account->used + charge_of(claim) > account->limit)
        return false;
    account->used += charge_of(claim);
    share->used += charge_to_share(claim);
    share->oversized += claim->size - charge_to_share(claim);
    share->quota->totals->used += claim->size;
    stop_waiting(claim);
    return true;
}

static void admit(struct task *task)
{
    struct quota *quota = container_of(task, struct quota, admit);

    while (admit_next(&quota->bytes) || admit_next(&quota->oversized))
        continue;
}

struct quota *quota_new(struct scheduler *scheduler, uint64_t limit, size_t worker_count,
                        const struct quota *sibling)
{
    struct quota *quota = malloc(sizeof *quota);
    struct totals *totals = !quota ? NULL : sibling ? sibling->totals : malloc(sizeof *totals);

    if (!totals) {
        free(quota);
        return NULL;
    }
    if (!sibling)
        *totals = (struct totals){.limit = limit};
    totals->references++;
    *quota = (struct quota){totals,
                            scheduler,
                            .bytes.limit = (limit - 1) / worker_count + 1,
                            .oversized.limit = 1,
                            .admit.run = admit,
                            .references = 1};
    list_init(&quota->blocked);
    list_init(&quota->bytes.turns);
    list_init(&quota->oversized.turns);
    return quota;
}

void quota_on_blocked(struct quota *quota, void (*fn)(void *arg), void *arg)
{
    quota->on_blocked = fn;
    quota->arg = arg;
}

void quota_release(struct quota *quota)
{
    if (!quota || --quota->references > 0)
        return;
    task_cancel(&quota->admit);
    timer_stop(&quota->review);
    if (--quota->totals->references == 0)
        free(quota->totals);
    free(quota);
}

struct quota_share *quota_share_new(struct quota *quota)
{
    struct quota_share *share = malloc(sizeof *share);

    if (!share)
        return NULL;
    *share = (struct quota_share){quota, .references = 1};
    list_init(&share->waiting);
    quota->references++;
    return share;
}

void quota_share_hold(struct quota_share *share)
{
    share->references++;
}

bool quota_share_is_waiting(const struct quota_share *share)
{
    return !list_empty(&share->waiting);
}

uint64_t quota_share_held(const struct quota_share *share)
{
    return share->used + share->borrowed + share->oversized;
}

void quota_share_release(struct quota_share *share)
{
    if (!share || --share->references > 0)
        return;
    list_remove(&share->blocked);
    quota_release(share->quota);
    free(share);
}

/* A lone worker has nobody to borrow from, and its shares keep their turns. */
static void borrow(struct quota_share *share)
{
    struct totals *totals = share->quota->totals;

    while (share->quota->bytes.limit < totals->limit && !list_empty(&share->waiting)) {
        struct quota_claim *claim = first_claim(share);

        if (share->used + share->borrowed + claim->size > totals->limit / 2 ||
            totals->used + claim->size > totals->limit)
            return;
        totals->used += claim->size;
        share->borrowed += claim->size;
        claim->is_borrowed = true;
        stop_waiting(claim);
    }
}

/* This worker's room may be retained for ever, and nothing tells of room that others gain. */
static void review(struct timer *timer)
{
    struct quota *quota = container_of(timer, struct quota, review);

    list_for_each (link, &quota->blocked) {
        struct quota_share *share = container_of(link, struct quota_share, blocked);

        borrow(share);
        if (!quota_share_is_waiting(share))
            list_remove(link);
    }
    if (!list_empty(&quota->blocked))
        timer_start(quota->scheduler, timer, REVIEW_INTERVAL);
}

static void note_blocked(struct quota_share *share)
{
    struct quota *quota = share->quota;

    if (list_linked(&share->blocked))
        return;
    list_append(&quota->blocked, &share->blocked);
    quota->on_blocked(quota->arg);
    quota->review.fire = review;
    if (!timer_running(&quota->review))
        timer_start(quota->scheduler, &quota->review, REVIEW_INTERVAL);
}

void quota_claim_start(struct quota_claim *claim, struct quota_share *share, uint64_t size)
{
    claim->share = share;
    claim->size = size;
    share->references++;
    list_append(&share->waiting, &claim->link);
    take_turn(share);
    admit(&share->quota->admit);
    borrow(share);
    if (quota_share_is_waiting(share))
        note_blocked(share);
}

void quota_claim_force(struct quota_claim *claim, struct quota_share *share, uint64_t size)
{
    *claim = (struct quota_claim){.share = share, .size = size, .is_forced = true};
    share->references++;
    share->used += size;
    share->quota->bytes.used += size;
    share->quota->totals->used += size;
}

bool quota_claim_early(struct quota_claim *claim, struct quota_share *share, uint64_t size)
{
    struct quota *quota = share->quota;

    if (!list_empty(&share->waiting) || !list_empty(&quota->bytes.turns) ||
        share->early + size > quota->bytes.limit / 8 ||
        share->used + size > quota->bytes.limit / 2 ||
        quota->early + size > quota->bytes.limit / 2 ||
        quota->bytes.used + size > quota->bytes.limit)
        return false;
    claim->share = share;
    claim->size = size;
    claim->is_early = true;
    share->references++;
    quota->bytes.used += size;
    quota->totals->used += size;
    quota->early += size;
    share->used += size;
    share->early += size;
    claim->admitted(claim);
    return true;
}

static void give_back(struct quota_claim *claim)
{
    struct quota_share *share = claim->share;
    struct quota *quota = share->quota;

    quota->totals->used -= claim->size;
    if (claim->is_borrowed) {
        share->borrowed -= claim->size;
        return;
    }
    account_of(claim)->used -= charge_of(claim);
    share->used -= charge_to_share(claim);
    share->oversized -= claim->size - charge_to_share(claim);
    if (claim->is_early) {
        quota->early -= claim->size;
        share->early -= claim->size;
    }
}

static void wake(struct quota_share *share)
{
    struct quota *quota = share->quota;

    take_turn(share);
    if (!list_empty(&quota->bytes.turns) || !list_empty(&quota->oversized.turns))
        scheduler_defer(quota->scheduler, &quota->admit);
}

void quota_claim_forward(struct quota_claim *claim)
{
    if (!claim->share || claim->is_forwarded)
        return;
    give_back(claim);
    claim->is_forwarded = true;
    claim->share->quota->totals->forwarded += claim->size;
    wake(claim->share);
}

bool quota_is_full_of_forwards(const struct quota_claim *claim, uint64_t *limit)
{
    const struct totals *totals = claim->share->quota->totals;

    *limit = totals->limit;
    return totals->forwarded >= totals->limit;
}

void quota_claim_end(struct quota_claim *claim)
{
    struct quota_share *share = claim->share;

    if (!share)
        return;
    if (claim->is_forwarded)
        share->quota->totals->forwarded -= claim->size;
    else if (!list_linked(&claim->link))
        give_back(claim);
    else if (claim == first_claim(share))
        list_remove(&share->turn);
    list_remove(&claim->link);
    claim->share = NULL;
    wake(share);
    quota_share_release(share);
}
