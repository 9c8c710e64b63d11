/* Timers in an intrusive pairing heap: starting one allocates nothing and takes constant time. */
#ifndef SCHED_TIMER_H
#define SCHED_TIMER_H

#include <shunt/types.h>

/* Zero it and set `fire`. */
struct timer {
    void (*fire)(struct timer *timer);
    shunt_time when;
    struct timer *child, *sibling;
    struct timer **referrer; /* the pointer that leads here; NULL while stopped */
    struct timer **newest;   /* its heap's member of that name */
};

struct timer_heap {
    struct timer *earliest;
    struct timer *newest; /* the last one added, while it runs */
};

static inline bool timer_running(const struct timer *timer)
{
    return timer->referrer != NULL;
}

static inline shunt_time timer_heap_next(const struct timer_heap *heap)
{
    return heap->earliest ? heap->earliest->when : SHUNT_FOREVER;
}

static inline void timer_link_at(struct timer **place, struct timer *timer)
{
    *place = timer;
    if (timer)
        timer->referrer = place;
}

void timer_heap_meld(struct timer_heap *heap, struct timer *timer);
struct timer *timer_meld_siblings(struct timer *first);

/* It must be stopped. Timers of equal length form a chain, which needs no melding at either end. */
static inline void timer_heap_add(struct timer_heap *heap, struct timer *timer, shunt_time when)
{
    struct timer *newest = heap->newest;

    timer->when = when;
    timer->child = NULL;
    timer->newest = &heap->newest;
    heap->newest = timer;
    if (newest && newest->when <= when) {
        timer_link_at(&timer->sibling, newest->child);
        timer_link_at(&newest->child, timer);
    } else {
        timer_heap_meld(heap, timer);
    }
}

/* It must be running. Its children take its place: none of them is earlier than its parent. */
static inline void timer_remove(struct timer *timer)
{
    struct timer *successor = timer->sibling;

    if (timer->child) {
        successor = timer->child->sibling ? timer_meld_siblings(timer->child) : timer->child;
        timer_link_at(&successor->sibling, timer->sibling);
    }
    timer_link_at(timer->referrer, successor);
    timer->referrer = NULL;
    if (*timer->newest == timer)
        *timer->newest = NULL;
}

static inline void timer_stop(struct timer *timer)
{
    if (timer_running(timer))
        timer_remove(timer);
}

#endif
