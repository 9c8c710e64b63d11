#include "wireup/client_handshake.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"
#include "grpc/grpc_lane.h"
#include "process/log.h"
#include "wireup/grpc_wireup.h"
#include "wireup/hello.h"
#include "wireup/secure_lane.h"
#include "wireup/upgrade_notes.h"

enum {
    OTHER_PATHS_MAX = 2
};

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

    struct names managers;
    struct attempt attempts[NAMES_MAX];
    size_t attempt_count;
    struct timer head_start;
    bool was_refused; /* one of them failed for its credentials */

    shunt_lane *first;
    const char *first_name;
    struct conn_params params;
    shunt_peer peer;
    enum tls_stance stance; /* the server's; until its welcome, the least that it may be */
    size_t choice;          /* the lane in the config that is being asked for */
    shunt_lane *candidate;  /* that lane, once it has been joined */
    const shunt_upgrade_ops *upgrade; /* the candidate's */
    unsigned other_paths;             /* that have been asked for */
    bool has_proved;
    uint8_t client_secret[SECRET_SIZE], server_secret[SECRET_SIZE];

    char problems[ERROR_TEXT_MAX / 2]; /* for the error, should nothing work */
    char trace[3 * ERROR_TEXT_MAX];
};

SHUNT_PRINTF(2, 3)
static void note(struct client_handshake *handshake, const char *format, ...)
{
    char line[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    text_append(handshake->trace, sizeof handshake->trace, "  %s\n", line);
}

/* Notes and logs that a connection manager or a lane is not used. */
static void pass_over(struct client_handshake *handshake, const char *what, const char *name,
                      const char *why, shunt_log_level level)
{
    note(handshake, "%s %s: not used: %s", what, name, why);
    text_append(handshake->problems, sizeof handshake->problems, "%s%s: %s",
                handshake->problems[0] ? "; " : "", name, why);
    if (level == SHUNT_LOG_WARN)
        level = warning_level(handshake->transports->scheduler);
    log_line(level, "%s: %s %s is not used: %s", handshake->endpoint.text, what, name, why);
}

static void stop(struct client_handshake *handshake)
{
    struct scheduler *scheduler = handshake->transports->scheduler;

    timer_stop(&handshake->timeout);
    timer_stop(&handshake->head_start);
    for (size_t i = 0; i < handshake->attempt_count; i++)
        lane_abandon(scheduler, handshake->attempts[i].lane);
    lane_abandon(scheduler, handshake->first);
    lane_abandon(scheduler, handshake->candidate);
}

void client_handshake_cancel(struct client_handshake *handshake)
{
    stop(handshake);
    free(handshake);
}

static const char *choice_name(const struct client_handshake *handshake)
{
    return handshake->config->lanes.of[handshake->choice];
}

static void note_bulk_in_tls(struct client_handshake *handshake, const shunt_lane *lane)
{
    const shunt_transport *transport;

    if (lane_is_encrypted(lane) && transport_find(choice_name(handshake), &transport) == SHUNT_OK &&
        transport->bulk)
        pass_over(handshake, "bulk lane", lane->name,
                  "it is not encrypted, so bulk goes as frames inside TLS; if the fabric is "
                  "trusted, set SHUNT_REQUIRE_ENCRYPTION=no at both ends",
                  SHUNT_LOG_INFO);
}

/* `lane` is `first` or `candidate`. */
static void succeed(struct client_handshake *handshake, shunt_lane *lane)
{
    const char *encryption = !handshake->params.tls.cipher                   ? ""
                             : lane_is_encrypted(lane) || lane_is_grpc(lane) ? ", encrypted"
                                                                             : ", not encrypted";

    *(lane == handshake->first ? &handshake->first : &handshake->candidate) = NULL;
    stop(handshake);
    lane_tell_chosen(lane);
    pid_namespace_verify(&handshake->params.host_identity, lane);
    wireup_config_warn_of_plaintext(handshake->config, lane, handshake->endpoint.text);
    note(handshake, "lane %s: chosen%s%s%s", lane->name, lane->detail[0] ? ", " : "", lane->detail,
         encryption);
    log_line(SHUNT_LOG_INFO, "connected to %s on lane %s%s%s%s", handshake->endpoint.text,
             lane->name, lane->detail[0] ? ", " : "", lane->detail, encryption);
    note_bulk_in_tls(handshake, lane);
    handshake->done(handshake->owner, &(struct handshake_result){lane, &handshake->params,
                                                                 .trace = handshake->trace});
    free(handshake);
}

SHUNT_PRINTF(3, 4)
static void fail(struct client_handshake *handshake, shunt_status status, const char *format, ...)
{
    char why[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(why, sizeof why, format, args);
    va_end(args);
    stop(handshake);
    note(handshake, "failed: %s", why);
    handshake->done(handshake->owner, &(struct handshake_result){
                                          .status = status, .why = why, .trace = handshake->trace});
    free(handshake);
}

/* ---- Asking for one lane after another, until one is accepted or proves itself ---- */

static bool is_ruled_out(const struct client_handshake *handshake, size_t index)
{
    return wireup_config_rules_out(handshake->config, handshake->stance,
                                   handshake->config->lanes.of[index]);
}

static bool is_last_choice(const struct client_handshake *handshake)
{
    for (size_t i = handshake->choice + 1; i < handshake->config->lanes.count; i++)
        if (!is_ruled_out(handshake, i))
            return false;
    return true;
}

static const struct fields *ask_for_choice(struct client_handshake *handshake, struct fields *ask)
{
    const shunt_transport *transport;

    fields_start(ask, FRAME_ASK);
    fields_add_text(ask, FIELD_LANE, choice_name(handshake));
    if (transport_find(choice_name(handshake), &transport) == SHUNT_OK)
        upgrade_notes_announce(ask, transport->upgrade);
    return ask;
}

static shunt_status find_upgrade(struct client_handshake *handshake,
                                 const struct transport_context **opened)
{
    shunt_status status = transport_set_get(handshake->transports, choice_name(handshake), opened);

    if (status == SHUNT_OK && !(*opened)->transport->upgrade)
        return shunt_error(SHUNT_UNAVAILABLE, "it cannot be added to a connection made by %s",
                           handshake->first_name);
    return status;
}

static void ask_from(struct client_handshake *handshake, size_t index)
{
    const struct transport_context *opened;
    struct fields ask;

    for (; index < handshake->config->lanes.count; index++) {
        handshake->choice = index;
        if (is_ruled_out(handshake, index)) {
            pass_over(handshake, "lane", choice_name(handshake),
                      wireup_config_why_ruled_out(handshake->config), SHUNT_LOG_INFO);
            continue;
        }
        if (strcmp(choice_name(handshake), handshake->first_name) != 0 &&
            find_upgrade(handshake, &opened) != SHUNT_OK) {
            pass_over(handshake, "lane", choice_name(handshake), shunt_last_error(),
                      SHUNT_LOG_INFO);
            continue;
        }
        if (!fields_send(ask_for_choice(handshake, &ask), handshake->first))
            fail(handshake, SHUNT_UNAVAILABLE,
                 "the connection broke while a lane was being chosen");
        return;
    }
    fail(handshake, SHUNT_UNAVAILABLE, "no lane that %s allows can be used: %s",
         handshake->config->lanes_origin, handshake->problems);
}

static void give_up_choice(struct client_handshake *handshake, const char *why,
                           shunt_log_level level)
{
    lane_abandon(handshake->transports->scheduler, handshake->candidate);
    handshake->candidate = NULL;
    pass_over(handshake, "lane", choice_name(handshake), why, level);
    ask_from(handshake, handshake->choice + 1);
}

static bool has_other_path(const struct client_handshake *handshake, shunt_lane *lane)
{
    return handshake->other_paths < OTHER_PATHS_MAX &&
           lane->ops->size > offsetof(shunt_lane_ops, has_other_path) &&
           lane->ops->has_other_path && lane->ops->has_other_path(lane);
}

static void ask_for_other_path(struct client_handshake *handshake, const char *why)
{
    lane_abandon(handshake->transports->scheduler, handshake->candidate);
    handshake->candidate = NULL;
    handshake->other_paths++;
    pass_over(handshake, "one path of lane", choice_name(handshake), why, SHUNT_LOG_WARN);
    ask_from(handshake, handshake->choice);
}

static void send_note(shunt_lane *lane, const void *data, size_t size)
{
    upgrade_note_send(((struct client_handshake *)lane->owner)->first, data, size);
}

/* Both ends could have had this lane, so going without it deserves a warning. */
static void on_candidate_failed(shunt_lane *lane, const char *why, bool fault)
{
    (void)fault;
    if (has_other_path(lane->owner, lane))
        ask_for_other_path(lane->owner, why);
    else
        give_up_choice(lane->owner, why, SHUNT_LOG_WARN);
}

static void send_proof(shunt_lane *lane)
{
    struct client_handshake *handshake = lane->owner;
    struct fields proof;

    if (handshake->has_proved)
        return;
    fields_start(&proof, FRAME_PROOF);
    fields_add(&proof, FIELD_CLIENT_SECRET, handshake->client_secret, SECRET_SIZE);
    handshake->has_proved = fields_send(&proof, lane);
}

/* The secrets have shown where the lane leads. Whoever relayed them still lacks the TLS keys. */
static void take_candidate(struct client_handshake *handshake)
{
    if (!wireup_config_keeps_tls(handshake->config, handshake->stance, choice_name(handshake))) {
        succeed(handshake, handshake->candidate);
    } else if (secure_lane_move(handshake->first, handshake->candidate)) {
        handshake->candidate = NULL;
        succeed(handshake, handshake->first);
    } else {
        fail(handshake, SHUNT_UNAVAILABLE, "TLS cannot go on over lane %s", choice_name(handshake));
    }
}

static void on_candidate_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct client_handshake *handshake = lane->owner;
    struct fields frame;

    if (!fields_read(&frame, data, size) || frame.type != FRAME_PROOF ||
        !fields_have_secret(&frame, FIELD_SERVER_SECRET, handshake->server_secret)) {
        on_candidate_failed(lane, "it leads to someone other than the server", true);
        return;
    }
    fields_start(&frame, FRAME_SELECT);
    if (fields_send(&frame, lane))
        take_candidate(handshake);
    else
        on_candidate_failed(lane, "it has no room for the handshake", true);
}

static bool take_secret(const struct fields *offer, enum field_tag tag, uint8_t secret[SECRET_SIZE])
{
    shunt_bytes field = fields_get(offer, tag);

    if (field.size == SECRET_SIZE)
        memcpy(secret, field.data, SECRET_SIZE);
    return field.size == SECRET_SIZE;
}

static void on_offer(struct client_handshake *handshake, const struct fields *offer)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_candidate_frame,
                                             .writable = send_proof,
                                             .failed = on_candidate_failed,
                                             .note = send_note};
    shunt_bytes details = fields_get(offer, FIELD_OFFER);
    const struct transport_context *opened;
    shunt_lane *lane;

    if (!details.data || details.size > SHUNT_OFFER_MAX ||
        !take_secret(offer, FIELD_CLIENT_SECRET, handshake->client_secret) ||
        !take_secret(offer, FIELD_SERVER_SECRET, handshake->server_secret)) {
        give_up_choice(handshake, "the server's offer is malformed", SHUNT_LOG_WARN);
        return;
    }
    if (find_upgrade(handshake, &opened) != SHUNT_OK) {
        give_up_choice(handshake, shunt_last_error(), SHUNT_LOG_INFO);
        return;
    }
    handshake->peer.first_lane = handshake->first;
    handshake->peer.has_tls = lane_is_encrypted(handshake->first);
    handshake->peer.last_choice = is_last_choice(handshake);
    handshake->upgrade = opened->transport->upgrade;
    handshake->peer.takes_notes = upgrade_notes_are_agreed(offer, handshake->upgrade);
    if (handshake->upgrade->join(opened->context, &handshake->peer, details.data, details.size,
                                 &lane) != SHUNT_OK) {
        give_up_choice(handshake, shunt_last_error(), SHUNT_LOG_WARN);
        return;
    }
    handshake->has_proved = false;
    lane_own(handshake->candidate = lane, &events, handshake);
    send_proof(lane);
}

