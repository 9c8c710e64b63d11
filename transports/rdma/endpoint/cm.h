/* Connects an endpoint by rdma_cm, whose own deadline is over a minute. */
#ifndef TRANSPORTS_RDMA_CM_H
#define TRANSPORTS_RDMA_CM_H

#include "rdma/endpoint/endpoint.h"

/* Client: begins to connect. False with errno. */
bool rc_endpoint_connect(struct rc_endpoint *endpoint, struct sockaddr_storage source,
                         struct sockaddr_storage destination);

/* Server: gives the endpoint the request's id, on failure too. The caller must log a failure. */
shunt_status rc_endpoint_accept(struct rc_endpoint *endpoint, const struct rc_event *request);

/* False if there is none. */
bool rc_next_event(struct rdma_event_channel *channel, struct rc_event *event);

void rc_on_cm_events(shunt_watch *watch, uint32_t events);

/* Turns a CONNECT_REQUEST down and destroys its id. Anyone may read `why`. */
void rc_turn_down(struct rdma_cm_id *id, const char *why);

/* Turns the request down, and returns false, unless it is Shunt's and its device is allowed. */
bool rc_screen(struct rc_context *context, const struct rc_event *request);

#endif
