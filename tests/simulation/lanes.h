/* A fake transport. It also checks that Shunt keeps its own side of <shunt/transport.h>. */
#ifndef TESTS_SIMULATION_LANES_H
#define TESTS_SIMULATION_LANES_H

#include <shunt/transport.h>
#include <shunt/wire.h>

#include "simulation/world.h"

void lanes_connect(struct node *client, struct node *server, shunt_lane **client_lane,
                   shunt_lane **server_lane);

/* These two move some bytes, raise the node's events, and return how much they did. */
unsigned lanes_poll(struct node *node);
unsigned fetches_poll(struct node *node);

/* A bulk_worker's `find_transport`. */
shunt_status find_fake_transport(struct bulk_worker *bulk_worker, const char *name,
                                 const shunt_transport **transport, void **context);

/* Brings all that has been flushed to its end of the lane, as a long pause would. */
void lanes_catch_up(struct node *node);

#endif
