#include "wireup/greeter.h"

#include <errno.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/error.h"
#include "plugin/registry.h"
#include "process/log.h"
#include "wireup/hello.h"
#include "wireup/pid_namespace.h"
#include "wireup/secure_lane.h"

#define TICK (125 * SHUNT_MS)

enum {
    CROWDED_PATIENCE = 8 /* ticks */
};

enum stage {
    AWAITING_HELLO,
    CHOOSING,
    REFUSED
};

struct greeting {
    struct list link;
    struct greeter *greeter;
    const struct plan *plan;
    const char *manager, *refusal;
    struct timer timeout;
    enum stage stage;
    uint64_t advanced_at; /* the tick of its arrival, and then of its hello */
    unsigned ask_count;
    char asked[2 * TRANSPORT_NAME_MAX]; /* the lane that it asked for last */
    shunt_lane *first;     /* NULL if the client closed it, having chosen the candidate */
    shunt_lane *wire;      /* `first`, or what lies beneath its TLS */
    shunt_lane *candidate; /* the lane that was offered */
    bool has_proved;
    uint8_t secrets[2][SECRET_SIZE]; /* the client's and the server's */
    struct terms terms;
    shunt_peer peer;
};

static shunt_log_level level_for(const struct greeting *greeting, bool fault)
{
    return fault ? warning_level(greeting->greeter->site->scheduler) : SHUNT_LOG_DEBUG;
}

static void drop_lane(struct greeting *greeting, shunt_lane **lane)
{
    lane_abandon(greeting->greeter->site->scheduler, *lane);
    *lane = NULL;
}

/* `*chosen` is `first` or `candidate`; NULL for a failure. */
static void finish(struct greeting *greeting, shunt_lane **chosen)
{
    struct greeter *greeter = greeting->greeter;
    shunt_lane *lane = chosen ? *chosen : NULL;

    if (lane) {
        *chosen = NULL;
        greeter->succeeded_at = greeter->ticks;
        pid_namespace_verify(&greeting->terms.whereabouts, lane);
        plan_warn_of_plaintext(greeting->plan, lane, greeting->terms.peer);
        log_line(SHUNT_LOG_DEBUG, "the client at %s is on lane %s", greeting->terms.peer,
                 lane->name);
    }
    drop_lane(greeting, &greeting->first);
    drop_lane(greeting, &greeting->candidate);
    if (lane)
        lane_tell_chosen(lane);
    timer_stop(&greeting->timeout);
    list_remove(&greeting->link);
    if (list_empty(&greeter->greetings))
        timer_stop(&greeter->tick);
    greeter->done(greeter, lane, &greeting->terms);
    free(greeting);
}

static void fail(struct greeting *greeting, const char *why, bool fault)
{
    log_line(level_for(greeting, fault && greeting->stage != REFUSED),
             "dropped the client at %s during its handshake: %s", greeting->terms.peer, why);
    finish(greeting, NULL);
}

static void send_or_fail(struct greeting *greeting, const struct fields *frame, shunt_lane *lane)
{
    if (!fields_send(frame, lane))
        fail(greeting, "the connection broke", false);
}

/* The client closes. Were the server to, the refusal might be lost on the way. */
static void note_refusal(struct greeting *greeting, const char *why)
{
    log_line(level_for(greeting, true), "refused the client at %s: %s", greeting->terms.peer, why);
    greeting->stage = REFUSED;
}

static void refuse(struct greeting *greeting, shunt_status status, const char *why)
{
    struct fields refusal;

    note_refusal(greeting, why);
    fields_start(&refusal, FRAME_REFUSE);
    fields_add_number(&refusal, FIELD_STATUS, status);
    fields_add_text(&refusal, FIELD_REASON, why);
    send_or_fail(greeting, &refusal, greeting->first);
}

static void on_hello(struct greeting *greeting, const struct fields *hello)
{
    struct whereabouts here;
    struct fields welcome;

    if (greeting->refusal) {
        refuse(greeting, SHUNT_RESOURCE_EXHAUSTED, greeting->refusal);
        return;
    }
    whereabouts_find(&here);

    shunt_status status =
        hello_settle(hello, greeting->plan, &here, &greeting->terms, &greeting->peer);
    if (status != SHUNT_OK) {
        refuse(greeting, status, shunt_last_error());
        return;
    }
    secure_lane_get_outcome(greeting->first, &greeting->terms.tls);
    greeting->stage = CHOOSING;
    greeting->advanced_at = greeting->greeter->ticks;
    hello_compose(&welcome, FRAME_WELCOME, greeting->plan, &here);
    send_or_fail(greeting, &welcome, greeting->first);
}