static void on_accepted(struct client_handshake *handshake, const struct fields *accept)
{
    bool leaves_tls = fields_get(accept, FIELD_IN_THE_CLEAR).data != NULL;
    bool may_leave =
        wireup_config_leaves_tls(handshake->config, handshake->stance, handshake->first_name);
    shunt_lane *lane = !leaves_tls ? handshake->first
                       : may_leave ? secure_lane_unwrap(handshake->first)
                                   : NULL;

    if (lane)
        succeed(handshake, handshake->first = lane);
    else
        fail(handshake, SHUNT_UNAVAILABLE, "the server would leave TLS, but lane %s cannot",
             handshake->first_name);
}

static void on_first_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct client_handshake *handshake = lane->owner;
    char reason[ERROR_TEXT_MAX / 2];
    struct fields frame;
    bool is_read = fields_read(&frame, data, size);
    unsigned type = is_read && !handshake->candidate ? frame.type : FRAME_NONE;

    if (is_read &&
        upgrade_note_take(&frame, handshake->upgrade, handshake->candidate, &handshake->peer))
        return;
    if (type == FRAME_OFFER) {
        on_offer(handshake, &frame);
    } else if (type == FRAME_DECLINE) {
        fields_get_text(&frame, FIELD_REASON, reason, sizeof reason);
        give_up_choice(handshake, reason, SHUNT_LOG_INFO);
    } else if (type == FRAME_ACCEPT && strcmp(choice_name(handshake), handshake->first_name) == 0) {
        on_accepted(handshake, &frame);
    } else if (type < FRAME_FIRST_IGNORABLE) {
        fail(handshake, SHUNT_UNAVAILABLE,
             "the server broke the protocol while a lane was being chosen");
    }
}

