/*
 * A packet of the path's full MTU, which a new QP must carry before it is relied on: connecting
 * takes only small ones, which a switch with a smaller MTU passes. Each end names a page for the
 * other's probe. A device's endpoints share one, and nothing else is ever kept in it.
 */
#ifndef TRANSPORTS_RDMA_MTU_PROBE_H
#define TRANSPORTS_RDMA_MTU_PROBE_H

#include "rdma/endpoint/endpoint.h"

/* Both do nothing on iWARP, where TCP finds the path's MTU. */
shunt_status rc_probe_page_hold(struct rc_endpoint *endpoint);
void rc_probe_page_release(struct rc_endpoint *endpoint);

/* Tells the peer of the endpoint's page. */
void rc_probe_page_name(const struct rc_endpoint *endpoint, struct rc_private_data *data);

/*
 * Fills in a probe for a QP that is ready to send: a READ if it serves them, and else a WRITE.
 * False if either end has no page.
 */
bool rc_mtu_probe_make(const struct rc_endpoint *endpoint, struct ibv_send_wr *request,
                       struct ibv_sge *piece);

/* Sets the last error for a probe that was not answered in the endpoint's time. */
shunt_status rc_mtu_probe_failed(const struct rc_endpoint *endpoint);

#endif
