#include "wireup/connect/connector.h"

#include <stdio.h>
#include <sys/random.h>

#include "base/text.h"
#include "client/client_conn.h"
#include "process/log.h"
#include "wireup/connect/targets.h"

/* How long a blocking call progresses the retry of a handshake that timed out between calls. */
#define RETRY_PROGRESS (20 * SHUNT_MS)

static void advance(struct connector *connector);

static struct scheduler *scheduler_of(const struct connector *connector)
{
    return connector->transports->scheduler;
}

static shunt_time now_of(const struct connector *connector)
{
    return scheduler_now(scheduler_of(connector));
}

static bool any_target(const struct connector *connector, bool (*is_so)(const struct target *))
{
    list_for_each (link, &connector->targets)
        if (is_so(target_at(link)))
            return true;
    return false;
}

static bool is_connected(const struct target *target)
{
    return target->conn != NULL;
}

static bool is_silent(const struct target *target)
{
    return target->conn && target->conn->liveness.state == LIVENESS_SILENT;
}

static bool is_not_silent(const struct target *target)
{
    return is_connected(target) && !is_silent(target);
}

static bool is_answering(const struct target *target)
{
    return target->conn && !liveness_is_doubtful(&target->conn->liveness);
}

static bool is_listed_and_answering(const struct target *target)
{
    return target->is_listed && is_answering(target);
}

static bool is_idle(const struct target *target)
{
    return !target->conn && !target->handshake;
}

static bool is_due(const struct target *target)
{
    return target->is_due;
}

static bool awaits_pass(const struct target *target)
{
    return is_idle(target) && !target->is_due;
}

static bool has_not_failed(const struct target *target)
{
    return !target->has_failed;
}

static bool is_retrying_after_stall(const struct target *target)
{
    return target->handshake && target->failed_in_stall;
}

/* Give or take a fifth, so that clients do not act in step. */
static shunt_time jittered(shunt_time delay)
{
    uint16_t chance;

    if (getrandom(&chance, sizeof chance, GRND_NONBLOCK) != sizeof chance)
        chance = (uint16_t)shunt_now();
    return delay / 5 * 4 + delay / 5 * 2 / UINT16_MAX * chance;
}

/* ---- Looking up ---- */

/* A channel that has a connection does not fail, so only the log can report a failed lookup. */
static void log_new_problem(const struct source *source, const char *problem)
{
    if (problem[0] && !source->problem[0] && any_target(source->connector, is_connected))
        log_line(warning_level(scheduler_of(source->connector)),
                 "%s; calls go on to the servers that are known", problem);
}

static void note_lookup_problem(struct source *source, const char *why)
{
    char problem[sizeof source->problem];

    snprintf(problem, sizeof problem, "cannot resolve host %s: %.200s", source->address.host, why);
    log_new_problem(source, problem);
    memcpy(source->problem, problem, sizeof problem);
    source->is_awaited = false;
}

static void on_resolved(void *owner, struct resolution *resolution)
{
    struct source *source = owner;

    source->lookup = NULL;
    source->is_awaited = false;
    timer_stop(&source->timeout);
    log_new_problem(source, resolution->problems);
    targets_update(source, resolution);
    advance(source->connector);
}

/* The lookup goes on, so a late answer counts, and a name never has two at once. */
static void on_lookup_timeout(struct timer *timer)
{
    struct source *source = container_of(timer, struct source, timeout);

    if (lookup_has_ended(source->lookup))
        return;
    note_lookup_problem(source, "the name service did not answer within SHUNT_CONNECT_TIMEOUT");
    advance(source->connector);
}

static void look_up(struct source *source, bool is_awaited)
{
    struct scheduler *scheduler = scheduler_of(source->connector);
    struct resolution resolution;

    if (source->lookup || (!source->is_name && source->has_answer && !source->problem[0]))
        return;
    if (!source->is_name) {
        resolve_address(&source->address, &resolution);
        targets_update(source, &resolution);
    } else if (lookup_start(scheduler, &source->address, on_resolved, source, &source->lookup) ==
               SHUNT_OK) {
        source->is_awaited = is_awaited;
        timer_start(scheduler, &source->timeout, source->connector->config.handshake_timeout);
    } else {
        note_lookup_problem(source, shunt_last_error());
    }
}

static void refresh(struct timer *timer)
{
    struct connector *connector = container_of(timer, struct connector, refresh);

    for (size_t i = 0; i < connector->source_count; i++)
        look_up(&connector->sources[i], false);
    advance(connector);
}

/* ---- Handshakes ---- */

