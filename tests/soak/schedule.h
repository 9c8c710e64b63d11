/* Which faults a group suffers, and what must hold after each. */
#ifndef SOAK_SCHEDULE_H
#define SOAK_SCHEDULE_H

#include "soak/group.h"

const char *fault_name(unsigned kind);

/* Inflicts them all, and fails on a hang or on a call that need not have failed. */
void inflict_faults(struct group *group);

#endif