/* The client sees the lane close, and asks for another. */
static void on_candidate_failed(shunt_lane *lane, const char *why, bool fault)
{
    struct greeting *greeting = lane->owner;

    log_line(level_for(greeting, fault), "lane %s to the client at %s failed: %s", lane->name,
             greeting->terms.peer, why);
    drop_lane(greeting, &greeting->candidate);
    if (!greeting->first)
        fail(greeting, why, false);
}

static void on_candidate_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct greeting *greeting = lane->owner;
    struct fields frame;
    unsigned type = fields_read(&frame, data, size) ? frame.type : FRAME_NONE;

    if (greeting->has_proved && type == FRAME_SELECT) {
        finish(greeting, &greeting->candidate);
    } else if (!greeting->has_proved && type == FRAME_PROOF &&
               fields_have_secret(&frame, FIELD_CLIENT_SECRET, greeting->secrets[0])) {
        greeting->has_proved = true;
        fields_start(&frame, FRAME_PROOF);
        fields_add(&frame, FIELD_SERVER_SECRET, greeting->secrets[1], SECRET_SIZE);
        send_or_fail(greeting, &frame, lane);
    } else {
        on_candidate_failed(lane, "whoever joined it did not prove to be that client", true);
    }
}

static shunt_status make_offer(struct greeting *greeting, const char *name, struct fields *offer)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_candidate_frame,
                                             .writable = lane_ignore_writable,
                                             .failed = on_candidate_failed};
    uint8_t details[SHUNT_OFFER_MAX];
    const struct driver *driver;
    size_t size = 0;
    shunt_lane *lane;

    if (site_driver(greeting->greeter->site, name, &driver) != SHUNT_OK)
        return shunt_error(SHUNT_UNAVAILABLE, "on the server, %s", shunt_last_error());
    if (!driver->transport->upgrade)
        return shunt_error(SHUNT_UNAVAILABLE, "it cannot be added to a connection made by %s",
                           greeting->manager);
    if (getrandom(greeting->secrets, sizeof greeting->secrets, 0) != sizeof greeting->secrets)
        return error_system(errno, "the server has no random numbers");
    greeting->peer.first_lane = greeting->first;
    greeting->peer.has_tls = secure_lane_encrypts(greeting->first);

    shunt_status status =
        driver->transport->upgrade->offer(driver->context, &greeting->peer, details, &size, &lane);
    if (status != SHUNT_OK)
        return status;
    greeting->has_proved = false;
    lane_own(greeting->candidate = lane, &events, greeting);
    fields_start(offer, FRAME_OFFER);
    fields_add(offer, FIELD_CLIENT_SECRET, greeting->secrets[0], SECRET_SIZE);
    fields_add(offer, FIELD_SERVER_SECRET, greeting->secrets[1], SECRET_SIZE);
    fields_add(offer, FIELD_OFFER, details, min_size(size, sizeof details));
    return SHUNT_OK;
}

static void accept_first(struct greeting *greeting)
{
    bool sheds_tls = plan_sheds_tls(greeting->plan, greeting->manager);
    shunt_lane *lane = greeting->first;
    struct fields accept;

    fields_start(&accept, FRAME_ACCEPT);
    if (sheds_tls)
        fields_add_number(&accept, FIELD_IN_THE_CLEAR, 1);
    if (!fields_send(&accept, lane) || (sheds_tls && !(lane = secure_lane_unwrap(lane)))) {
        fail(greeting, "the connection broke", false);
        return;
    }
    greeting->first = lane;
    greeting->wire->refuses_descriptors = false;
    finish(greeting, &greeting->first);
}

static void count_fallback(const struct greeting *greeting)
{
    const char *lane = greeting->asked;
    bool is_known = names_have(&greeting->plan->lanes, lane) || transport_is_built_in(lane);

    if (*lane && greeting->greeter->stats)
        counter_add(
            &stats_tally(greeting->greeter->stats, TALLY_LANE_FALLBACKS, is_known ? lane : "other")
                 ->total,
            1);
}

static void on_ask(struct greeting *greeting, const struct fields *ask)
{
    char *name = greeting->asked;
    struct fields answer;
    shunt_status status;

    count_fallback(greeting);
    fields_get_text(ask, FIELD_LANE, name, sizeof greeting->asked);
    drop_lane(greeting, &greeting->candidate);
    if (!names_have(&greeting->plan->lanes, name)) {
        status = shunt_error(SHUNT_UNAVAILABLE, "on the server, %s rules it out",
                             greeting->plan->lanes_origin);
    } else if (plan_rules_out(greeting->plan, name)) {
        status = shunt_error(SHUNT_UNAVAILABLE, "on the server, %s",
                             plan_rules_out(greeting->plan, name));
    } else if (strcmp(name, greeting->manager) != 0) {
        status = make_offer(greeting, name, &answer);
    } else {
        accept_first(greeting);
        return;
    }
    if (status != SHUNT_OK) {
        log_line(SHUNT_LOG_DEBUG, "lane %s is not offered to the client at %s: %s", name,
                 greeting->terms.peer, shunt_last_error());
        fields_start(&answer, FRAME_DECLINE);
        fields_add_text(&answer, FIELD_REASON, shunt_last_error());
    }
    send_or_fail(greeting, &answer, greeting->first);
}

