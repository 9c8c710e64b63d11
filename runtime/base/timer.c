#include "base/timer.h"

#include "base/compiler.h"

static void link_at(struct timer **place, struct timer *timer)
{
    *place = timer;
    if (timer)
        timer->referrer = place;
}

/* Joins two trees. The result's sibling and referrer are for the caller to set. */
static struct timer *meld(struct timer *a, struct timer *b)
{
    struct timer *parent = b->when < a->when ? b : a;
    struct timer *child = parent == a ? b : a;

    link_at(&child->sibling, parent->child);
    link_at(&parent->child, child);
    return parent;
}

/* Melds neighbours from the left, then the pairs from the right. */
NOINLINE static struct timer *meld_siblings(struct timer *first)
{
    struct timer *pairs = NULL;

    while (first) {
        struct timer *second = first->sibling;
        struct timer *rest = second ? second->sibling : NULL;
        struct timer *pair = second ? meld(first, second) : first;

        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }

    struct timer *root = pairs;
    for (struct timer *pair = root->sibling, *next; pair; pair = next) {
        next = pair->sibling;
        root = meld(root, pair);
    }
    return root;
}

/* Timers of equal length form a chain, from which the first leaves without any melding. */
void timer_heap_add(struct timer_heap *heap, struct timer *timer, shunt_time when)
{
    struct timer *newest = heap->newest;

    timer->when = when;
    timer->child = NULL;
    timer->newest = &heap->newest;
    heap->newest = timer;
    if (newest && newest->when <= when) {
        link_at(&timer->sibling, newest->child);
        link_at(&newest->child, timer);
        return;
    }

    struct timer *root = heap->earliest ? meld(heap->earliest, timer) : timer;
    root->sibling = NULL;
    link_at(&heap->earliest, root);
}

/* Its children take its place: none of them is earlier than its parent. */
void timer_remove(struct timer *timer)
{
    struct timer *successor = timer->sibling;

    if (timer->child) {
        successor = timer->child->sibling ? meld_siblings(timer->child) : timer->child;
        link_at(&successor->sibling, timer->sibling);
    }
    link_at(timer->referrer, successor);
    timer->referrer = NULL;
    if (*timer->newest == timer)
        *timer->newest = NULL;
}
