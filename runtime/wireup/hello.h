/* The HELLO and the WELCOME: each end's versions, limits and host identity. */
#ifndef WIREUP_HELLO_H
#define WIREUP_HELLO_H

#include "wire/fields.h"
#include "wireup/config.h"

enum {
    PROTOCOL_OLDEST = 1,
    PROTOCOL_NEWEST = 1
};

/* Where this thread runs. Zero is what could not be found out, and is not sent. */
struct host_identity {
    char boot_id[36];
    uint64_t pid_namespace, net_namespace, time_namespace;
};

void host_identity_find(struct host_identity *here);

void hello_compose(struct fields *fields, enum frame_type type, const struct wireup_config *config,
                   const struct host_identity *here);

enum tls_stance hello_stance(const struct fields *fields);

/*
 * Sets all of `params` but its `peer`, and all of `peer` but the lane. FAILED_PRECONDITION, in
 * words that suit either end, if the two share no version or a field that must be there is not.
 */
shunt_status hello_settle(const struct fields *fields, const struct wireup_config *config,
                          const struct host_identity *here, struct conn_params *params,
                          shunt_peer *peer);

/*
 * On a lane whose peer the kernel vouches for, replaces what the hello said. A claim to be
 * elsewhere stands, since the kernel would speak of a proxy. Call it before the peer's pid can be
 * reused.
 */
void pid_namespace_verify(shunt_peer *peer, const shunt_lane *lane);

#endif
