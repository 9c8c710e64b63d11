/* What the files of a server's handshake share. */
#ifndef WIREUP_ACCEPT_SERVER_HANDSHAKE_PARTS_H
#define WIREUP_ACCEPT_SERVER_HANDSHAKE_PARTS_H

#include "sched/timeout.h"
#include "wire/fields.h"
#include "wireup/accept/server_handshake.h"

enum stage {
    AWAITING_HELLO,
    CHOOSING,
    AWAITING_PLAINTEXT, /* inside plain TLS, to tell gRPC from HTTP/1 */
    AWAITING_SETTINGS,  /* of a gRPC client */
    SCRAPING,
    REFUSED
};

struct server_handshake {
    struct list link;
    struct handshake_set *handshakes;
    const struct wireup_config *config;
    const char *manager, *refusal;
    struct timeout timeout;
    enum stage stage;
    uint64_t advanced_at; /* the tick of its arrival, and then of its hello */
    unsigned ask_count;
    char asked[2 * TRANSPORT_NAME_MAX]; /* the lane that it asked for last */
    shunt_lane *first;
    shunt_lane *beneath_grpc;
    struct scrape *scrape;
    shunt_lane *wire;                 /* `first`, or what lies beneath its TLS */
    shunt_lane *candidate;            /* the lane that was offered */
    const shunt_upgrade_ops *upgrade; /* its transport's */
    bool has_proved;
    bool has_closed_first;           /* the client has, having chosen the candidate */
    enum tls_stance stance;          /* the client's */
    uint8_t secrets[2][SECRET_SIZE]; /* the client's and the server's */
    struct conn_params params;
    shunt_peer peer;
};

/* Either frees the handshake. `*chosen` is `first` or `candidate`; NULL if there is no lane. */
void server_handshake_finish(struct server_handshake *handshake, shunt_lane **chosen);
void server_handshake_fail(struct server_handshake *handshake, const char *why, bool fault);

/* The client closes. Were the server to, the refusal might be lost on the way. */
void server_handshake_note_refusal(struct server_handshake *handshake, const char *why);

/* The first lane's `frame` event. It ignores what a client sends after a refusal. */
void server_handshake_on_frame(shunt_lane *lane, const void *data, size_t size);

/* ---- foreign_client.c ---- */

/* The first lane's `foreign` event. */
void foreign_client_start(shunt_lane *lane, const void *data, size_t size);

#endif
