#include "sched/timer.h"

/* Joins two trees. The result's sibling and referrer are for the caller to set. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    struct timer *parent = b->when < a->when ? b : a;
    struct timer *child = parent == a ? b : a;

    timer_link_at(&child->sibling, parent->child);
    timer_link_at(&parent->child, child);
    return parent;
}

/* Melds neighbours from the left, then the pairs from the right. */
struct timer *timer_meld_siblings(struct timer *first)
{
    struct timer *pairs = NULL;

    do {
        struct timer *second = first->sibling;
        struct timer *rest = second ? second->sibling : NULL;
        struct timer *pair = second ? meld(first, second) : first;

        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    } while (first);

    struct timer *root = pairs;
    for (struct timer *pair = root->sibling, *next; pair; pair = next) {
        next = pair->sibling;
        root = meld(root, pair);
    }
    return root;
}

void timer_heap_meld(struct timer_heap *heap, struct timer *timer)
{
    struct timer *root = heap->earliest ? meld(heap->earliest, timer) : timer;

    root->sibling = NULL;
    timer_link_at(&heap->earliest, root);
}
