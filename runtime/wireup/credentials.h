/* A channel's or a server's credentials, from its options or else the settings. */
#ifndef WIREUP_CREDENTIALS_H
#define WIREUP_CREDENTIALS_H

#include <shunt/transport.h>

/* Zeroed is none. Copies share the keys. */
struct credentials {
    const shunt_tls_ops *tls;
    void *keys;
    char server_name[256]; /* empty: the address's host */
    bool trust_fabric;
};

/* `given` may be NULL. Loads the tls plugin only if there are any. `host` is keyring_get()'s. */
shunt_status credentials_load(struct credentials *credentials, const shunt_credentials *given,
                              bool is_server, shunt_host *host);

/* After the last handshake. */
void credentials_release(struct credentials *credentials);

#endif