static void on_first_failed(shunt_lane *lane, const char *why, bool fault)
{
    (void)fault;
    fail(lane->owner, SHUNT_UNAVAILABLE, "%s while a lane was being chosen", why);
}

/* ---- Racing the connection managers for a first lane ---- */

static void drop_attempt(struct attempt *attempt, const char *why)
{
    lane_abandon(attempt->handshake->transports->scheduler, attempt->lane);
    attempt->lane = NULL;
    pass_over(attempt->handshake, "wireup", attempt->name, why, SHUNT_LOG_INFO);
}

static void try_next(struct client_handshake *handshake);
static shunt_status connect_by(struct client_handshake *handshake, struct attempt *attempt);

static void on_foreign(shunt_lane *lane, const void *data, size_t size)
{
    ((struct attempt *)lane->owner)->opening = opening_of_server(data, size);
}

/* A stock server speaks first, but one with TLS may just close on bytes that are not TLS. */
static bool may_speak_grpc(const struct attempt *attempt, bool fault)
{
    if (strcmp(attempt->name, "tcp") != 0)
        return false;
    if (!attempt->handshake->config->credentials.tls)
        return attempt->opening == OPENING_HTTP;
    return attempt->opening != OPENING_OTHER ||
           (!fault && !attempt->has_sent_hello && secure_lane_has_started(attempt->lane));
}

