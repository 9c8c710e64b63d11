/* A server's listeners. They live on one worker, and pass each client to the least busy shard. */
#ifndef API_ACCEPTOR_H
#define API_ACCEPTOR_H

#include "api/shard.h"

struct acceptor {
    struct site *site;
    struct census *census;
    struct catalog *catalog;
    struct shard *shards;
    size_t shard_count, next_shard;
    struct plan plan;         /* before an address's demand */
    struct station *stations; /* one for each listen, oldest first */
    bool is_paused;
    bool is_held; /* paused whatever the handshakes, from the next acceptor_review() on */
};

/* shunt_server_listen() */
shunt_status acceptor_listen(struct acceptor *acceptor, const char *address);

/* shunt_server_address() */
const char *acceptor_address(const struct acceptor *acceptor, size_t index);

/* Takes clients in again if handshakes have dropped below their limit. */
void acceptor_review(struct acceptor *acceptor);

/* Closes the listeners. The addresses, and the plans that handshakes use, stay. */
void acceptor_close(struct acceptor *acceptor);

void acceptor_destroy(struct acceptor *acceptor);

#endif
