/* Which transports one end will use, and on what limits: its address, options and settings. */
#ifndef WIREUP_CONFIG_H
#define WIREUP_CONFIG_H

#include "process/settings.h"
#include "wireup/address.h"
#include "wireup/credentials.h"

enum {
    NAMES_MAX = 8
};

struct names {
    size_t count;
    char of[NAMES_MAX][TRANSPORT_NAME_MAX];
};

/* What an end's hello says of TLS on lanes that would otherwise go without, such as rdma. */
enum tls_stance {
    TLS_CANNOT_KEEP, /* it says nothing */
    TLS_KEEPS,
    TLS_KEEPS_IF_ASKED, /* it trusts the fabric */
};

/* gRPC takes a connection of its own, so it is no lane that a handshake could ask for. */
enum grpc_use {
    GRPC_NEVER,
    GRPC_IF_NEEDED, /* with a peer that is not Shunt's */
    GRPC_FIRST,
};

struct wireup_config {
    struct names lanes, wireup; /* best first; without grpc, so `lanes` may be empty */
    enum grpc_use grpc;
    bool wireup_was_chosen;     /* by the user, rather than left to Shunt */
    bool wireup_is_demanded;    /* by a NAME:// address */
    bool listener_is_inherited; /* a server's */
    char lanes_origin[64];      /* such as "SHUNT_LANES" or "shm://" */
    size_t max_message;
    uint32_t stream_window;
    uint32_t max_calls;
    shunt_time handshake_timeout;
    shunt_time wireup_delay;
    struct credentials credentials;
    enum encryption encryption;
    bool trusts_fabric;
    /* What lets calls leave the host in the clear despite credentials, for the log; else empty. */
    char plaintext_origin[64];
};

/* `lanes` is the option, or NULL. The caller sets `handshake_timeout`. */
shunt_status wireup_config_init(struct wireup_config *config, const struct settings *settings,
                                const char *lanes);

/* Loads the credentials, which the caller releases. */
shunt_status wireup_config_secure(struct wireup_config *config, const shunt_credentials *given,
                                  bool is_server, shunt_host *host);

enum tls_stance wireup_config_stance(const struct wireup_config *config);

/* Whether the credentials forbid anything to leave the host in the clear, towards such a peer. */
bool wireup_config_requires_encryption(const struct wireup_config *config, enum tls_stance peer);

/* Whether encryption rules out this transport, as a lane and as a connection manager. */
bool wireup_config_rules_out(const struct wireup_config *config, enum tls_stance peer,
                             const char *name);

/* Why it does, and the remedy. */
const char *wireup_config_why_ruled_out(const struct wireup_config *config);

/* Whether TLS goes on over a lane of this transport, with bulk as frames. */
bool wireup_config_keeps_tls(const struct wireup_config *config, enum tls_stance peer,
                             const char *name);

/* Warns if the lane that a connection has settled on carries plaintext despite the credentials. */
void wireup_config_warn_of_plaintext(const struct wireup_config *config, const shunt_lane *lane,
                                     const char *peer);

/* Whether TLS only opens a first lane of this transport, and calls then go in the clear. */
bool wireup_config_leaves_tls(const struct wireup_config *config, enum tls_stance peer,
                              const char *manager);

/* Keeps only the transport of a NAME:// address, unless `name` is empty. */
shunt_status wireup_config_demand(struct wireup_config *config, const char *name, bool is_server);

/* The connection managers for an endpoint. */
struct names wireup_config_managers(const struct wireup_config *config,
                                    const struct endpoint *endpoint);

/* False unless it is at most NAMES_MAX plain names, between commas or blanks. */
bool names_parse(const char *text, struct names *names);
/* Does nothing if it is there already, or they are full. */
void names_add(struct names *names, const char *name);

bool names_have(const struct names *names, const char *name);

/* Whether SHUNT_LANES has it when nobody sets that. */
bool lane_is_default(const char *name);

#endif
