/* Timers in an intrusive pairing heap: starting one allocates nothing and takes constant time. */
#ifndef BASE_TIMER_H
#define BASE_TIMER_H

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

/* The timer must be stopped. */
void timer_heap_add(struct timer_heap *heap, struct timer *timer, shunt_time when);

/* The timer must be running. */
void timer_remove(struct timer *timer);

static inline void timer_stop(struct timer *timer)
{
    if (timer_running(timer))
        timer_remove(timer);
}

#endif
