/*
 * The table of the `tls` plugin, which keeps OpenSSL out of libshunt. Shunt runs a session over a
 * connection's first lane, whatever that is, and moves it to an upgrade that may leave the host.
 * No other transport needs this.
 */
#ifndef SHUNT_TRANSPORT_TLS_H
#define SHUNT_TRANSPORT_TLS_H

#include <shunt/security.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_host;

#define SHUNT_TLS_RECORD_MAX 16384
#define SHUNT_PEER_NAME_MAX 256 /**< with its NUL */

/** A session's ciphertext. Shunt owns it. */
typedef struct shunt_tls_wire {
    shunt_bytes input; /**< what has come; the session takes from its start */
    /** Takes some of the bytes and says how many; 0 while the lane is full. */
    size_t (*send)(struct shunt_tls_wire *wire, const void *data, size_t size);
} shunt_tls_wire;

typedef struct shunt_tls_outcome {
    shunt_proof proof;                   /**< the peer's */
    char peer_name[SHUNT_PEER_NAME_MAX]; /**< of its certificate */
    const char *cipher;                  /**< static */
} shunt_tls_outcome;

/**
 * WOULD_BLOCK asks for more input or room, and has no text. Any other failure ends the session:
 * UNAUTHENTICATED where either end turned the other down. Texts call the peer "it".
 */
typedef struct shunt_tls_ops {
    uint32_t size;

    /** Reads the files, whose combination has been checked. Any thread may use the result. */
    shunt_status (*load)(struct shunt_host *host, const shunt_credentials *credentials,
                         bool is_server, void **keys);
    /** Sessions may remain, but none is in its handshake unless `load_with_memory` made these. */
    void (*unload)(void *keys);

    /** `server_name` is NULL on a server. */
    shunt_status (*open)(void *keys, const char *server_name, shunt_tls_wire *wire, void **session);
    void (*close)(void *session);
    shunt_status (*handshake)(void *session, shunt_tls_outcome *outcome);
    /** Sends one record. After WOULD_BLOCK it must be given the same bytes again. */
    shunt_status (*write)(void *session, const void *data, size_t size);
    /** Gives one whole record. */
    shunt_status (*read)(void *session, uint8_t data[SHUNT_TLS_RECORD_MAX], size_t *size);

    /**
     * Optional, before the handshake: makes the session one that HTTP/2 peers expect, with ALPN
     * "h2", with SNI, and with TLS 1.2 allowed. A peer that ends it gives END_OF_STREAM.
     */
    shunt_status (*use_http2)(void *session);

    /**
     * Optional: as `load`, for credentials of which some or all are in memory. Without it Shunt
     * refuses those. `load` must not look for them, since an older libshunt has no such members.
     * Where it exists Shunt loads everything by it, and again when a file changes. It may then
     * unload the older keys amid their handshakes, which must go on.
     */
    shunt_status (*load_with_memory)(struct shunt_host *host, const shunt_credentials *credentials,
                                     bool is_server, void **keys);

    /**
     * Optional: frees what the TLS library keeps for the calling thread, which may load again
     * later. Shunt calls it on its thread that reloads keys, which an exit does not wait to end.
     */
    void (*clean_thread)(void);

    /**
     * Optional: FAILED_PRECONDITION if this end's certificate has expired or is not valid yet, and
     * OK if there is none. The error says that it is in `source`. Any thread.
     */
    shunt_status (*check_dates)(void *keys, const char *source);
} shunt_tls_ops;

#ifdef __cplusplus
}
#endif
#endif