static void keep_text(char **kept, const char *text)
{
    free(*kept);
    *kept = text ? strdup(text) : NULL;
}

/* A handshake that timed out because nobody progressed this worker says nothing of the server. */
static void note_failed_handshake(struct connector *connector, struct target *target)
{
    target->failed_in_stall =
        !target->failed_in_stall && scheduler_of(connector)->stalled_at > target->started_at;
    target->is_due = target->failed_in_stall;
    target->has_failed |= !target->failed_in_stall;
    if (target->failed_in_stall)
        connector->queue->progress_until = now_of(connector) + RETRY_PROGRESS;
    connector->next_start_at = 0;
}

static void on_handshake_done(void *owner, const struct handshake_result *result)
{
    struct target *target = owner;
    struct connector *connector = target->source->connector;

    target->handshake = NULL;
    target->status = result->status;
    keep_text(&target->trace, result->trace);
    keep_text(&target->why, result->why);
    target->conn =
        result->lane ? client_conn_open(connector->queue, result->lane, result->params) : NULL;
    if (target->conn) {
        target->conn->base.rail_list = connector->rail_list;
        target->number = ++connector->connection_count;
        target->has_failed = target->failed_in_stall = false;
        connector->lane_name = result->lane->name;
        connector->connected_at = now_of(connector);
        connector->failure = SHUNT_OK;
        connector->failure_text[0] = '\0';
    } else {
        lane_abandon(scheduler_of(connector), result->lane);
        note_failed_handshake(connector, target);
    }
    advance(connector);
}

static void start_handshake(struct connector *connector, struct target *target)
{
    target->is_due = false;
    target->started_at = now_of(connector);
    target->handshake = client_handshake_start(connector->transports, &connector->config,
                                               &target->endpoint, on_handshake_done, target);
    if (target->handshake)
        connector->next_start_at = target->started_at + connector->config.wireup_delay;
    else
        target->has_failed = true;
}

/* Without round robin, a target gives a head start to earlier handshakes and lookups. */
static shunt_time turn_of(const struct connector *connector, const struct target *target)
{
    shunt_time after_lookups = connector->pass_began_at + connector->config.wireup_delay;

    for (const struct source *source = connector->sources; source <= target->source; source++)
        if (source->lookup && source->is_awaited && after_lookups > connector->next_start_at)
            return after_lookups;
    return connector->next_start_at;
}

static void connect_due_targets(struct connector *connector)
{
    list_for_each (link, &connector->targets) {
        struct target *target = target_at(link);

        if (!target->is_due)
            continue;

        shunt_time turn = connector->round_robin ? 0 : turn_of(connector, target);
        if (turn > now_of(connector)) {
            timer_start_at(scheduler_of(connector), &connector->head_start, turn);
            return;
        }
        start_handshake(connector, target);
    }
}

static void end_head_start(struct timer *timer)
{
    advance(container_of(timer, struct connector, head_start));
}

static void stop_connecting(struct connector *connector)
{
    list_for_each (link, &connector->targets) {
        struct target *target = target_at(link);

        if (target->handshake)
            client_handshake_cancel(target->handshake);
        target->handshake = NULL;
        target->is_due = false;
    }
    connector->next_start_at = 0;
    timer_stop(&connector->head_start);
    timer_stop(&connector->pause);
    timer_stop(&connector->refresh);
}

/* ---- Passes and backoff ---- */

/*
 * Only the first pass after a failure forgets who has failed, or slow endpoints could take turns
 * at keeping calls from failing. Later ones wait until every endpoint has had its turn.
 */
static void start_pass(struct connector *connector)
{
    bool is_first = !connector->has_made_pass || connector->failure != SHUNT_OK;
    bool retries = is_first || !any_target(connector, is_due);

    connector->has_made_pass = true;
    connector->failure = SHUNT_OK;
    if (is_first)
        connector->pass_began_at = now_of(connector);
    list_for_each (link, &connector->targets) {
        struct target *target = target_at(link);

        target->is_due |= retries && is_idle(target);
        target->has_failed &= !(is_first && is_idle(target));
    }
    for (size_t i = 0; i < connector->source_count; i++)
        look_up(&connector->sources[i], is_first);
    advance(connector);
}

static void start_first_pass(struct timer *timer)
{
    start_pass(container_of(timer, struct connector, pause));
}

static void reset_backoff(struct connector *connector)
{
    connector->backoff = connector->min_backoff;
    connector->pause.fire = start_first_pass;
    timer_start(scheduler_of(connector), &connector->pause, 0);
}

static shunt_time next_pause(const struct connector *connector)
{
    return time_min(connector->backoff, time_min(connector->max_backoff, INT64_MAX / 4));
}

