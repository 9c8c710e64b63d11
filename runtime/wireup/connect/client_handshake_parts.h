/* What the files of a client's handshake share. */
#ifndef WIREUP_CONNECT_CLIENT_HANDSHAKE_PARTS_H
#define WIREUP_CONNECT_CLIENT_HANDSHAKE_PARTS_H

#include "base/error.h"
#include "wireup/connect/client_handshake.h"
#include "wireup/grpc_wireup.h"
#include "wireup/hello.h"

struct attempt {
    struct client_handshake *handshake;
    const char *name; /* of the connection manager, or "grpc" */
    shunt_lane *lane;
    const shunt_lane *secure; /* `lane`, or what lies beneath its gRPC */
    bool has_sent_hello, has_asked, has_redialled;
    enum opening opening; /* of a server that is not Shunt's */
};

struct client_handshake {
    struct transport_set *transports;
    const struct wireup_config *config;
    struct endpoint endpoint;
    handshake_done_fn *done;
    void *owner;
    struct timer timeout;
    struct host_identity here;
    char problems[ERROR_TEXT_MAX / 2]; /* for the error, should nothing work */
    char trace[3 * ERROR_TEXT_MAX];

    /* manager_race.c */
    struct names managers;
    struct attempt attempts[NAMES_MAX];
    size_t attempt_count;
    struct timer head_start;
    bool was_refused; /* one of them failed for its credentials */

    /* What the race has settled. */
    shunt_lane *first;
    const char *first_name;
    struct conn_params params;
    shunt_peer peer;
    enum tls_stance stance; /* the server's; until its welcome, the least that it may be */

    /* lane_choice.c */
    size_t choice;                    /* the lane in the config that is being asked for */
    shunt_lane *candidate;            /* that lane, once it has been joined */
    const shunt_upgrade_ops *upgrade; /* the candidate's */
    unsigned other_paths;             /* that have been asked for */
    bool has_proved;
    uint8_t client_secret[SECRET_SIZE], server_secret[SECRET_SIZE];
};

static inline const char *lane_choice_name(const struct client_handshake *handshake)
{
    return handshake->config->lanes.of[handshake->choice];
}

/* Adds a line to the trace. */
void client_handshake_note(struct client_handshake *handshake, const char *format, ...)
    SHUNT_PRINTF(2, 3);

/* Notes and logs that a connection manager or a lane is not used. */
void client_handshake_pass_over(struct client_handshake *handshake, const char *what,
                                const char *name, const char *why, shunt_log_level level);

/* Either frees the handshake. `lane` is `first` or `candidate`. */
void client_handshake_succeed(struct client_handshake *handshake, shunt_lane *lane);
void client_handshake_fail(struct client_handshake *handshake, shunt_status status,
                           const char *format, ...) SHUNT_PRINTF(3, 4);

/* ---- manager_race.c ---- */

/* The first connection manager starts at the worker's next progress. */
void manager_race_start(struct client_handshake *handshake);

/* What went wrong, should time run out before there is a first lane. */
const char *manager_race_explain_timeout(const struct client_handshake *handshake);

/* ---- lane_choice.c ---- */

/* The ASK that travels with the HELLO. False if only the WELCOME can allow the best lane. */
bool lane_choice_compose_early_ask(struct client_handshake *handshake, struct fields *ask);

/* Takes the first lane's events, after the WELCOME. */
void lane_choice_start(struct client_handshake *handshake, bool has_asked);

#endif
