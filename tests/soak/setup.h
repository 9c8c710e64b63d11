/* A group's beginning and end, in its controller. */
#ifndef SOAK_SETUP_H
#define SOAK_SETUP_H

#include "soak/group.h"

/* Makes the networks, the credentials and the shared state, and starts the processes. */
void group_open(struct group *group);

/* Has all exit, which they must do well. */
void group_close(struct group *group);

#endif
