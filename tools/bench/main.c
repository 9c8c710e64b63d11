#include <err.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "bench.h"

void pin_to_cpu(int cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET((size_t)cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        err(EXIT_FAILURE, "cannot pin to CPU %d", cpu);
}

void *or_exit(void *memory)
{
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

/* The usual soft limit of 1024 is too low for thousands of connections. */
static void allow_many_descriptors(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

int main(int argc, char **argv)
{
    struct arguments arguments;
    const char *verb;

    parse_arguments(argc, argv, &verb, &arguments);
    allow_many_descriptors();
    return strcmp(verb, "serve") == 0 ? serve(&arguments) : run(&arguments);
}
