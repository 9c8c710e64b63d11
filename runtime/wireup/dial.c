#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "process/log.h"
#include "wireup/dial_state.h"
#include "wireup/pid_namespace.h"
#include "wireup/secure_lane.h"

SHUNT_PRINTF(2, 3)
static void dial_note(struct dial *dial, const char *format, ...)
{
    char line[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    text_append(dial->trail, sizeof dial->trail, "  %s\n", line);
}

void dial_pass_over(struct dial *dial, const char *what, const char *name, const char *why,
                    shunt_log_level level)
{
    dial_note(dial, "%s %s: not used: %s", what, name, why);
    text_append(dial->problems, sizeof dial->problems, "%s%s: %s", dial->problems[0] ? "; " : "",
                name, why);
    if (level == SHUNT_LOG_WARN)
        level = warning_level(dial->site->scheduler);
    log_line(level, "%s: %s %s is not used: %s", dial->endpoint.text, what, name, why);
}

static void stop(struct dial *dial)
{
    struct scheduler *scheduler = dial->site->scheduler;

    timer_stop(&dial->timeout);
    timer_stop(&dial->head_start);
    for (size_t i = 0; i < dial->attempt_count; i++)
        lane_abandon(scheduler, dial->attempts[i].lane);
    lane_abandon(scheduler, dial->first);
    lane_abandon(scheduler, dial->candidate);
}

void dial_cancel(struct dial *dial)
{
    stop(dial);
    free(dial);
}

void dial_succeed(struct dial *dial, shunt_lane *lane)
{
    const char *secrecy = !dial->terms.tls.cipher      ? ""
                          : secure_lane_encrypts(lane) ? ", encrypted"
                                                       : ", not encrypted";

    *(lane == dial->first ? &dial->first : &dial->candidate) = NULL;
    stop(dial);
    lane_tell_chosen(lane);
    pid_namespace_verify(&dial->terms.whereabouts, lane);
    plan_warn_of_plaintext(dial->plan, lane, dial->endpoint.text);
    dial_note(dial, "lane %s: chosen%s%s%s", lane->name, lane->detail[0] ? ", " : "", lane->detail,
              secrecy);
    log_line(SHUNT_LOG_INFO, "connected to %s on lane %s%s%s%s", dial->endpoint.text, lane->name,
             lane->detail[0] ? ", " : "", lane->detail, secrecy);
    dial->done(dial->owner, &(struct dial_result){lane, &dial->terms, .trail = dial->trail});
    free(dial);
}

void dial_fail(struct dial *dial, shunt_status status, const char *format, ...)
{
    char why[ERROR_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(why, sizeof why, format, args);
    va_end(args);
    stop(dial);
    dial_note(dial, "failed: %s", why);
    dial->done(dial->owner,
               &(struct dial_result){.status = status, .why = why, .trail = dial->trail});
    free(dial);
}

static void drop_attempt(struct attempt *attempt, const char *why)
{
    lane_abandon(attempt->dial->site->scheduler, attempt->lane);
    attempt->lane = NULL;
    dial_pass_over(attempt->dial, "wireup", attempt->name, why, SHUNT_LOG_INFO);
}

static void try_next(struct dial *dial);

static void on_attempt_failed(shunt_lane *lane, const char *why, bool fault)
{
    struct attempt *attempt = lane->owner;
    struct dial *dial = attempt->dial;
    char text[ERROR_TEXT_MAX];

    dial->was_refused |= secure_lane_was_refused(lane);
    snprintf(text, sizeof text, "%s%s", why,
             attempt->has_said_hello && !fault
                 ? " before it answered the hello; it may not be a Shunt server"
                 : "");
    drop_attempt(attempt, text);
    try_next(dial);
}

static void say_hello(shunt_lane *lane)
{
    struct attempt *attempt = lane->owner;
    struct dial *dial = attempt->dial;
    struct fields hello;

    if (attempt->has_said_hello)
        return;
    hello_compose(&hello, FRAME_HELLO, dial->plan, &dial->here);
    if (!fields_write(&hello, lane))
        return;
    attempt->has_said_hello = true;
    if (dial_write_first_ask(dial, lane))
        lane->ops->flush(lane);
    else
        on_attempt_failed(lane, "the lane has no room for a hello", true);
}

static const char *server_name(const struct dial *dial)
{
    const char *chosen = dial->plan->credentials.server_name;

    return *chosen ? chosen : *dial->endpoint.host ? dial->endpoint.host : "localhost";
}

static void crown(struct attempt *winner)
{
    struct dial *dial = winner->dial;
    char why[80];

    dial->first = winner->lane;
    dial->first_name = winner->name;
    winner->lane = NULL;
    timer_stop(&dial->head_start);
    for (struct attempt *other = dial->attempts; other < dial->attempts + dial->attempt_count;
         other++) {
        snprintf(why, sizeof why, "%s %s",
                 other < winner ? "no answer came before one did by" : "slower than", winner->name);
        if (other->lane)
            drop_attempt(other, why);
    }
    dial_note(dial, "wireup %s: connected%s%s", winner->name, dial->first->detail[0] ? ", " : "",
              dial->first->detail);
    secure_lane_get_outcome(dial->first, &dial->terms.tls);
    if (dial->terms.tls.proof == SHUNT_PROOF_PSK)
        dial_note(dial, "tls: the server has the pre-shared key; %s", dial->terms.tls.cipher);
    else if (dial->terms.tls.proof == SHUNT_PROOF_CERTIFICATE)
        dial_note(dial, "tls: the server has a certificate for %s; %s", server_name(dial),
                  dial->terms.tls.cipher);
}

static void fail_as_refused(struct dial *dial, const struct fields *refusal)
{
    char reason[ERROR_TEXT_MAX / 2];
    uint64_t status = 0;

    fields_get_text(refusal, FIELD_REASON, reason, sizeof reason);
    fields_get_number(refusal, FIELD_STATUS, &status);
    dial_fail(dial,
              status > 0 && status <= SHUNT_UNAUTHENTICATED ? (shunt_status)status
                                                            : SHUNT_UNAVAILABLE,
              "the server refused: %s", reason);
}

static const char *whereabouts_text(const shunt_peer *peer)
{
    if (peer->host != SHUNT_MATCH_SAME)
        return peer->host == SHUNT_MATCH_DIFFERENT ? "another host" : "host unknown";
    return peer->net_namespace == SHUNT_MATCH_DIFFERENT ? "this host, another network namespace"
                                                        : "this host";
}

static void on_answer(shunt_lane *lane, const void *data, size_t size)
{
    struct attempt *attempt = lane->owner;
    struct dial *dial = attempt->dial;
    struct fields answer;

    if (!fields_read(&answer, data, size) ||
        (answer.type != FRAME_WELCOME && answer.type != FRAME_REFUSE)) {
        on_attempt_failed(lane, "it is not a Shunt server: its answer is no welcome", true);
        return;
    }
    crown(attempt);
    if (answer.type == FRAME_REFUSE) {
        fail_as_refused(dial, &answer);
        return;
    }

    shunt_status status = hello_settle(&answer, dial->plan, &dial->here, &dial->terms, &dial->peer);
    if (status != SHUNT_OK) {
        dial_fail(dial, status, "%s", shunt_last_error());
        return;
    }
    memcpy(dial->terms.peer, dial->endpoint.text, sizeof dial->terms.peer);
    dial_note(dial, "hello: protocol %d; %s; messages up to %zu bytes; %u calls in flight",
              PROTOCOL_NEWEST, whereabouts_text(&dial->peer), dial->terms.max_message,
              dial->terms.max_calls);
    dial_choose_lane(dial);
}

static shunt_status connect_by(struct dial *dial, struct attempt *attempt)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_answer,
                                             .writable = say_hello,
                                             .failed = on_attempt_failed};
    const struct driver *driver;
    shunt_lane *lane;
    shunt_status status = site_driver(dial->site, attempt->name, &driver);

    if (status != SHUNT_OK)
        return status;
    if (!driver->transport->cm)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "it is not a connection manager");
    status = driver->transport->cm->connect(driver->context,
                                            (const struct sockaddr *)&dial->endpoint.address,
                                            dial->endpoint.length, &lane);
    if (status == SHUNT_OK && dial->plan->credentials.tls)
        status = secure_lane_wrap(dial->site->scheduler, &dial->plan->credentials,
                                  server_name(dial), &lane);
    if (status == SHUNT_OK)
        lane_own(attempt->lane = lane, &events, attempt);
    return status;
}

