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

/*
 * Blocks, unless `names_skipped` says why names are left out. An empty host is this host's IPv4
 * loopback.
 */
void resolve(const struct address_list *addresses, const char *names_skipped,
             struct resolution *resolution);

bool address_list_has_names(const struct address_list *addresses);

struct lookup;

/* The scheduler later calls `done`, which takes the endpoints over. */
shunt_status lookup_start(struct scheduler *scheduler, const struct address_list *addresses,
                          void (*done)(void *owner, struct resolution *resolution), void *owner,
                          struct lookup **lookup);

/* `done` is not called. The thread cannot be stopped, and tidies up after itself. */
void lookup_cancel(struct lookup *lookup);

#endif
