/* The handshake of a Shunt client, and the end and the time limits of every handshake. */
#include <errno.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/error.h"
#include "process/log.h"
#include "wireup/accept/server_handshake_parts.h"
#include "wireup/hello.h"
#include "wireup/secure_lane.h"
#include "wireup/upgrade_notes.h"

#define TICK (125 * SHUNT_MS)

enum {
    STALL_TICKS = 8
};

static shunt_log_level level_for(const struct server_handshake *handshake, bool fault)
{
    return fault ? warning_level(handshake->handshakes->transports->scheduler) : SHUNT_LOG_DEBUG;
}

static void drop_lane(struct server_handshake *handshake, shunt_lane **lane)
{
    lane_abandon(handshake->handshakes->transports->scheduler, *lane);
    *lane = NULL;
}

void server_handshake_finish(struct server_handshake *handshake, shunt_lane **chosen)
{
    struct handshake_set *handshakes = handshake->handshakes;
    shunt_lane *lane = chosen ? *chosen : NULL;

    if (lane) {
        *chosen = NULL;
        handshakes->succeeded_at = handshakes->ticks;
        pid_namespace_verify(&handshake->params.host_identity, lane);
        wireup_config_warn_of_plaintext(handshake->config, lane, handshake->params.peer);
        log_line(SHUNT_LOG_DEBUG, "the client at %s is on lane %s%s", handshake->params.peer,
                 lane->name, lane_is_encrypted(lane) ? ", encrypted" : "");
    }
    handshakes->has_served_page = scrape_was_served(handshake->scrape);
    scrape_free(handshake->scrape);
    drop_lane(handshake, &handshake->first);
    drop_lane(handshake, &handshake->candidate);
    if (lane)
        lane_tell_chosen(lane);
    if (handshake->stage == REFUSED) /* the handshake may have taken it from beneath its TLS */
        lane_own(handshake->wire, &lane_ignored_events, NULL);
    timer_stop(&handshake->timeout.timer);
    list_remove(&handshake->link);
    if (list_empty(&handshakes->pending))
        timer_stop(&handshakes->tick);
    handshakes->done(handshakes, lane, &handshake->params);
    handshakes->has_served_page = false;
    free(handshake);
}

void server_handshake_fail(struct server_handshake *handshake, const char *why, bool fault)
{
    log_line(level_for(handshake, fault && handshake->stage != REFUSED),
             "dropped the client at %s during its handshake: %s", handshake->params.peer, why);
    server_handshake_finish(handshake, NULL);
}

static void send_or_fail(struct server_handshake *handshake, const struct fields *frame,
                         shunt_lane *lane)
{
    if (!fields_send(frame, lane))
        server_handshake_fail(handshake, "the connection broke", false);
}

void server_handshake_note_refusal(struct server_handshake *handshake, const char *why)
{
    log_line(level_for(handshake, true), "refused the client at %s: %s", handshake->params.peer,
             why);
    handshake->stage = REFUSED;
}

static void refuse(struct server_handshake *handshake, shunt_status status, const char *why)
{
    struct fields refusal;

    server_handshake_note_refusal(handshake, why);
    fields_compose_refusal(&refusal, status, why);
    send_or_fail(handshake, &refusal, handshake->first);
}

static void on_hello(struct server_handshake *handshake, const struct fields *hello)
{
    struct host_identity here;
    struct fields welcome;

    if (handshake->refusal) {
        refuse(handshake, SHUNT_RESOURCE_EXHAUSTED, handshake->refusal);
        return;
    }
    if (handshake->config->lanes.count == 0) {
        refuse(handshake, SHUNT_UNAVAILABLE, "it takes only gRPC; put grpc:// before its address");
        return;
    }
    handshake->stance = hello_stance(hello);
    if (wireup_config_rules_out(handshake->config, handshake->stance, handshake->manager)) {
        /* After any answer the client would not try its other connection managers. */
        server_handshake_fail(handshake, wireup_config_why_ruled_out(handshake->config), false);
        return;
    }
    host_identity_find(&here);

    shunt_status status =
        hello_settle(hello, handshake->config, &here, &handshake->params, &handshake->peer);
    if (status != SHUNT_OK) {
        refuse(handshake, status, shunt_last_error());
        return;
    }
    handshake->params.tls = secure_lane_outcome(handshake->first);
    handshake->stage = CHOOSING;
    handshake->advanced_at = handshake->handshakes->ticks;
    hello_compose(&welcome, FRAME_WELCOME, handshake->config, &here);
    send_or_fail(handshake, &welcome, handshake->first);
}