/* With the same credentials, so it never leads from TLS to plaintext. */
static void fall_back_to_grpc(struct client_handshake *handshake)
{
    if (grpc_wireup_check(handshake->config) == SHUNT_OK)
        names_add(&handshake->managers, "grpc");
    else
        pass_over(handshake, "lane", "grpc", shunt_last_error(), SHUNT_LOG_INFO);
}

/* gRPC servers with TLS close without a word on plaintext, and on a missing certificate. */
static const char *advice_for_close(const struct attempt *attempt, const char *why)
{
    const struct credentials *credentials = &attempt->handshake->config->credentials;
    bool is_grpc = strcmp(attempt->name, "grpc") == 0;

    if (!attempt->has_sent_hello && !(is_grpc && strstr(why, "closed the connection")))
        return "";
    if (!credentials->tls)
        return " before it answered the hello; it may not be a Shunt server, or it may be a gRPC "
               "server that needs TLS (SHUNT_CA_FILE)";
    return is_grpc ? " before it spoke gRPC; it may need a client certificate (SHUNT_CERT_FILE)"
                   : " before it answered the hello; it may not be a Shunt server";
}

/* A server that says GOAWAY at once may have a successor on the same socket. */
static bool redial(struct attempt *attempt)
{
    if (attempt->has_redialled || !lane_is_grpc(attempt->lane) ||
        !grpc_lane_has_goaway(attempt->lane))
        return false;
    attempt->has_redialled = true;
    drop_attempt(attempt, "it is shutting down");
    if (connect_by(attempt->handshake, attempt) != SHUNT_OK)
        try_next(attempt->handshake);
    return true;
}

