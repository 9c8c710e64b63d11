/* How a controller steers its clients' calls, and waits for their results. */
#ifndef SOAK_LOAD_H
#define SOAK_LOAD_H

#include "soak/group.h"

/* Also makes every kind of call due at once, unless the pace allows none. */
void load_set_pace(struct group *group, enum link link, enum pace pace);

/* Brings a link to full load, beside a paced one on the steady link. Calls are then in flight. */
void load_rush(struct group *group, enum link link);

/* Waits until a new call of every kind has succeeded on the link. */
void load_await_calls(struct group *group, enum link link);

/* The same on all watched links, and until their Watch calls are in place. */
void load_await_service(struct group *group);

/* Stops the calls, and waits until no client and no server has one open. */
void load_await_quiet(struct group *group);

#endif
