/* One part of a run: a fresh group for each lane, side by side, under a time limit. */
#ifndef SOAK_PART_H
#define SOAK_PART_H

#include "soak/group.h"

enum {
    FAULTS_MIN = 15 /* for one group, which suffers each kind of fault once to begin with */
};

/* Zeroed, and shared with the processes that are forked later. */
struct group *groups_new(size_t count);

/*
 * Shares the faults out among the lanes of `totals`, prints a summary, adds it to their tallies and
 * returns whether the part passed.
 */
bool run_part(struct group *totals, size_t count, uint64_t seed, uint64_t faults);

#endif
