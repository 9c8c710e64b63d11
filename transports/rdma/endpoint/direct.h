/*
 * Connects an endpoint without rdma_cm: each end's owner carries a note with its QP's number and
 * its port's GID and LID. So a port needs no IP address. Nothing here notices that the peer has
 * gone, and nothing shows that packets pass; both are the owner's to do. iWARP cannot connect so.
 */
#ifndef TRANSPORTS_RDMA_DIRECT_H
#define TRANSPORTS_RDMA_DIRECT_H

#include "rdma/endpoint/addresses.h"
#include "rdma/endpoint/endpoint.h"

/* None of these runs a hook before it returns. The endpoint's `device` must be that of `local`. */

/* Client: begins to connect. */
shunt_status rc_direct_connect(struct rc_endpoint *endpoint, const struct local_address *local,
                               struct in6_addr peer);

/* Server: whether `note` is the request that an offered endpoint waits for. */
bool rc_direct_is_request(const struct rc_endpoint *endpoint, const struct rc_qp_note *note);

/* Server: begins to accept such a request. The endpoint then stays ACCEPTING until notified. */
shunt_status rc_direct_accept(struct rc_endpoint *endpoint, const struct local_address *local,
                              const struct rc_qp_note *request);

/* Client: takes the server's note. One that the endpoint does not wait for is ignored. */
void rc_direct_take_response(struct rc_endpoint *endpoint, const struct rc_qp_note *response);

/* Server: sends the note that turns a request down. */
void rc_direct_reject(struct rc_endpoint *endpoint);

#endif
