/* A server's listeners. They live on one worker, and pass each client to the least busy worker. */
#ifndef API_ACCEPTOR_H
#define API_ACCEPTOR_H

#include "api/server_worker.h"

struct acceptor {
    struct transport_set *transports;
    struct server_counts *counts;
    struct method_table *method_table;
    struct server_worker *workers;
    size_t worker_count, next_worker;
    struct wireup_config config;      /* before an address's demand */
    struct listen_address *addresses; /* one for each listen, oldest first */
    mode_t socket_mode; /* of the unix sockets that it makes; 0 leaves it to the umask */
    bool is_paused;
    bool is_held; /* paused whatever the handshakes, from the next acceptor_review() on */
};

/* shunt_server_listen() */
shunt_status acceptor_listen(struct acceptor *acceptor, const char *address);

/* shunt_server_address() */
const char *acceptor_address(const struct acceptor *acceptor, size_t index);

bool acceptor_has_inherited(const struct acceptor *acceptor);

/* Takes clients in again if handshakes have dropped below their limit. */
void acceptor_review(struct acceptor *acceptor);

/* Closes the listeners. The addresses, and the configs that handshakes use, stay. */
void acceptor_close(struct acceptor *acceptor);

void acceptor_destroy(struct acceptor *acceptor);

#endif
