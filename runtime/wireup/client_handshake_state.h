/* What the two halves of a handshake share: client_handshake.c gets a first lane, and
 * client_lanes.c the best one. */
#ifndef WIREUP_CLIENT_HANDSHAKE_STATE_H
#define WIREUP_CLIENT_HANDSHAKE_STATE_H

#include "base/error.h"
#include "wireup/client_handshake.h"
#include "wireup/hello.h"

struct attempt {
    struct client_handshake *handshake;
    const char *name; /* of the connection manager */
    shunt_lane *lane;
    bool has_sent_hello;
};

struct client_handshake {
    struct transport_set *transports;
    const struct wireup_config *config;
    struct endpoint endpoint;
    void (*done)(void *owner, const struct handshake_result *result);
    void *owner;
    struct timer timeout;
    struct host_identity here;

    struct names managers;
    struct attempt attempts[NAMES_MAX];
    size_t attempt_count;
    struct timer head_start;
    bool was_refused; /* one of them failed for its credentials */

    shunt_lane *first;
    const char *first_name;
    struct conn_params params;
    shunt_peer peer;
    size_t choice;         /* the lane in the config that is being asked for */
    shunt_lane *candidate; /* that lane, once it has been joined */
    bool has_proved;
    uint8_t client_secret[SECRET_SIZE], server_secret[SECRET_SIZE];

    char problems[ERROR_TEXT_MAX / 2]; /* for the error, should nothing work */
    char trace[3 * ERROR_TEXT_MAX];
};

/* Notes and logs that a connection manager or a lane is passed over. */
void client_handshake_pass_over(struct client_handshake *handshake, const char *what,
                                const char *name, const char *why, shunt_log_level level);

/* These end the handshake. `lane` is `first` or `candidate`. */
void client_handshake_succeed(struct client_handshake *handshake, shunt_lane *lane);
void client_handshake_fail(struct client_handshake *handshake, shunt_status status,
                           const char *format, ...) SHUNT_PRINTF(3, 4);

/* The first of the config's lanes, from `index` on, that encryption allows; else their count. */
size_t client_handshake_next_allowed(const struct wireup_config *config, size_t index);

/* Commits the ASK for the config's first allowed lane, which travels with the HELLO. */
bool client_handshake_write_first_ask(const struct client_handshake *handshake, shunt_lane *lane);

/* Takes over `first`, on which the WELCOME has come. */
void client_handshake_choose_lane(struct client_handshake *handshake);

#endif
