/* The start and the end of a client's handshake, and its trace. */
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "process/log.h"
#include "wireup/connect/client_handshake_parts.h"

void client_handshake_note(struct client_handshake *handshake, const char *format, ...)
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

static void note_bulk_in_tls(struct client_handshake *handshake, const shunt_lane *lane)
{
    const shunt_transport *transport;

    if (lane_is_encrypted(lane) &&
        transport_find(lane_choice_name(handshake), &transport) == SHUNT_OK && transport->bulk)
        client_handshake_pass_over(
            handshake, "bulk lane", lane->name,
            "it is not encrypted, so bulk goes as frames inside TLS; if the fabric is "
            "trusted, set SHUNT_REQUIRE_ENCRYPTION=no at both ends",
            SHUNT_LOG_INFO);
}

void client_handshake_succeed(struct client_handshake *handshake, shunt_lane *lane)
{
    const char *encryption = !handshake->params.tls.cipher                   ? ""
                             : lane_is_encrypted(lane) || lane_is_grpc(lane) ? ", encrypted"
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
    note_bulk_in_tls(handshake, lane);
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

static void time_out(struct timer *timer)
{
    struct client_handshake *handshake = container_of(timer, struct client_handshake, timeout);
    const char *what = handshake->first ? "it stopped answering while a lane was being chosen"
                                        : manager_race_explain_timeout(handshake);

    client_handshake_fail(handshake, SHUNT_UNAVAILABLE, "after %s (SHUNT_CONNECT_TIMEOUT) %s%s%s",
                          duration_text(handshake->config->handshake_timeout).text, what,
                          handshake->problems[0] ? "; " : "", handshake->problems);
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
    };
    host_identity_find(&handshake->here);
    manager_race_start(handshake);
    timer_start(transports->scheduler, &handshake->timeout, config->handshake_timeout);
    return handshake;
}
