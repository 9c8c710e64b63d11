/* Arithmetic on shunt_time, and its text. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <time.h>

#include <shunt/types.h>

/* Saturates, so SHUNT_FOREVER stays what it is and a peer's numbers cannot overflow. */
static inline shunt_time time_add(shunt_time a, shunt_time b)
{
    shunt_time sum;
    return __builtin_add_overflow(a, b, &sum) ? (b > 0 ? INT64_MAX : INT64_MIN) : sum;
}

static inline shunt_time time_subtract(shunt_time a, shunt_time b)
{
    shunt_time difference;
    return __builtin_sub_overflow(a, b, &difference) ? (b < 0 ? INT64_MAX : INT64_MIN) : difference;
}

static inline shunt_time time_min(shunt_time a, shunt_time b)
{
    return a < b ? a : b;
}

static inline struct timespec timespec_of(shunt_time time)
{
    return (struct timespec){time / SHUNT_SECOND, time % SHUNT_SECOND};
}

struct duration_text {
    char text[24];
};

/* Such as "250 ms". */
struct duration_text duration_text(shunt_time duration);

#endif