static void on_attempt_failed(shunt_lane *lane, const char *why, bool fault)
{
    struct attempt *attempt = lane->owner;
    struct client_handshake *handshake = attempt->handshake;
    char text[ERROR_TEXT_MAX];

    if (redial(attempt))
        return;

    bool falls_back = may_speak_grpc(attempt, fault);

    handshake->was_refused |= secure_lane_was_refused(attempt->secure);
    snprintf(text, sizeof text, "%s%s", why, fault ? "" : advice_for_close(attempt, why));
    drop_attempt(attempt, text);
    if (falls_back)
        fall_back_to_grpc(handshake);
    try_next(handshake);
}

static void send_hello(shunt_lane *lane)
{
    struct attempt *attempt = lane->owner;
    struct client_handshake *handshake = attempt->handshake;
    struct fields hello, ask;

    if (attempt->has_sent_hello)
        return;
    hello_compose(&hello, FRAME_HELLO, handshake->config, &handshake->here);
    if (!fields_write(&hello, lane))
        return;
    attempt->has_sent_hello = true;
    /* The first ASK travels with the HELLO, unless only the WELCOME can allow its lane. */
    attempt->has_asked = !is_ruled_out(handshake, 0);
    if (!attempt->has_asked || fields_write(ask_for_choice(handshake, &ask), lane))
        lane->ops->flush(lane);
    else
        on_attempt_failed(lane, "the lane has no room for a hello", true);
}

static const char *server_name(const struct client_handshake *handshake)
{
    const char *chosen = handshake->config->credentials.server_name;

    return *chosen ? chosen : *handshake->endpoint.host ? handshake->endpoint.host : "localhost";
}

static void keep_attempt(struct attempt *winner)
{
    struct client_handshake *handshake = winner->handshake;
    char why[80];

    handshake->first = winner->lane;
    handshake->first_name = winner->name;
    winner->lane = NULL;
    timer_stop(&handshake->head_start);
    for (struct attempt *other = handshake->attempts;
         other < handshake->attempts + handshake->attempt_count; other++) {
        snprintf(why, sizeof why, "%s %s",
                 other < winner ? "no answer came before one did by" : "slower than", winner->name);
        if (other->lane)
            drop_attempt(other, why);
    }
    note(handshake, "wireup %s: connected%s%s", winner->name,
         handshake->first->detail[0] ? ", " : "", handshake->first->detail);
    handshake->params.tls = secure_lane_outcome(winner->secure);
    if (handshake->params.tls.proof == SHUNT_PROOF_PSK)
        note(handshake, "tls: the server has the pre-shared key; %s", handshake->params.tls.cipher);
    else if (handshake->params.tls.proof == SHUNT_PROOF_CERTIFICATE)
        note(handshake, "tls: the server has a certificate for %s; %s", server_name(handshake),
             handshake->params.tls.cipher);
}

static void fail_as_refused(struct client_handshake *handshake, const struct fields *refusal)
{
    char reason[ERROR_TEXT_MAX / 2];
    uint64_t status = 0;

    fields_get_text(refusal, FIELD_REASON, reason, sizeof reason);
    fields_get_number(refusal, FIELD_STATUS, &status);
    fail(handshake,
         status > 0 && status <= SHUNT_UNAUTHENTICATED ? (shunt_status)status : SHUNT_UNAVAILABLE,
         "the server refused: %s", reason);
}

static const char *host_identity_text(const shunt_peer *peer)
{
    if (peer->host != SHUNT_MATCH_SAME)
        return peer->host == SHUNT_MATCH_DIFFERENT ? "another host" : "host unknown";
    return peer->net_namespace == SHUNT_MATCH_DIFFERENT ? "this host, another network namespace"
                                                        : "this host";
}

