#include "wireup/connector.h"

#include <stdio.h>
#include <sys/random.h>

#include "base/log.h"
#include "base/text.h"
#include "rpc/requester.h"

struct target {
    struct connector *connector;
    struct endpoint endpoint;
    struct dial *dial;
    char *trail; /* of its last dial */
    char *why;   /* that failed, if it did */
    shunt_status status;
    bool is_redialled; /* in this sweep */
};

static void begin_sweep(struct timer *timer);

static struct scheduler *scheduler_of(const struct connector *connector)
{
    return connector->site->scheduler;
}

static void set_timer(struct connector *connector, void (*fire)(struct timer *), shunt_time delay)
{
    connector->timer.fire = fire;
    timer_start(scheduler_of(connector), &connector->timer, delay);
}

static bool is_ready(const struct connector *connector)
{
    return !list_empty(&connector->router->ready);
}

static bool is_connected(const struct target *target)
{
    return router_is_connected_to(target->connector->router, target->endpoint.text);
}

static void report(struct connector *connector)
{
    shunt_channel_state state = is_ready(connector)              ? SHUNT_CHANNEL_READY
                                : connector->failure == SHUNT_OK ? SHUNT_CHANNEL_CONNECTING
                                                                 : SHUNT_CHANNEL_FAILED;

    router_set_failure(connector->router,
                       state == SHUNT_CHANNEL_FAILED ? SHUNT_UNAVAILABLE : SHUNT_OK,
                       connector->failure_text[0] ? connector->failure_text : NULL);
    connector->report(connector, state);
}

/* Each pause is 1.6 times the last, give or take a fifth, so that clients do not return as a herd.
 */
static void pause_before_sweep(struct connector *connector)
{
    shunt_time pause =
        time_min(connector->backoff, time_min(connector->max_backoff, INT64_MAX / 4));
    uint16_t chance;

    if (getrandom(&chance, sizeof chance, GRND_NONBLOCK) != sizeof chance)
        chance = (uint16_t)shunt_now();
    connector->backoff = pause / 5 * 8;
    set_timer(connector, begin_sweep, pause / 5 * 4 + pause / 5 * 2 / UINT16_MAX * chance);
}

static void cancel_dials(struct connector *connector)
{
    for (size_t i = 0; i < connector->target_count; i++) {
        if (connector->targets[i].dial)
            dial_cancel(connector->targets[i].dial);
        connector->targets[i].dial = NULL;
    }
}

static void free_targets(struct target *targets, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(targets[i].trail);
        free(targets[i].why);
    }
    free(targets);
}

static void sum_up_failure(struct connector *connector)
{
    char *text = connector->failure_text;

    connector->failure = SHUNT_UNAVAILABLE;
    snprintf(text, ERROR_TEXT_MAX, "%s", connector->lookup_problems);
    for (size_t i = 0; i < connector->target_count; i++) {
        const struct target *target = &connector->targets[i];

        text_append(text, ERROR_TEXT_MAX, "%scannot connect to %s: %s", text[0] ? "; " : "",
                    target->endpoint.text, target->why ? target->why : "out of memory");
        if (target->status != SHUNT_UNAVAILABLE && target->status != SHUNT_OK)
            connector->failure = target->status;
    }
    log_line(SHUNT_LOG_INFO, "%s", text);
}

static bool wants_more(const struct connector *connector)
{
    for (size_t i = 0; i < connector->target_count && connector->round_robin; i++)
        if (!is_connected(&connector->targets[i]))
            return true;
    return !is_ready(connector) || (connector->round_robin && connector->lookup_problems[0]);
}

/* A handshake that timed out because nobody progressed this worker says nothing of the server. */
static void end_sweep(struct connector *connector)
{
    bool is_excused = !connector->has_excused_stall && !is_ready(connector) &&
                      scheduler_of(connector)->stalled_at > connector->swept_at;

    timer_stop(&connector->timer);
    connector->is_sweeping = false;
    connector->has_excused_stall = is_excused;
    if (is_excused)
        set_timer(connector, begin_sweep, 0);
    else if (wants_more(connector))
        pause_before_sweep(connector);
    if (!is_excused && !is_ready(connector))
        sum_up_failure(connector);
}

static void on_dialled(void *owner, const struct dial_result *result);
static void end_head_start(struct timer *timer);

static void dial(struct target *target)
{
    const struct connector *connector = target->connector;

    target->dial =
        dial_start(connector->site, &connector->plan, &target->endpoint, on_dialled, target);
}

/* Round robin dials everything at once. Otherwise each dial gets a head start on the next. */
static void dial_more(struct connector *connector)
{
    while (connector->next_target < connector->target_count) {
        struct target *target = &connector->targets[connector->next_target++];

        if (is_connected(target))
            continue;
        dial(target);
        if (target->dial && !connector->round_robin) {
            set_timer(connector, end_head_start, connector->plan.wireup_delay);
            return;
        }
    }
    for (size_t i = 0; i < connector->target_count; i++)
        if (connector->targets[i].dial)
            return;
    end_sweep(connector);
}

static void end_head_start(struct timer *timer)
{
    struct connector *connector = container_of(timer, struct connector, timer);

    dial_more(connector);
    report(connector);
}

