/* The tables, each of `count` groups. */
#ifndef SOAK_REPORT_H
#define SOAK_REPORT_H

#include "soak/group.h"

/* The faults by kind and lane, and the calls. */
void report_faults(const struct group *groups, size_t count);

/* How soon faults were noticed, and service resumed. It sorts the times. */
void report_delays(struct group *groups, size_t count);

/* Returns whether nothing grew. It leaves out groups that did not finish. */
bool report_growth(const struct group *groups, size_t count);

#endif