static void on_answer(shunt_lane *lane, const void *data, size_t size)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_first_frame,
                                             .writable = lane_ignore_writable,
                                             .failed = on_first_failed};
    struct attempt *attempt = lane->owner;
    struct client_handshake *handshake = attempt->handshake;
    struct fields answer;

    if (!fields_read(&answer, data, size) ||
        (answer.type != FRAME_WELCOME && answer.type != FRAME_REFUSE)) {
        on_attempt_failed(lane, "it is not a Shunt server: its answer is no welcome", true);
        return;
    }
    if (answer.type == FRAME_WELCOME &&
        wireup_config_rules_out(handshake->config, hello_stance(&answer), attempt->name)) {
        on_attempt_failed(lane, wireup_config_why_ruled_out(handshake->config), true);
        return;
    }
    keep_attempt(attempt);
    if (answer.type == FRAME_REFUSE) {
        fail_as_refused(handshake, &answer);
        return;
    }

    shunt_status status = hello_settle(&answer, handshake->config, &handshake->here,
                                       &handshake->params, &handshake->peer);
    if (status != SHUNT_OK) {
        fail(handshake, status, "%s", shunt_last_error());
        return;
    }
    memcpy(handshake->params.peer, handshake->endpoint.text, sizeof handshake->params.peer);
    note(handshake, "hello: protocol %d; %s; messages up to %zu bytes; %u calls in flight",
         PROTOCOL_NEWEST, host_identity_text(&handshake->peer), handshake->params.max_message,
         handshake->params.max_calls);
    handshake->stance = hello_stance(&answer);
    lane_own(lane, &events, handshake);
    if (!attempt->has_asked)
        ask_from(handshake, 0);
}

static void on_grpc_ready(shunt_lane *lane)
{
    struct attempt *attempt = lane->owner;
    struct client_handshake *handshake = attempt->handshake;

    keep_attempt(attempt);
    memcpy(handshake->params.peer, handshake->endpoint.text, sizeof handshake->params.peer);
    succeed(handshake, lane);
}

static shunt_status dial(struct client_handshake *handshake, const char *manager, shunt_lane **lane)
{
    const struct transport_context *opened;
    shunt_status status = transport_set_get(handshake->transports, manager, &opened);

    if (status != SHUNT_OK)
        return status;
    if (!opened->transport->cm) {
        shunt_error(SHUNT_INVALID_ARGUMENT, "it is not a connection manager");
        return SHUNT_INVALID_ARGUMENT;
    }
    status = opened->transport->cm->connect(opened->context,
                                            (const struct sockaddr *)&handshake->endpoint.address,
                                            handshake->endpoint.length, lane);
    if (status == SHUNT_OK && handshake->config->credentials.tls)
        status = secure_lane_wrap(handshake->transports->scheduler, &handshake->config->credentials,
                                  server_name(handshake), lane);
    return status;
}

static shunt_status connect_by(struct client_handshake *handshake, struct attempt *attempt)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_answer,
                                             .writable = send_hello,
                                             .failed = on_attempt_failed,
                                             .foreign = on_foreign};
    static const shunt_lane_events grpc_events = {
        .size = sizeof grpc_events, .writable = on_grpc_ready, .failed = on_attempt_failed};
    bool is_grpc = strcmp(attempt->name, "grpc") == 0;
    shunt_lane *lane = NULL;
    shunt_status status = dial(handshake, is_grpc ? "tcp" : attempt->name, &lane);

    attempt->secure = lane;
    if (status == SHUNT_OK && is_grpc)
        status = grpc_wireup_wrap(handshake->transports, handshake->config, &handshake->endpoint,
                                  &handshake->params, &lane);
    if (status == SHUNT_OK)
        lane_own(attempt->lane = lane, is_grpc ? &grpc_events : &events, attempt);
    handshake->was_refused |= status == SHUNT_UNAUTHENTICATED;
    return status;
}

/*
 * A manager that uses TCP's ports most likely has a TCP listener at the other end, unless the
 * address names it. Each takes the other's dial for junk, so the second must wait until the first
 * has failed. True in that case.
 */
static bool order_for_shared_port(struct client_handshake *handshake)
{
    struct names *managers = &handshake->managers;
    char *next = managers->of[handshake->attempt_count];

    for (size_t i = handshake->attempt_count + 1; i < managers->count; i++) {
        if (strcmp(managers->of[i], "tcp") != 0 ||
            !transport_set_uses_tcp_port(handshake->transports, next, &handshake->endpoint.address,
                                         false))
            continue;
        if (!handshake->config->wireup_is_demanded) {
            memcpy(managers->of[i], next, sizeof *managers->of);
            memcpy(next, "tcp", sizeof "tcp");
        }
        return true;
    }
    return false;
}

