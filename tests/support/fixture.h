/* The one server and one client that most tests need. Each test has its own process, and copy. */
#ifndef TESTS_FIXTURE_H
#define TESTS_FIXTURE_H

#include "support/peers.h"

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

extern struct server server;
extern struct client client;
extern const probe_Answer *answer;

void begin(void);
void begin_with(const shunt_server_options *server_options, const shunt_channel_options *options);

/* Checks that the client still works, and that the server exits well. */
void finish(void);

#endif
