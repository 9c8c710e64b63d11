/*
 * A lane that runs TLS over another. It raises `writable` once the peer has proved itself, and no
 * frame before that. Ciphertext travels in TLS frames. A record holds whole frames, each after its
 * size as a uint16, so the frames of a round share one. After `carry_bytes` it is plain TLS.
 */
#ifndef WIREUP_SECURE_LANE_H
#define WIREUP_SECURE_LANE_H

#include "conn/connection.h"
#include "wireup/credentials.h"

/* Replaces `*lane`, or closes it later and fails. `server_name` is NULL on a server. */
shunt_status secure_lane_wrap(struct scheduler *scheduler, const struct credentials *credentials,
                              const char *server_name, shunt_lane **lane);

/*
 * Continues the session on `next`, which it takes over, and lets go of the lane beneath, which the
 * peer may have closed. Each end must have read all that the other sent there. False, and nothing
 * changes, if the session has failed or has more to send.
 */
bool secure_lane_move(shunt_lane *lane, shunt_lane *next);

/* These take any lane. */

/* Whether the lane beneath has connected, and has taken some of the handshake. */
bool secure_lane_has_started(const shunt_lane *lane);

/* Whether it failed because one end refused the other. `failed` may then be raised again. */
bool secure_lane_was_refused(const shunt_lane *lane);

/* Zeroed for a lane without TLS. */
shunt_tls_outcome secure_lane_outcome(const shunt_lane *lane);

/* Gives the lane beneath, and lets go of TLS. NULL if ciphertext is still waiting for room. */
shunt_lane *secure_lane_unwrap(shunt_lane *lane);

#endif