/* Each pause is 1.6 times the last. */
static void end_pause(struct timer *timer)
{
    struct connector *connector = container_of(timer, struct connector, pause);

    connector->backoff = next_pause(connector) / 5 * 8;
    start_pass(connector);
}

static void back_off(struct connector *connector)
{
    connector->pause.fire = end_pause;
    timer_start(scheduler_of(connector), &connector->pause, jittered(next_pause(connector)));
}

static bool needs_pass(const struct connector *connector)
{
    for (size_t i = 0; i < connector->source_count; i++)
        if (connector->sources[i].problem[0] && !connector->sources[i].lookup)
            return true;
    return !connector->has_made_pass || connector->failure != SHUNT_OK ||
           any_target(connector, awaits_pass);
}

static bool has_tried_everything(const struct connector *connector)
{
    for (size_t i = 0; i < connector->source_count; i++)
        if (connector->sources[i].is_awaited)
            return false;
    return connector->has_made_pass && !any_target(connector, is_connected) &&
           !any_target(connector, has_not_failed);
}

static void sum_up_failure(struct connector *connector)
{
    char *text = connector->failure_text;

    connector->failure = SHUNT_UNAVAILABLE;
    text[0] = '\0';
    for (size_t i = 0; i < connector->source_count; i++)
        if (connector->sources[i].problem[0])
            text_append(text, ERROR_TEXT_MAX / 2, "%s%s", text[0] ? "; " : "",
                        connector->sources[i].problem);
    list_for_each (link, &connector->targets) {
        const struct target *target = target_at(link);

        text_append(text, ERROR_TEXT_MAX, "%scannot connect to %s: %s", text[0] ? "; " : "",
                    target->endpoint.text, target->why ? target->why : "out of memory");
        if (target->status != SHUNT_UNAVAILABLE && target->status != SHUNT_OK)
            connector->failure = target->status;
    }
    log_line(SHUNT_LOG_INFO, "%s", text);
}

static void seek_connections(struct connector *connector)
{
    connect_due_targets(connector);
    if (connector->failure == SHUNT_OK && has_tried_everything(connector)) {
        sum_up_failure(connector);
        back_off(connector);
    } else if (!timer_running(&connector->pause) && needs_pass(connector)) {
        back_off(connector);
    }
    if (connector->has_names && !timer_running(&connector->refresh))
        timer_start(scheduler_of(connector), &connector->refresh, jittered(LOOKUP_INTERVAL));
}

/* ---- Retiring ---- */

static void retire(struct target *target)
{
    client_conn_retire(target->conn);
    target->conn = NULL;
    target->was_passed_over = false;
}

/* Without round robin the oldest connection that answers is the one to use. */
static void retire_replacements(struct connector *connector)
{
    uint64_t oldest = UINT64_MAX;

    list_for_each (link, &connector->targets)
        if (is_answering(target_at(link)) && target_at(link)->number < oldest)
            oldest = target_at(link)->number;
    list_for_each (link, &connector->targets)
        if (is_connected(target_at(link)) && target_at(link)->number > oldest)
            retire(target_at(link));
}

/* A server that has left its name keeps getting calls until one that is in it can take them. */
static void drop_unlisted(struct connector *connector)
{
    bool has_successor = any_target(connector, is_listed_and_answering);

    list_for_each (link, &connector->targets) {
        struct target *target = target_at(link);

        if (target->is_listed)
            continue;
        if (is_connected(target) && has_successor && (connector->round_robin || is_silent(target)))
            retire(target);
        if (is_connected(target))
            continue;
        log_line(SHUNT_LOG_INFO, "%s is no longer an address of %s, and gets no new calls",
                 target->endpoint.text, target->source->address.host);
        target_free(target);
    }
}

/* ---- Reporting ---- */

static void log_silences(struct connector *connector)
{
    bool has_other = any_target(connector, is_answering);

    list_for_each (link, &connector->targets) {
        struct target *target = target_at(link);

        if (!target->was_passed_over && is_silent(target) && has_other) {
            target->was_passed_over = true;
            log_line(warning_level(scheduler_of(connector)),
                     "%s is passed over until it answers again: it has been silent for %s; "
                     "it may be stopped, cut off or busy in a long handler",
                     target->endpoint.text, duration_text(PROBE_TIMEOUT).text);
        } else if (target->was_passed_over && is_answering(target)) {
            target->was_passed_over = false;
            log_line(SHUNT_LOG_INFO, "%s answers again, and gets calls", target->endpoint.text);
        }
    }
}

