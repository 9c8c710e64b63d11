/*
 * Runs `shunt` through a shell, as a user would, against a server that it has no generated code
 * for. In a command, $A is the server's address.
 */
#ifndef TESTS_TOOL_MIRROR_H
#define TESTS_TOOL_MIRROR_H

#include "mirror.shunt.h"
#include "support/fixture.h"

void register_mirror(shunt_server *serving);
/* Starts the fixture's `server` with that. */
void serve(const shunt_server_options *options);

/* What a command printed. It must end with `exit_status`. */
const char *run(int exit_status, const char *format, ...) SHUNT_PRINTF(2, 3);
/* The server's address between two texts. */
const char *with_server(const char *before, const char *after);

/* An echo of `json` must print `expected`, or with NULL itself. */
void check_json(const char *json, const char *expected);
void check_mistake(const char *json, const char *why);

#endif
