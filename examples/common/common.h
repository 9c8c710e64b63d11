/* What the examples other than hello share. These functions exit with a message on failure. */
#ifndef EXAMPLES_COMMON_H
#define EXAMPLES_COMMON_H

#include <shunt/shunt.h>

/* Loopback, so that running an example exposes nothing to the network. */
#define DEFAULT_ADDRESS "127.0.0.1:7100"

/* For the functions that leave their reason in shunt_last_error(). */
void check(shunt_status status);

uint64_t parse_number(const char *text, uint64_t min, uint64_t max);

/* Listens, says where, and serves until SIGINT or SIGTERM has drained the server. */
void serve(shunt_server *server, const char *address);

#endif