static void report(struct connector *connector)
{
    shunt_channel_state state = any_target(connector, is_connected) ? SHUNT_CHANNEL_READY
                                : connector->failure == SHUNT_OK    ? SHUNT_CHANNEL_CONNECTING
                                                                    : SHUNT_CHANNEL_FAILED;

    call_queue_set_failure(connector->queue,
                           state == SHUNT_CHANNEL_FAILED ? SHUNT_UNAVAILABLE : SHUNT_OK,
                           connector->failure_text[0] ? connector->failure_text : NULL);
    connector->report(connector, state);
}

static const char *state_text(const struct target *target, bool has_answering_server)
{
    if (is_silent(target))
        return has_answering_server ? "connected, but silent: passed over until it answers"
                                    : "connected, but silent: it gets calls while no other answers";
    if (is_connected(target))
        return target->is_listed ? "connected" : "connected, though its name has dropped it";
    return target->handshake ? "connecting" : target->trace ? "not connected" : "not needed";
}

void connector_explain(const struct connector *connector, char *text, size_t capacity)
{
    bool has_answering_server = any_target(connector, is_answering);

    for (size_t i = 0; i < connector->source_count; i++) {
        const struct source *source = &connector->sources[i];

        if (source->problem[0])
            text_append(text, capacity, "%s\n", source->problem);
        else if (source->is_awaited)
            text_append(text, capacity, "looking %s up\n", source->address.host);
    }
    list_for_each (link, &connector->targets) {
        const struct target *target = target_at(link);

        text_append(text, capacity, "%s: %s\n%s", target->endpoint.text,
                    state_text(target, has_answering_server), target->trace ? target->trace : "");
    }
}

/* ---- Events ---- */

/* Every event ends here. */
static void advance(struct connector *connector)
{
    log_silences(connector);
    if (!connector->round_robin)
        retire_replacements(connector);
    drop_unlisted(connector);
    if (connector->round_robin || !any_target(connector, is_not_silent))
        seek_connections(connector);
    else
        stop_connecting(connector);
    if (!any_target(connector, is_retrying_after_stall) && !any_target(connector, is_due))
        connector->queue->progress_until = 0;
    connector->had_answering_server = any_target(connector, is_not_silent);
    report(connector);
}

void connector_review(struct connector *connector)
{
    if (connector->had_answering_server && !any_target(connector, is_not_silent)) {
        connector->has_made_pass = false;
        reset_backoff(connector);
    }
    advance(connector);
}

/* A connection that ends at once counts as a failure, or a crashing server would be flooded. */
void connector_lost_connection(struct connector *connector, const char *peer, const char *why)
{
    struct target *target = targets_find(connector, peer);
    shunt_time age = now_of(connector) - connector->connected_at;

    snprintf(connector->failure_text, sizeof connector->failure_text,
             "the connection to %s was lost: %s", peer, why);
    log_line(SHUNT_LOG_INFO, "%s", connector->failure_text);
    target->conn = NULL;
    target->was_passed_over = false;
    keep_text(&target->why, why);
    if (!any_target(connector, is_connected))
        connector->has_made_pass = false;
    if (age >= time_min(connector->backoff, SHUNT_SECOND))
        reset_backoff(connector);
    advance(connector);
}

shunt_status connector_init(struct connector *connector, const struct address_list *addresses)
{
    connector->sources = calloc(addresses->count, sizeof *connector->sources);
    if (!connector->sources)
        return error_no_memory();
    connector->source_count = addresses->count;
    for (size_t i = 0; i < addresses->count; i++) {
        struct source *source = &connector->sources[i];

        source->connector = connector;
        source->address = addresses->items[i];
        source->is_name = address_is_name(&source->address);
        source->timeout.fire = on_lookup_timeout;
        connector->has_names |= source->is_name;
    }
    list_init(&connector->targets);
    connector->head_start.fire = end_head_start;
    connector->refresh.fire = refresh;
    connector->lane_name = "";
    return SHUNT_OK;
}

void connector_start(struct connector *connector)
{
    connector->queue->probes = connector->has_names || connector->source_count > 1;
    reset_backoff(connector);
}

void connector_stop(struct connector *connector)
{
    stop_connecting(connector);
    list_for_each (link, &connector->targets)
        target_free(target_at(link));
    for (size_t i = 0; i < connector->source_count; i++) {
        timer_stop(&connector->sources[i].timeout);
        if (connector->sources[i].lookup)
            lookup_cancel(connector->sources[i].lookup);
    }
    free(connector->sources);
    connector->sources = NULL;
    connector->source_count = 0;
}