/* Starts the next connection manager that will start, or fails the dial if none is left running. */
static void try_next(struct dial *dial)
{
    while (dial->attempt_count < dial->managers.count) {
        struct attempt *attempt = &dial->attempts[dial->attempt_count];

        *attempt = (struct attempt){.dial = dial, .name = dial->managers.of[dial->attempt_count++]};
        if (connect_by(dial, attempt) == SHUNT_OK) {
            timer_start(dial->site->scheduler, &dial->head_start, dial->plan->wireup_delay);
            return;
        }
        drop_attempt(attempt, shunt_last_error());
    }
    for (size_t i = 0; i < dial->attempt_count; i++)
        if (dial->attempts[i].lane)
            return;

    /* With one connection manager, its name says nothing. */
    size_t prefix = dial->attempt_count == 1 ? strlen(dial->managers.of[0]) + 2 : 0;
    dial_fail(dial, dial->was_refused ? SHUNT_UNAUTHENTICATED : SHUNT_UNAVAILABLE, "%s",
              dial->problems + prefix);
}

static void end_head_start(struct timer *timer)
{
    try_next(container_of(timer, struct dial, head_start));
}

static void time_out(struct timer *timer)
{
    struct dial *dial = container_of(timer, struct dial, timeout);
    const char *what = "nothing answered; the host may be down, or a firewall may drop its port";

    for (size_t i = 0; i < dial->attempt_count; i++)
        if (dial->attempts[i].lane &&
            (dial->attempts[i].has_said_hello || secure_lane_has_spoken(dial->attempts[i].lane)))
            what = "it took the connection but did not answer the hello; "
                   "it is not a Shunt server, or is not progressing its worker";
    if (dial->first)
        what = "it stopped answering while a lane was being chosen";
    dial_fail(dial, SHUNT_UNAVAILABLE, "after %s (SHUNT_CONNECT_TIMEOUT) %s%s%s",
              duration_text(dial->plan->handshake_timeout).text, what,
              dial->problems[0] ? "; " : "", dial->problems);
}

