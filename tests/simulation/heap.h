/* Counts the allocations and mappings of everything that is linked in, and fails chosen ones. */
#ifndef TESTS_SIMULATION_HEAP_H
#define TESTS_SIMULATION_HEAP_H

#include <stdbool.h>

/* For one thread. */
struct heap {
    long blocks, mappings; /* that are live */
    unsigned countdown;    /* the attempt that takes it to 0 fails */
    bool stays_empty;      /* and so do all later ones */
    bool is_exempt;        /* attempts neither count nor fail */
    unsigned failures;
};

extern struct heap the_heap;

#endif
