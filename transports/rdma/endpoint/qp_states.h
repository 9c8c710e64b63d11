/* The attributes with which a QP goes through its states. */
#ifndef TRANSPORTS_RDMA_QP_STATES_H
#define TRANSPORTS_RDMA_QP_STATES_H

#include "rdma/endpoint/endpoint.h"

/* To INIT, RTR or RTS. The move to RTR settles the endpoint's `mtu`. */
shunt_status rc_qp_move(struct rc_endpoint *endpoint, enum ibv_qp_state state);

static inline unsigned rc_mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

#endif
