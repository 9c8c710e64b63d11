#include "base/clock.h"

#include <stdio.h>
#include <time.h>

shunt_time shunt_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SHUNT_SECOND + now.tv_nsec;
}

struct duration_text duration_text(shunt_time duration)
{
    struct duration_text result;
    shunt_time unit = duration >= SHUNT_SECOND ? SHUNT_SECOND
                      : duration >= SHUNT_MS   ? SHUNT_MS
                                               : SHUNT_US;
    const char *name = unit == SHUNT_SECOND ? "s" : unit == SHUNT_MS ? "ms" : "us";

    snprintf(result.text, sizeof result.text, "%.4g %s", (double)duration / (double)unit, name);
    return result;
}