/* The client sees the lane close, and asks for another. */
static void on_candidate_failed(shunt_lane *lane, const char *why, bool fault)
{
    struct server_handshake *handshake = lane->owner;

    log_line(level_for(handshake, fault), "lane %s to the client at %s failed: %s", lane->name,
             handshake->params.peer, why);
    drop_lane(handshake, &handshake->candidate);
    if (handshake->has_closed_first)
        server_handshake_fail(handshake, why, false);
}

static void select_candidate(struct server_handshake *handshake)
{
    if (!wireup_config_keeps_tls(handshake->config, handshake->stance, handshake->asked)) {
        server_handshake_finish(handshake, &handshake->candidate);
    } else if (secure_lane_move(handshake->first, handshake->candidate)) {
        handshake->candidate = NULL;
        server_handshake_finish(handshake, &handshake->first);
    } else {
        server_handshake_fail(handshake, "TLS cannot go on over the lane that it selected", true);
    }
}

static void on_candidate_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct server_handshake *handshake = lane->owner;
    struct fields frame;
    unsigned type = fields_read(&frame, data, size) ? frame.type : FRAME_NONE;

    if (handshake->has_proved && type == FRAME_SELECT) {
        select_candidate(handshake);
    } else if (!handshake->has_proved && type == FRAME_PROOF &&
               fields_have_secret(&frame, FIELD_CLIENT_SECRET, handshake->secrets[0])) {
        handshake->has_proved = true;
        fields_start(&frame, FRAME_PROOF);
        fields_add(&frame, FIELD_SERVER_SECRET, handshake->secrets[1], SECRET_SIZE);
        send_or_fail(handshake, &frame, lane);
    } else {
        on_candidate_failed(lane, "whoever joined it did not prove to be that client", true);
    }
}

static void send_note(shunt_lane *lane, const void *data, size_t size)
{
    upgrade_note_send(((struct server_handshake *)lane->owner)->first, data, size);
}

static shunt_status make_offer(struct server_handshake *handshake, const char *name,
                               const struct fields *ask, struct fields *offer)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_candidate_frame,
                                             .writable = lane_ignore_writable,
                                             .failed = on_candidate_failed,
                                             .note = send_note};
    uint8_t details[SHUNT_OFFER_MAX];
    const struct transport_context *opened;
    size_t size = 0;
    shunt_lane *lane;

    if (transport_set_get(handshake->handshakes->transports, name, &opened) != SHUNT_OK)
        return shunt_error(SHUNT_UNAVAILABLE, "on the server, %s", shunt_last_error());
    if (!opened->transport->upgrade)
        return shunt_error(SHUNT_UNAVAILABLE, "it cannot be added to a connection made by %s",
                           handshake->manager);
    if (getrandom(handshake->secrets, sizeof handshake->secrets, 0) != sizeof handshake->secrets)
        return error_system(errno, "the server has no random numbers");
    handshake->upgrade = opened->transport->upgrade;
    handshake->peer.takes_notes = upgrade_notes_are_agreed(ask, handshake->upgrade);
    handshake->peer.first_lane = handshake->first;
    handshake->peer.listener_is_inherited = handshake->config->listener_is_inherited;
    handshake->peer.has_tls = lane_is_encrypted(handshake->first);

    shunt_status status =
        handshake->upgrade->offer(opened->context, &handshake->peer, details, &size, &lane);
    if (status != SHUNT_OK)
        return status;
    handshake->has_proved = false;
    lane_own(handshake->candidate = lane, &events, handshake);
    fields_start(offer, FRAME_OFFER);
    fields_add(offer, FIELD_CLIENT_SECRET, handshake->secrets[0], SECRET_SIZE);
    fields_add(offer, FIELD_SERVER_SECRET, handshake->secrets[1], SECRET_SIZE);
    fields_add(offer, FIELD_OFFER, details, min_size(size, sizeof details));
    upgrade_notes_announce(offer, handshake->upgrade);
    return SHUNT_OK;
}

