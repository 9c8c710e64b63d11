#include "bench/common/cpus.h"

#include <err.h>
#include <sched.h>
#include <stdlib.h>

static cpu_set_t allowed;

unsigned cpus_note(void)
{
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) /* there are more than a set holds */
        for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
            CPU_SET(cpu, &allowed);
    return (unsigned)CPU_COUNT(&allowed);
}

int cpu_after(int cpu, unsigned steps)
{
    while (steps > 0) {
        cpu = (cpu + 1) % CPU_SETSIZE;
        steps -= CPU_ISSET((size_t)cpu, &allowed) != 0;
    }
    return cpu;
}

void pin_to_cpu(int cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET((size_t)cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        err(EXIT_FAILURE, "cannot pin to CPU %d", cpu);
}
