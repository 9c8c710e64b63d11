#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "process/log.h"
#include "wireup/client_handshake_state.h"
#include "wireup/pid_namespace.h"
#include "wireup/secure_lane.h"

SHUNT_PRINTF(2, 3)
static void client_handshake_note(struct client_handshake *handshake, const char *format, ...)
{
    char line[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    text_append(handshake->trace, sizeof handshake->trace, "  %s\n", line);
}

void client_handshake_pass_over(struct client_handshake *handshake, const char *what,
                                const char *name, const char *why, shunt_log_level level)
{
    client_handshake_note(handshake, "%s %s: not used: %s", what, name, why);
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

void client_handshake_succeed(struct client_handshake *handshake, shunt_lane *lane)
{
    const char *encryption = !handshake->params.tls.cipher ? ""
                             : secure_lane_encrypts(lane)  ? ", encrypted"
                                                           : ", not encrypted";

    *(lane == handshake->first ? &handshake->first : &handshake->candidate) = NULL;
    stop(handshake);
    lane_tell_chosen(lane);
    pid_namespace_verify(&handshake->params.host_identity, lane);
    wireup_config_warn_of_plaintext(handshake->config, lane, handshake->endpoint.text);
    client_handshake_note(handshake, "lane %s: chosen%s%s%s", lane->name,
                          lane->detail[0] ? ", " : "", lane->detail, encryption);
    log_line(SHUNT_LOG_INFO, "connected to %s on lane %s%s%s%s", handshake->endpoint.text,
             lane->name, lane->detail[0] ? ", " : "", lane->detail, encryption);
    handshake->done(handshake->owner, &(struct handshake_result){lane, &handshake->params,
                                                                 .trace = handshake->trace});
    free(handshake);
}

void client_handshake_fail(struct client_handshake *handshake, shunt_status status,
                           const char *format, ...)
{
    char why[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(why, sizeof why, format, args);
    va_end(args);
    stop(handshake);
    client_handshake_note(handshake, "failed: %s", why);
    handshake->done(handshake->owner, &(struct handshake_result){
                                          .status = status, .why = why, .trace = handshake->trace});
    free(handshake);
}

static void drop_attempt(struct attempt *attempt, const char *why)
{
    lane_abandon(attempt->handshake->transports->scheduler, attempt->lane);
    attempt->lane = NULL;
    client_handshake_pass_over(attempt->handshake, "wireup", attempt->name, why, SHUNT_LOG_INFO);
}

static void try_next(struct client_handshake *handshake);

static void on_attempt_failed(shunt_lane *lane, const char *why, bool fault)
{
    struct attempt *attempt = lane->owner;
    struct client_handshake *handshake = attempt->handshake;
    char text[ERROR_TEXT_MAX];

    handshake->was_refused |= secure_lane_was_refused(lane);
    snprintf(text, sizeof text, "%s%s", why,
             attempt->has_sent_hello && !fault
                 ? " before it answered the hello; it may not be a Shunt server"
                 : "");
    drop_attempt(attempt, text);
    try_next(handshake);
}

static void send_hello(shunt_lane *lane)
{
    struct attempt *attempt = lane->owner;
    struct client_handshake *handshake = attempt->handshake;
    struct fields hello;

    if (attempt->has_sent_hello)
        return;
    hello_compose(&hello, FRAME_HELLO, handshake->config, &handshake->here);
    if (!fields_write(&hello, lane))
        return;
    attempt->has_sent_hello = true;
    if (client_handshake_write_first_ask(handshake, lane))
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
    client_handshake_note(handshake, "wireup %s: connected%s%s", winner->name,
                          handshake->first->detail[0] ? ", " : "", handshake->first->detail);
    secure_lane_get_outcome(handshake->first, &handshake->params.tls);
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
    memcpy(handshake->params.peer, handshake->endpoint.text, sizeof handshake->params.peer);
    client_handshake_note(handshake,
                          "hello: protocol %d; %s; messages up to %zu bytes; %u calls in flight",
                          PROTOCOL_NEWEST, host_identity_text(&handshake->peer),
                          handshake->params.max_message, handshake->params.max_calls);
    client_handshake_choose_lane(handshake);
}

static shunt_status connect_by(struct client_handshake *handshake, struct attempt *attempt)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_answer,
                                             .writable = send_hello,
                                             .failed = on_attempt_failed};
    const struct transport_context *opened;
    shunt_lane *lane;
    shunt_status status = transport_set_get(handshake->transports, attempt->name, &opened);

    if (status != SHUNT_OK)
        return status;
    if (!opened->transport->cm)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "it is not a connection manager");
    status = opened->transport->cm->connect(opened->context,
                                            (const struct sockaddr *)&handshake->endpoint.address,
                                            handshake->endpoint.length, &lane);
    if (status == SHUNT_OK && handshake->config->credentials.tls)
        status = secure_lane_wrap(handshake->transports->scheduler, &handshake->config->credentials,
                                  server_name(handshake), &lane);
    if (status == SHUNT_OK)
        lane_own(attempt->lane = lane, &events, attempt);
    return status;
}

/* Starts the next connection manager that can start. The handshake fails once none is running. */
static void try_next(struct client_handshake *handshake)
{
    while (handshake->attempt_count < handshake->managers.count) {
        struct attempt *attempt = &handshake->attempts[handshake->attempt_count];

        *attempt = (struct attempt){.handshake = handshake,
                                    .name = handshake->managers.of[handshake->attempt_count++]};
        if (connect_by(handshake, attempt) == SHUNT_OK) {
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

static void time_out(struct timer *timer)
{
    struct client_handshake *handshake = container_of(timer, struct client_handshake, timeout);
    const char *what = "nothing answered; the host may be down, or a firewall may drop its port";

    for (size_t i = 0; i < handshake->attempt_count; i++)
        if (handshake->attempts[i].lane && (handshake->attempts[i].has_sent_hello ||
                                            secure_lane_has_started(handshake->attempts[i].lane)))
            what = "it took the connection but did not answer the hello; "
                   "it is not a Shunt server, or is not progressing its worker";
    if (handshake->first)
        what = "it stopped answering while a lane was being chosen";
    client_handshake_fail(handshake, SHUNT_UNAVAILABLE, "after %s (SHUNT_CONNECT_TIMEOUT) %s%s%s",
                          duration_text(handshake->config->handshake_timeout).text, what,
                          handshake->problems[0] ? "; " : "", handshake->problems);
}

static const char *why_not_tried(const struct client_handshake *handshake, const char *manager)
{
    const char *ruled_out = wireup_config_rules_out(handshake->config, manager);

    if (endpoint_is_local(&handshake->endpoint))
        return "the address is local";
    return ruled_out ? ruled_out : "its lane is not wanted";
}

struct client_handshake *
client_handshake_start(struct transport_set *transports, const struct wireup_config *config,
                       const struct endpoint *endpoint,
                       void (*done)(void *owner, const struct handshake_result *result),
                       void *owner)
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
        .managers = wireup_config_managers(config, endpoint),
        .head_start.fire = end_head_start,
        .choice = client_handshake_next_allowed(config, 0),
    };
    host_identity_find(&handshake->here);
    for (size_t i = 0; i < config->wireup.count; i++)
        if (!names_have(&handshake->managers, config->wireup.of[i]))
            client_handshake_note(handshake, "wireup %s: not tried: %s", config->wireup.of[i],
                                  why_not_tried(handshake, config->wireup.of[i]));
    timer_start(transports->scheduler, &handshake->head_start, 0);
    timer_start(transports->scheduler, &handshake->timeout, config->handshake_timeout);
    return handshake;
}
