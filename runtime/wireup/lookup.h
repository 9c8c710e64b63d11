/* From addresses to endpoints. Names go to getaddrinfo(), on a thread when a worker asks. */
#ifndef WIREUP_LOOKUP_H
#define WIREUP_LOOKUP_H

#include "base/error.h"
#include "wireup/address.h"

/* The endpoints that were found, in order and each once, and what went wrong with the others. */
struct resolution {
    struct endpoint *endpoints; /* free() it */
    size_t count;
    char problems[ERROR_TEXT_MAX / 2];
};

/* Blocks for a name. An empty host is this host's IPv4 loopback. */
void resolve_address(const struct address *address, struct resolution *resolution);

bool address_is_name(const struct address *address);

struct lookup;

/*
 * The scheduler later calls `done`, which takes the endpoints over. fork() and exit() wait for
 * the lookup until it has ended, or has lasted 100 ms and sleeps.
 */
shunt_status lookup_start(struct scheduler *scheduler, const struct address *address,
                          void (*done)(void *owner, struct resolution *resolution), void *owner,
                          struct lookup **lookup);

/* Whether `done` waits only for the scheduler. */
bool lookup_has_ended(const struct lookup *lookup);

/* `done` is not called. The thread cannot be stopped, and tidies up after itself. */
void lookup_cancel(struct lookup *lookup);

#endif