static void accept_first(struct server_handshake *handshake)
{
    bool leaves_tls =
        wireup_config_leaves_tls(handshake->config, handshake->stance, handshake->manager);
    shunt_lane *lane = handshake->first;
    struct fields accept;

    fields_start(&accept, FRAME_ACCEPT);
    if (leaves_tls)
        fields_add_number(&accept, FIELD_IN_THE_CLEAR, 1);
    if (!fields_send(&accept, lane) || (leaves_tls && !(lane = secure_lane_unwrap(lane)))) {
        server_handshake_fail(handshake, "the connection broke", false);
        return;
    }
    handshake->first = lane;
    handshake->wire->refuses_descriptors = false;
    server_handshake_finish(handshake, &handshake->first);
}

static void count_fallback(const struct server_handshake *handshake)
{
    const char *lane = handshake->asked;
    bool is_known = names_have(&handshake->config->lanes, lane) || transport_is_built_in(lane);
    const char *name = is_known ? lane : "other";
    struct stats *stats = handshake->handshakes->stats;

    if (*lane && stats)
        counter_add(&stats_lane_counter(stats, LANE_COUNTER_LANE_FALLBACKS, name)->total, 1);
}

static void on_ask(struct server_handshake *handshake, const struct fields *ask)
{
    char *name = handshake->asked;
    struct fields answer;
    shunt_status status;

    count_fallback(handshake);
    fields_get_text(ask, FIELD_LANE, name, sizeof handshake->asked);
    drop_lane(handshake, &handshake->candidate);
    if (!names_have(&handshake->config->lanes, name)) {
        status = shunt_error(SHUNT_UNAVAILABLE, "on the server, %s rules it out",
                             handshake->config->lanes_origin);
    } else if (wireup_config_rules_out(handshake->config, handshake->stance, name)) {
        status = shunt_error(SHUNT_UNAVAILABLE, "on the server, %s",
                             wireup_config_why_ruled_out(handshake->config));
    } else if (strcmp(name, handshake->manager) != 0) {
        status = make_offer(handshake, name, ask, &answer);
    } else {
        accept_first(handshake);
        return;
    }
    if (status != SHUNT_OK) {
        log_line(SHUNT_LOG_DEBUG, "lane %s is not offered to the client at %s: %s", name,
                 handshake->params.peer, shunt_last_error());
        fields_start(&answer, FRAME_DECLINE);
        fields_add_text(&answer, FIELD_REASON, shunt_last_error());
    }
    send_or_fail(handshake, &answer, handshake->first);
}

void server_handshake_on_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct server_handshake *handshake = lane->owner;
    struct fields frame;
    unsigned type = fields_read(&frame, data, size) ? frame.type : FRAME_NONE;

    if (handshake->stage == REFUSED || type >= FRAME_FIRST_IGNORABLE)
        return;
    if (handshake->stage == CHOOSING && type != FRAME_NONE &&
        upgrade_note_take(&frame, handshake->upgrade, handshake->candidate, &handshake->peer))
        return;
    if (handshake->stage == AWAITING_HELLO && type == FRAME_HELLO)
        on_hello(handshake, &frame);
    else if (handshake->stage == AWAITING_HELLO && size > 0 && *(const uint8_t *)data == FRAME_TLS)
        refuse(handshake, SHUNT_UNAUTHENTICATED,
               "the client wants TLS, but the server has no credentials");
    else if (handshake->stage == CHOOSING && type == FRAME_ASK &&
             handshake->ask_count++ < NAMES_MAX)
        on_ask(handshake, &frame);
    else
        server_handshake_fail(handshake,
                              "it broke the protocol: a frame is malformed or out of place", true);
}

