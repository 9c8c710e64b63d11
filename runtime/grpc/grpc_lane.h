/*
 * gRPC as a lane. It takes the frames that a connection commits and gives their meaning to the grpc
 * plugin, and it raises frames for what the plugin reports, as a Shunt peer would have sent them.
 *
 * HTTP/2 holds back each stream by itself, so this lane is never full and takes frames whole. It
 * therefore charges the connection's budgets for what it keeps, in both directions.
 */
#ifndef GRPC_GRPC_LANE_H
#define GRPC_GRPC_LANE_H

#include "conn/connection.h"

/*
 * Replaces `*lane`, which carries bytes, or closes it later and fails. `authority` is NULL on a
 * server. The new lane raises `writable` once the peer has spoken. A server's owner must
 * hand it on inside that event. Only a client_conn or a server_conn with these `params` can take
 * it.
 */
shunt_status grpc_lane_wrap(struct scheduler *scheduler, shunt_host *host,
                            const shunt_grpc_ops *grpc, const struct conn_params *params,
                            const char *authority, shunt_lane **lane);

/* As `holds_frames`, but for one call, whose frames may also wait for the peer's window. */
bool grpc_lane_holds_frames_of(shunt_lane *lane, uint32_t slot);

/* Whether a client's lane has been told that its server is shutting down. */
bool grpc_lane_has_goaway(shunt_lane *lane);

#endif