static void on_dialled(void *owner, const struct dial_result *result)
{
    struct target *target = owner;
    struct connector *connector = target->connector;
    bool is_open = result->lane && requester_open(connector->router, result->lane, result->terms);

    target->dial = NULL;
    target->status = result->status;
    free(target->trail);
    target->trail = strdup(result->trail);
    free(target->why);
    target->why = result->why ? strdup(result->why) : NULL;
    if (!is_open)
        lane_abandon(scheduler_of(connector), result->lane);
    if (is_open) {
        connector->lane_name = result->lane->name;
        connector->connected_at = scheduler_now(scheduler_of(connector));
        connector->failure_text[0] = '\0';
    }
    if (is_open && !connector->round_robin) {
        cancel_dials(connector);
        connector->next_target = connector->target_count;
    }
    dial_more(connector);
    report(connector);
}

/* An endpoint that is connected keeps the story of how. */
static void carry_over_trail(struct connector *connector, struct target *target)
{
    for (size_t i = 0; i < connector->target_count && !target->trail; i++) {
        struct target *old = &connector->targets[i];

        if (strcmp(old->endpoint.text, target->endpoint.text) == 0) {
            target->trail = old->trail;
            old->trail = NULL;
        }
    }
}

static void on_resolved(void *owner, struct resolution *resolution)
{
    struct connector *connector = owner;
    struct target *targets = calloc(resolution->count + 1, sizeof *targets);
    size_t count = targets ? resolution->count : 0;

    connector->lookup = NULL;
    timer_stop(&connector->timer);
    snprintf(connector->lookup_problems, sizeof connector->lookup_problems, "%s",
             targets ? resolution->problems : "out of memory");
    for (size_t i = 0; i < count; i++) {
        targets[i] = (struct target){.connector = connector, .endpoint = resolution->endpoints[i]};
        carry_over_trail(connector, &targets[i]);
    }
    free(resolution->endpoints);
    free_targets(connector->targets, connector->target_count);
    connector->targets = targets;
    connector->target_count = count;
    connector->next_target = 0;
    dial_more(connector);
    report(connector);
}

static void resolve_without_names(struct connector *connector, const char *why)
{
    struct resolution resolution;

    resolve(connector->addresses, why, &resolution);
    on_resolved(connector, &resolution);
}

static void give_up_lookup(struct timer *timer)
{
    struct connector *connector = container_of(timer, struct connector, timer);

    lookup_cancel(connector->lookup);
    resolve_without_names(connector,
                          "the name service did not answer within SHUNT_CONNECT_TIMEOUT");
}

static void begin_sweep(struct timer *timer)
{
    struct connector *connector = container_of(timer, struct connector, timer);

    connector->is_sweeping = true;
    connector->failure = SHUNT_OK;
    connector->swept_at = scheduler_now(scheduler_of(connector));
    if (!address_list_has_names(connector->addresses)) {
        resolve_without_names(connector, "");
    } else if (lookup_start(scheduler_of(connector), connector->addresses, on_resolved, connector,
                            &connector->lookup) != SHUNT_OK) {
        resolve_without_names(connector, shunt_last_error());
    } else {
        set_timer(connector, give_up_lookup, connector->plan.handshake_timeout);
        report(connector);
    }
}

void connector_start(struct connector *connector)
{
    connector->backoff = connector->min_backoff;
    connector->lane_name = "";
    set_timer(connector, begin_sweep, 0);
}

void connector_stop(struct connector *connector)
{
    timer_stop(&connector->timer);
    if (connector->lookup)
        lookup_cancel(connector->lookup);
    cancel_dials(connector);
    free_targets(connector->targets, connector->target_count);
    free(connector->addresses);
    connector->lookup = NULL;
    connector->targets = NULL;
    connector->target_count = 0;
    connector->addresses = NULL;
}

/* A sweep can wait long for one slow endpoint, and the others should not have to. */
static void redial_within_sweep(struct connector *connector, const char *peer, const char *why)
{
    for (size_t i = 0; i < connector->next_target && !connector->lookup; i++) {
        struct target *target = &connector->targets[i];

        if (target->dial || strcmp(target->endpoint.text, peer) != 0)
            continue;
        free(target->why);
        target->why = strdup(why);
        if (!target->is_redialled)
            dial(target);
        target->is_redialled = true;
    }
}

/* A connection that ends at once counts as a failure, or a crashing server would be hammered. */
void connector_lost_connection(struct connector *connector, const char *peer, const char *why)
{
    shunt_time age = scheduler_now(scheduler_of(connector)) - connector->connected_at;
    bool was_sound = age >= time_min(connector->backoff, SHUNT_SECOND);

    snprintf(connector->failure_text, sizeof connector->failure_text,
             "the connection to %s was lost: %s", peer, why);
    log_line(SHUNT_LOG_INFO, "%s", connector->failure_text);
    if (was_sound)
        connector->backoff = connector->min_backoff;
    if (connector->is_sweeping)
        redial_within_sweep(connector, peer, why);
    else if (was_sound)
        set_timer(connector, begin_sweep, 0);
    else if (!timer_running(&connector->timer))
        pause_before_sweep(connector);
    report(connector);
}

void connector_explain(const struct connector *connector, char *text, size_t capacity)
{
    if (connector->lookup)
        text_append(text, capacity, "looking names up\n");
    if (connector->lookup_problems[0])
        text_append(text, capacity, "%s\n", connector->lookup_problems);
    for (size_t i = 0; i < connector->target_count; i++) {
        const struct target *target = &connector->targets[i];
        const char *state = target->dial           ? "connecting"
                            : is_connected(target) ? "connected"
                            : target->trail        ? "not connected"
                                                   : "not needed";

        text_append(text, capacity, "%s: %s\n%s", target->endpoint.text, state,
                    target->trail ? target->trail : "");
    }
}