/* A client closes its first lane right after it has selected another, and that may come first. */
static void on_first_failed(shunt_lane *lane, const char *why, bool fault)
{
    struct server_handshake *handshake = lane->owner;

    if (handshake->stage == AWAITING_HELLO && secure_lane_was_refused(lane))
        server_handshake_note_refusal(handshake, why);
    else if (handshake->candidate && handshake->has_proved && !fault)
        handshake->has_closed_first = true;
    else
        server_handshake_fail(handshake, why, fault);
}

/* ---- The set ---- */

static void time_out(struct timer *timer)
{
    struct server_handshake *handshake =
        container_of(timer, struct server_handshake, timeout.timer);
    char why[200];

    if (!timeout_has_expired(handshake->handshakes->transports->scheduler, &handshake->timeout))
        return;
    snprintf(why, sizeof why, "it connected and then stalled for %s (SHUNT_HANDSHAKE_TIMEOUT); %s",
             duration_text(handshake->config->handshake_timeout).text,
             handshake->scrape ? "it did not finish its HTTP request, or did not read the answer"
                               : "it may not be progressing its worker");
    server_handshake_fail(handshake, why, true);
}

/* In a burst of honest clients each handshake may be slow, but some keep succeeding. */
static void on_tick(struct timer *timer)
{
    struct handshake_set *set = container_of(timer, struct handshake_set, tick);

    timer_start(set->transports->scheduler, timer, TICK);
    if (++set->ticks - set->succeeded_at < STALL_TICKS || !set->is_crowded(set))
        return;
    list_for_each (link, &set->pending) {
        struct server_handshake *handshake = container_of(link, struct server_handshake, link);

        if (set->ticks - handshake->advanced_at >= STALL_TICKS)
            server_handshake_fail(
                handshake,
                "it stalled for about a second while all the places of SHUNT_MAX_HANDSHAKES "
                "were taken",
                true);
    }
}

void server_handshake_start(struct handshake_set *handshakes, shunt_lane *lane, const char *manager,
                            const struct wireup_config *config, const char *refusal)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = server_handshake_on_frame,
                                             .writable = lane_ignore_writable,
                                             .failed = on_first_failed,
                                             .foreign = foreign_client_start};
    struct scheduler *scheduler = handshakes->transports->scheduler;
    struct server_handshake *handshake = malloc(sizeof *handshake);
    shunt_lane *wire = lane;
    struct endpoint peer;

    wire->refuses_descriptors = true; /* or an unknown peer could exhaust our descriptors */
    endpoint_init(&peer, &lane->peer_address, sizeof lane->peer_address);
    if (!handshake || (config->credentials.tls && secure_lane_wrap(scheduler, &config->credentials,
                                                                   NULL, &lane) != SHUNT_OK)) {
        log_line(warning_level(scheduler), "dropped the client at %s: out of memory", peer.text);
        free(handshake);
        lane_abandon(scheduler, lane);
        handshakes->done(handshakes, NULL, NULL);
        return;
    }
    *handshake = (struct server_handshake){
        .handshakes = handshakes,
        .config = config,
        .manager = manager,
        .refusal = refusal,
        .timeout.timer.fire = time_out,
        .advanced_at = handshakes->ticks,
        .first = lane,
        .wire = wire,
    };
    memcpy(handshake->params.peer, peer.text, sizeof peer.text);
    if (list_empty(&handshakes->pending)) {
        handshakes->tick.fire = on_tick;
        timer_start(scheduler, &handshakes->tick, TICK);
    }
    list_append(&handshakes->pending, &handshake->link);
    timeout_start(scheduler, &handshake->timeout, config->handshake_timeout);
    lane_own(lane, &events, handshake);
}

void handshake_set_stop(struct handshake_set *handshakes)
{
    list_for_each (link, &handshakes->pending)
        server_handshake_fail(container_of(link, struct server_handshake, link),
                              "the server is stopping", false);
}

void handshake_set_stop_unproved(struct handshake_set *handshakes)
{
    list_for_each (link, &handshakes->pending) {
        struct server_handshake *handshake = container_of(link, struct server_handshake, link);

        if (!handshake->has_proved && handshake->stage != AWAITING_SETTINGS &&
            handshake->stage != AWAITING_PLAINTEXT)
            server_handshake_fail(handshake, "the server is stopping", false);
    }
}
