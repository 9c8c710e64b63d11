/* What the two halves of a dial share: dial.c gets a first lane, and dial_lanes.c the best one. */
#ifndef WIREUP_DIAL_STATE_H
#define WIREUP_DIAL_STATE_H

#include "base/error.h"
#include "wireup/dial.h"
#include "wireup/hello.h"

struct attempt {
    struct dial *dial;
    const char *name; /* of the connection manager */
    shunt_lane *lane;
    bool has_said_hello;
};

struct dial {
    struct site *site;
    const struct plan *plan;
    struct endpoint endpoint;
    void (*done)(void *owner, const struct dial_result *result);
    void *owner;
    struct timer timeout;
    struct whereabouts here;

    struct names managers;
    struct attempt attempts[NAMES_MAX];
    size_t attempt_count;
    struct timer head_start;
    bool was_refused; /* one of them failed for its credentials */

    shunt_lane *first;
    const char *first_name;
    struct terms terms;
    shunt_peer peer;
    size_t choice;         /* the lane in the plan that is being asked for */
    shunt_lane *candidate; /* that lane, once it has been joined */
    bool has_proved;
    uint8_t client_secret[SECRET_SIZE], server_secret[SECRET_SIZE];

    char problems[ERROR_TEXT_MAX / 2]; /* for the error, should nothing work */
    char trail[3 * ERROR_TEXT_MAX];
};

/* Notes and logs that a connection manager or a lane is passed over. */
void dial_pass_over(struct dial *dial, const char *what, const char *name, const char *why,
                    shunt_log_level level);

/* These end the dial. `lane` is `first` or `candidate`. */
void dial_succeed(struct dial *dial, shunt_lane *lane);
void dial_fail(struct dial *dial, shunt_status status, const char *format, ...) SHUNT_PRINTF(3, 4);

/* The first of the plan's lanes, from `index` on, that encryption allows; else their count. */
size_t dial_next_allowed(const struct plan *plan, size_t index);

/* Commits the ASK for the plan's first allowed lane, which travels with the HELLO. */
bool dial_write_first_ask(const struct dial *dial, shunt_lane *lane);

/* Takes over `first`, on which the WELCOME has come. */
void dial_choose_lane(struct dial *dial);

#endif