/* Starts the next connection manager that can start. The handshake fails once none is running. */
static void try_next(struct client_handshake *handshake)
{
    while (handshake->attempt_count < handshake->managers.count) {
        struct attempt *attempt = &handshake->attempts[handshake->attempt_count];
        bool shares_port = order_for_shared_port(handshake);

        *attempt = (struct attempt){.handshake = handshake,
                                    .name = handshake->managers.of[handshake->attempt_count++]};
        if (connect_by(handshake, attempt) == SHUNT_OK) {
            if (!shares_port)
                timer_start(handshake->transports->scheduler, &handshake->head_start,
                            handshake->config->wireup_delay);
            return;
        }
        drop_attempt(attempt, shunt_last_error());
    }
    for (size_t i = 0; i < handshake->attempt_count; i++)
        if (handshake->attempts[i].lane)
            return;

    /* With one connection manager, its name says nothing. */
    size_t prefix = handshake->attempt_count == 1 ? strlen(handshake->managers.of[0]) + 2 : 0;
    fail(handshake, handshake->was_refused ? SHUNT_UNAUTHENTICATED : SHUNT_UNAVAILABLE, "%s",
         handshake->problems + prefix);
}

static void end_head_start(struct timer *timer)
{
    try_next(container_of(timer, struct client_handshake, head_start));
}

static void time_out(struct timer *timer)
{
    struct client_handshake *handshake = container_of(timer, struct client_handshake, timeout);
    const char *what = "nothing answered; the host may be down, or a firewall may drop its port";

    for (size_t i = 0; i < handshake->attempt_count; i++)
        if (handshake->attempts[i].lane && (handshake->attempts[i].has_sent_hello ||
                                            secure_lane_has_started(handshake->attempts[i].lane)))
            what = "it took the connection but did not answer the hello; "
                   "it is not a Shunt server, or is not progressing its worker";
    if (names_have(&handshake->managers, "grpc"))
        what =
            "no gRPC server answered; it may be down or stopped, or a firewall may drop its port";
    if (handshake->first)
        what = "it stopped answering while a lane was being chosen";
    fail(handshake, SHUNT_UNAVAILABLE, "after %s (SHUNT_CONNECT_TIMEOUT) %s%s%s",
         duration_text(handshake->config->handshake_timeout).text, what,
         handshake->problems[0] ? "; " : "", handshake->problems);
}

static struct names managers_for(const struct wireup_config *config,
                                 const struct endpoint *endpoint)
{
    struct names names = {0}, own = wireup_config_managers(config, endpoint);

    if (config->grpc == GRPC_FIRST)
        names_add(&names, "grpc");
    for (size_t i = 0; i < own.count && config->lanes.count > 0; i++)
        names_add(&names, own.of[i]);
    return names;
}

struct client_handshake *client_handshake_start(struct transport_set *transports,
                                                const struct wireup_config *config,
                                                const struct endpoint *endpoint,
                                                handshake_done_fn *done, void *owner)
{
    struct client_handshake *handshake = malloc(sizeof *handshake);

    if (!handshake)
        return NULL;
    *handshake = (struct client_handshake){
        .transports = transports,
        .config = config,
        .endpoint = *endpoint,
        .done = done,
        .owner = owner,
        .timeout.fire = time_out,
        .managers = managers_for(config, endpoint),
        .head_start.fire = end_head_start,
    };
    host_identity_find(&handshake->here);
    for (size_t i = 0; i < config->wireup.count && config->lanes.count > 0; i++)
        if (!names_have(&handshake->managers, config->wireup.of[i]))
            note(handshake, "wireup %s: not tried: %s", config->wireup.of[i],
                 endpoint_is_local(endpoint) ? "the address is local" : "its lane is not wanted");
    timer_start(transports->scheduler, &handshake->head_start, 0);
    timer_start(transports->scheduler, &handshake->timeout, config->handshake_timeout);
    return handshake;
}
