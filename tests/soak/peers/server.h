/* What the two kinds of server in C have in common. */
#ifndef SOAK_PEERS_SERVER_H
#define SOAK_PEERS_SERVER_H

#include "soak.shunt.h"
#include "soak/peers/peer.h"

/* Adds Watch to the handlers, and serves. The others run on `threads` threads, if that is not 0. */
void server_run(soak_Soak_handlers handlers, unsigned threads);

/* Counts the request as open until it is done, and then frees `state`. */
void server_open_request(shunt_request *rq, void *state);
void server_check(shunt_request *rq, const soak_Payload *payload);
void server_end_stream(shunt_request *rq, shunt_status status);

#endif
