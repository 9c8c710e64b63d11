/*
 * Real call_queues and server_conn_sets, with what runtime/api and runtime/wireup would do to them.
 */
#ifndef TESTS_SIMULATION_NETWORK_H
#define TESTS_SIMULATION_NETWORK_H

#include "simulation/world.h"

enum {
    CHANNEL_TO_FRONT,
    CHANNEL_TO_EITHER,
    CHANNEL_OF_FRONT, /* to the back server, for forwarding */
    CHANNEL_COUNT,
};

void network_begin(void);

/* NULL once the network has ended. */
struct call_queue *network_call_queue(unsigned channel);

/* Connects a channel that lacks a connection, and goes on with drains. False if there was none. */
bool network_step(void);

/* Drains or stops a server, or closes a channel, and puts a new one in its place. */
void network_restart_something(void);

/* Replaces a server that is not draining yet, and gives it all the time that it needs. */
void network_drain_something(void);

/* With no call left: checks that every slot, budget and piece has been given back. */
void network_check_idle(void);

void network_end(void);

#endif
