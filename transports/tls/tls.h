/*
 * TLS 1.3 by OpenSSL: keys.c reads the credentials, psk.c handles pre-shared keys, session.c runs
 * it, names.c checks names, and reasons.c words its errors.
 */
#ifndef TRANSPORTS_TLS_H
#define TRANSPORTS_TLS_H

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "support.h"

enum {
    TLS_PSKS_MAX = 8
};

struct tls_psk {
    size_t size;
    uint8_t bytes[64];
};

struct tls_keys {
    shunt_host *host;
    SSL_CTX *context;
    bool is_server;
    size_t psk_count; /* 0 with certificates */
    struct tls_psk psks[TLS_PSKS_MAX];
};

struct tls_session {
    shunt_host *host;
    const struct tls_keys *keys; /* only during the handshake */
    size_t psk_index;
    SSL *ssl;
    shunt_tls_wire *wire;
    uint32_t records; /* sent under the present key */
    bool is_http2;
    bool is_updating;
    size_t update_size;
    char update[64]; /* the record that announces a new key, until the next one is sent */
};

shunt_status tls_load(shunt_host *host, const shunt_credentials *credentials, bool is_server,
                      void **keys);
shunt_status tls_load_with_memory(shunt_host *host, const shunt_credentials *credentials,
                                  bool is_server, void **keys);
void tls_unload(void *keys);
shunt_status tls_check_dates(void *keys, const char *source);

bool tls_parse_psks(struct tls_keys *keys, const uint8_t *text, size_t size);
void tls_use_psks(struct tls_keys *keys);

/*
 * OpenSSL's verify callbacks. A name that a handler could not be given is X509_V_ERR_CERT_REJECTED,
 * and one outside an authority's constraints X509_V_ERR_PERMITTED_VIOLATION.
 */
int tls_check_client(int is_good, X509_STORE_CTX *chain);
int tls_check_server(int is_good, X509_STORE_CTX *chain);

/* OpenSSL's callback for ALPN. */
int tls_select_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                        const unsigned char *offered, unsigned size, void *arg);

/* A client's name: GEN_URI, GEN_DNS or, for a common name, GEN_DIRNAME. 0 if it has no good one. */
int tls_find_name(const X509 *certificate, char name[SHUNT_PEER_NAME_MAX]);

/* Sets the last error for a failed session, and empties OpenSSL's queue of errors. */
shunt_status tls_explain(const struct tls_session *session);

/* The oldest error in that queue, which it empties. Static. */
const char *tls_take_reason(void);

#endif
