/* Who may call: credentials for TLS 1.3, and what they proved. docs/security.md has the rest. */
#ifndef SHUNT_SECURITY_H
#define SHUNT_SECURITY_H

#include <shunt/status.h>
#include <shunt/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A pre-shared key, or certificates, but not both. NULL members are unset, and an empty or
 * blank one is an error. As an option, this struct replaces all five settings. Shunt reads the
 * files and the memory when it makes the channel or server, which then never talks to a peer
 * without TLS. Files that change later are used for new connections within 5 s; if they cannot be
 * used, or only the old certificate is within its dates, Shunt warns and keeps the old ones.
 */
typedef struct shunt_credentials {
    uint32_t size;
    /**
     * SHUNT_PSK_FILE: up to 8 keys of 32 to 128 hex digits, one a line. A client offers the first,
     * and a server accepts any.
     */
    const char *psk_file;
    const char *cert_file; /**< SHUNT_CERT_FILE: this end's chain, in PEM. A server needs one. */
    const char *key_file;  /**< SHUNT_KEY_FILE: its private key, unless `cert_file` has that */
    /**
     * SHUNT_CA_FILE: the authorities to trust. A client needs it. A server that has it admits only
     * clients whom they have certified.
     */
    const char *ca_file;
    /** SHUNT_SERVER_NAME: what a server's certificate must name, in place of the address's host. */
    const char *server_name;
    /** Turns TLS off, whatever the environment says. Otherwise giving no credential is an error. */
    bool without_tls;
    uint8_t reserved[7]; /**< ignored */
    /**
     * As SHUNT_REQUIRE_ENCRYPTION=no: if the peer trusts the fabric too, a lane such as rdma leaves
     * TLS after the handshake, and moves bulk without copying it.
     * SHUNT_REQUIRE_ENCRYPTION=yes and the `require_encryption` option overrule this.
     */
    bool trust_fabric;
    /**
     * Each of these four holds what its file would, and takes that file's place; you may mix the
     * two kinds. One is unset if its `data` is NULL and its `size` 0. Shunt keeps no pointer to
     * them, so you may wipe them once the channel or server is made.
     */
    shunt_str psk_hex;
    shunt_str cert_pem;
    shunt_str key_pem;
    shunt_str ca_pem;
} shunt_credentials;

/** C only: `SHUNT_CHANNEL_OPTIONS(.credentials = SHUNT_CREDENTIALS(.psk_file = path))`. */
#define SHUNT_CREDENTIALS(...) \
    (&(shunt_credentials){.size = sizeof(shunt_credentials), __VA_ARGS__})

typedef enum shunt_proof {
    SHUNT_PROOF_NONE = 0, /**< there is no TLS, or the server asks for no certificate */
    SHUNT_PROOF_PSK = 1,
    SHUNT_PROOF_CERTIFICATE = 2,
} shunt_proof;

/** Which credential the client has proved that it has. */
SHUNT_API shunt_proof shunt_request_peer_proof(const shunt_request *rq);

/**
 * The name in the client's certificate: its first URI or DNS alternative name, else its common
 * name. Its host is within the name constraints of every authority above it, and under such an
 * authority it is never a common name. It has at most 255 bytes and no control characters. NULL
 * without a certificate.
 */
SHUNT_API const char *shunt_request_peer_name(const shunt_request *rq);

#ifdef __cplusplus
}
#endif
#endif
