#include "rpc/quota.h"

#include <stdlib.h>

struct quota {
    struct scheduler *scheduler;
    uint64_t used, limit;
    uint64_t early;    /* of `used`; at most half of `limit`, so that any claim fits beside it */
    struct list turns; /* shares whose first claim waits for others' room alone */
    struct task admit;
    size_t references;
};

struct share {
    struct quota *quota;
    uint64_t used, early;
    struct list turn, waiting;
    size_t references;
};

static uint64_t charge_for(const struct quota *quota, uint64_t size)
{
    return min_size(size, quota->limit / 2);
}

/* The claim that is next, unless the share itself has no room for that. */
static struct claim *next_claim(const struct share *share)
{
    struct claim *claim = container_of(share->waiting.next, struct claim, link);

    if (list_empty(&share->waiting))
        return NULL;
    return share->used == share->early ||
                   share->used + charge_for(share->quota, claim->size) <= share->quota->limit / 2
               ? claim
               : NULL;
}

static void update_turn(struct share *share)
{
    if (!next_claim(share))
        list_remove(&share->turn);
    else if (!list_linked(&share->turn))
        list_append(&share->quota->turns, &share->turn);
}

static void admit(struct task *task)
{
    struct quota *quota = container_of(task, struct quota, admit);

    while (!list_empty(&quota->turns)) {
        struct share *share = container_of(quota->turns.next, struct share, turn);
        struct claim *claim = container_of(share->waiting.next, struct claim, link);
        uint64_t charge = charge_for(quota, claim->size);

        if (quota->used + charge > quota->limit)
            return;
        quota->used += charge;
        share->used += charge;
        list_remove(&claim->link);
        list_remove(&share->turn);
        update_turn(share);
        claim->admitted(claim);
    }
}

struct quota *quota_new(struct scheduler *scheduler, uint64_t limit)
{
    struct quota *quota = malloc(sizeof *quota);

    if (!quota)
        return NULL;
    *quota = (struct quota){scheduler, .limit = limit, .admit.run = admit, .references = 1};
    list_init(&quota->turns);
    return quota;
}

void quota_release(struct quota *quota)
{
    if (!quota || --quota->references > 0)
        return;
    task_cancel(&quota->admit);
    free(quota);
}

struct share *share_new(struct quota *quota)
{
    struct share *share = malloc(sizeof *share);

    if (!share)
        return NULL;
    *share = (struct share){quota, .references = 1};
    list_init(&share->waiting);
    quota->references++;
    return share;
}

void share_release(struct share *share)
{
    if (!share || --share->references > 0)
        return;
    quota_release(share->quota);
    free(share);
}

void claim_start(struct claim *claim, struct share *share, uint64_t size)
{
    claim->share = share;
    claim->size = size;
    share->references++;
    list_append(&share->waiting, &claim->link);
    update_turn(share);
    admit(&share->quota->admit);
}

bool claim_early(struct claim *claim, struct share *share, uint64_t size)
{
    struct quota *quota = share->quota;

    if (!list_empty(&share->waiting) || !list_empty(&quota->turns) ||
        share->early + size > quota->limit / 8 || share->used + size > quota->limit / 2 ||
        quota->early + size > quota->limit / 2 || quota->used + size > quota->limit)
        return false;
    claim->share = share;
    claim->size = size;
    claim->is_early = true;
    share->references++;
    quota->used += size;
    quota->early += size;
    share->used += size;
    share->early += size;
    claim->admitted(claim);
    return true;
}

void claim_end(struct claim *claim)
{
    struct share *share = claim->share;

    if (!share)
        return;

    struct quota *quota = share->quota;
    if (!list_linked(&claim->link)) {
        quota->used -= charge_for(quota, claim->size);
        share->used -= charge_for(quota, claim->size);
    }
    if (claim->is_early) {
        quota->early -= claim->size;
        share->early -= claim->size;
    }
    list_remove(&claim->link);
    claim->share = NULL;
    update_turn(share);
    if (!list_empty(&quota->turns))
        scheduler_defer(quota->scheduler, &quota->admit);
    share_release(share);
}