static const char *why_not_tried(const struct dial *dial, const char *manager)
{
    const char *ruled_out = plan_rules_out(dial->plan, manager);

    if (endpoint_is_local(&dial->endpoint))
        return "the address is local";
    return ruled_out ? ruled_out : "its lane is not wanted";
}

struct dial *dial_start(struct site *site, const struct plan *plan, const struct endpoint *endpoint,
                        void (*done)(void *owner, const struct dial_result *result), void *owner)
{
    struct dial *dial = malloc(sizeof *dial);

    if (!dial)
        return NULL;
    *dial = (struct dial){
        .site = site,
        .plan = plan,
        .endpoint = *endpoint,
        .done = done,
        .owner = owner,
        .timeout.fire = time_out,
        .managers = plan_wireup_for(plan, endpoint),
        .head_start.fire = end_head_start,
        .choice = dial_next_allowed(plan, 0),
    };
    whereabouts_find(&dial->here);
    for (size_t i = 0; i < plan->wireup.count; i++)
        if (!names_have(&dial->managers, plan->wireup.of[i]))
            dial_note(dial, "wireup %s: not tried: %s", plan->wireup.of[i],
                      why_not_tried(dial, plan->wireup.of[i]));
    timer_start(site->scheduler, &dial->head_start, 0);
    timer_start(site->scheduler, &dial->timeout, plan->handshake_timeout);
    return dial;
}
