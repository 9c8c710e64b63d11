/* The interop client's cases. Each exits with a message unless it passes. */
#ifndef TESTS_INTEROP_CASES_H
#define TESTS_INTEROP_CASES_H

#include <shunt/shunt.h>

struct client {
    shunt_channel *channel;
    shunt_call *call;
    const char *identity; /* that the server should find in this client's certificate */
};

typedef void (*case_fn)(const struct client *client);

/* NULL if there is none of that name. */
case_fn find_case(const char *name);

#endif
