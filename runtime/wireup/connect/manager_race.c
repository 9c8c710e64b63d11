/* A client races its connection managers for a first lane, and says hello on each. */
#include <stdio.h>

#include "grpc/grpc_lane.h"
#include "wireup/connect/client_handshake_parts.h"
#include "wireup/secure_lane.h"

static void drop_attempt(struct attempt *attempt, const char *why)
{
    lane_abandon(attempt->handshake->transports->scheduler, attempt->lane);
    attempt->lane = NULL;
    client_handshake_pass_over(attempt->handshake, "wireup", attempt->name, why, SHUNT_LOG_INFO);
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
        client_handshake_pass_over(handshake, "lane", "grpc", shunt_last_error(), SHUNT_LOG_INFO);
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
    attempt->has_asked = lane_choice_compose_early_ask(handshake, &ask);
    if (!attempt->has_asked || fields_write(&ask, lane))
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
    memcpy(handshake->params.peer, handshake->endpoint.text, sizeof handshake->params.peer);
    timer_stop(&handshake->head_start);
    for (struct attempt *other = handshake->attempts;
         other < handshake->attempts + handshake->attempt_count; other++) {
        snprintf(why, sizeof why, "%s %s",
                 other < winner ? "no answer came before one did by" : "slower than", winner->name);
        if (other->lane)
            drop_attempt(other, why);
    }
    client_handshake_note(handshake, "wireup %s: connected%s%s", winner->name,
                          handshake->first->detail[0] ? ", " : "", handshake->first->detail);
    handshake->params.tls = secure_lane_outcome(winner->secure);
    if (handshake->params.tls.proof == SHUNT_PROOF_PSK)
        client_handshake_note(handshake, "tls: the server has the pre-shared key; %s",
                              handshake->params.tls.cipher);
    else if (handshake->params.tls.proof == SHUNT_PROOF_CERTIFICATE)
        client_handshake_note(handshake, "tls: the server has a certificate for %s; %s",
                              server_name(handshake), handshake->params.tls.cipher);
}

static void fail_as_refused(struct client_handshake *handshake, const struct fields *refusal)
{
    char reason[ERROR_TEXT_MAX / 2];
    uint64_t status = 0;

    fields_get_text(refusal, FIELD_REASON, reason, sizeof reason);
    fields_get_number(refusal, FIELD_STATUS, &status);
    client_handshake_fail(handshake,
                          status > 0 && status <= SHUNT_UNAUTHENTICATED ? (shunt_status)status
                                                                        : SHUNT_UNAVAILABLE,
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
        client_handshake_fail(handshake, status, "%s", shunt_last_error());
        return;
    }
    client_handshake_note(handshake,
                          "hello: protocol %d; %s; messages up to %zu bytes; %u calls in flight",
                          PROTOCOL_NEWEST, host_identity_text(&handshake->peer),
                          handshake->params.max_message, handshake->params.max_calls);
    handshake->stance = hello_stance(&answer);
    lane_choice_start(handshake, attempt->has_asked);
}

static void on_grpc_ready(shunt_lane *lane)
{
    struct attempt *attempt = lane->owner;

    keep_attempt(attempt);
    client_handshake_succeed(attempt->handshake, lane);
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
    client_handshake_fail(handshake,
                          handshake->was_refused ? SHUNT_UNAUTHENTICATED : SHUNT_UNAVAILABLE, "%s",
                          handshake->problems + prefix);
}

static void end_head_start(struct timer *timer)
{
    try_next(container_of(timer, struct client_handshake, head_start));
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

void manager_race_start(struct client_handshake *handshake)
{
    const struct wireup_config *config = handshake->config;
    const char *why =
        endpoint_is_local(&handshake->endpoint) ? "the address is local" : "its lane is not wanted";

    handshake->managers = managers_for(config, &handshake->endpoint);
    for (size_t i = 0; i < config->wireup.count && config->lanes.count > 0; i++)
        if (!names_have(&handshake->managers, config->wireup.of[i]))
            client_handshake_note(handshake, "wireup %s: not tried: %s", config->wireup.of[i], why);
    handshake->head_start.fire = end_head_start;
    timer_start(handshake->transports->scheduler, &handshake->head_start, 0);
}

const char *manager_race_explain_timeout(const struct client_handshake *handshake)
{
    if (names_have(&handshake->managers, "grpc"))
        return "no gRPC server answered; it may be down or stopped, or a firewall may drop its "
               "port";
    for (size_t i = 0; i < handshake->attempt_count; i++) {
        const struct attempt *attempt = &handshake->attempts[i];

        if (attempt->lane && (attempt->has_sent_hello || secure_lane_has_started(attempt->lane)))
            return "it took the connection but did not answer the hello; "
                   "it is not a Shunt server, or is not progressing its worker";
    }
    return "nothing answered; the host may be down, or a firewall may drop its port";
}
