/* Whether a peer is in this process's PID namespace, by the kernel's word and not its own. */
#ifndef WIREUP_PID_NAMESPACE_H
#define WIREUP_PID_NAMESPACE_H

#include <shunt/transport.h>

/*
 * On a lane whose peer the kernel vouches for, replaces what the hello said. A claim to be
 * elsewhere stands, since the kernel would speak of a proxy. Call it before the peer's pid can be
 * reused.
 */
void pid_namespace_verify(shunt_peer *peer, const shunt_lane *lane);

#endif