static void on_first_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct greeting *greeting = lane->owner;
    struct fields frame;
    unsigned type = fields_read(&frame, data, size) ? frame.type : FRAME_NONE;

    if (greeting->stage == REFUSED || type >= FRAME_FIRST_IGNORABLE)
        return;
    if (greeting->stage == AWAITING_HELLO && type == FRAME_HELLO)
        on_hello(greeting, &frame);
    else if (greeting->stage == AWAITING_HELLO && size > 0 && *(const uint8_t *)data == FRAME_TLS)
        refuse(greeting, SHUNT_UNAUTHENTICATED,
               "the client wants TLS, but the server has no credentials");
    else if (greeting->stage == CHOOSING && type == FRAME_ASK && greeting->ask_count++ < NAMES_MAX)
        on_ask(greeting, &frame);
    else
        fail(greeting, "it broke the protocol: a frame is malformed or out of place", true);
}

/* A client closes its first lane right after it has selected another, and that may come first. */
static void on_first_failed(shunt_lane *lane, const char *why, bool fault)
{
    struct greeting *greeting = lane->owner;

    if (greeting->stage == AWAITING_HELLO && secure_lane_was_refused(lane))
        note_refusal(greeting, why);
    else if (greeting->candidate && greeting->has_proved && !fault)
        drop_lane(greeting, &greeting->first);
    else
        fail(greeting, why, fault);
}

static void time_out(struct timer *timer)
{
    struct greeting *greeting = container_of(timer, struct greeting, timeout);
    char why[200];

    snprintf(why, sizeof why,
             "it connected and then stalled for %s (SHUNT_HANDSHAKE_TIMEOUT); "
             "it may not be progressing its worker",
             duration_text(greeting->plan->handshake_timeout).text);
    fail(greeting, why, true);
}

static void drop_laggards(struct greeter *greeter)
{
    list_for_each (link, &greeter->greetings) {
        struct greeting *greeting = container_of(link, struct greeting, link);

        if (greeter->ticks - greeting->advanced_at >= CROWDED_PATIENCE)
            fail(greeting,
                 "it stalled for about a second while all the places of SHUNT_MAX_HANDSHAKES "
                 "were taken",
                 true);
    }
}

/* In an honest stampede each handshake may be slow, but some keep succeeding. */
static void on_tick(struct timer *timer)
{
    struct greeter *greeter = container_of(timer, struct greeter, tick);

    timer_start(greeter->site->scheduler, timer, TICK);
    if (++greeter->ticks - greeter->succeeded_at >= CROWDED_PATIENCE &&
        greeter->is_crowded(greeter))
        drop_laggards(greeter);
}

void greeter_start(struct greeter *greeter, shunt_lane *lane, const char *manager,
                   const struct plan *plan, const char *refusal)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_first_frame,
                                             .writable = lane_ignore_writable,
                                             .failed = on_first_failed};
    struct greeting *greeting = malloc(sizeof *greeting);
    shunt_lane *wire = lane;
    struct endpoint peer;

    wire->refuses_descriptors = true; /* or strangers could use up this process's */
    endpoint_init(&peer, &lane->peer_address, sizeof lane->peer_address);
    if (!greeting ||
        (plan->credentials.tls &&
         secure_lane_wrap(greeter->site->scheduler, &plan->credentials, NULL, &lane) != SHUNT_OK)) {
        log_line(warning_level(greeter->site->scheduler), "dropped the client at %s: out of memory",
                 peer.text);
        free(greeting);
        lane_abandon(greeter->site->scheduler, lane);
        greeter->done(greeter, NULL, NULL);
        return;
    }
    *greeting = (struct greeting){
        .greeter = greeter,
        .plan = plan,
        .manager = manager,
        .refusal = refusal,
        .timeout.fire = time_out,
        .advanced_at = greeter->ticks,
        .first = lane,
        .wire = wire,
    };
    memcpy(greeting->terms.peer, peer.text, sizeof peer.text);
    if (list_empty(&greeter->greetings)) {
        greeter->tick.fire = on_tick;
        timer_start(greeter->site->scheduler, &greeter->tick, TICK);
    }
    list_append(&greeter->greetings, &greeting->link);
    timer_start(greeter->site->scheduler, &greeting->timeout, plan->handshake_timeout);
    lane_own(lane, &events, greeting);
}

void greeter_stop(struct greeter *greeter)
{
    list_for_each (link, &greeter->greetings)
        fail(container_of(link, struct greeting, link), "the server is stopping", false);
}
