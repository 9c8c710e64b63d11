/* A client asks for one lane after another, until one is accepted or proves itself. */
#include "wireup/connect/client_handshake_parts.h"
#include "wireup/secure_lane.h"
#include "wireup/upgrade_notes.h"

enum {
    OTHER_PATHS_MAX = 2
};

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
    fields_add_text(ask, FIELD_LANE, lane_choice_name(handshake));
    if (transport_find(lane_choice_name(handshake), &transport) == SHUNT_OK)
        upgrade_notes_announce(ask, transport->upgrade);
    return ask;
}

static shunt_status find_upgrade(struct client_handshake *handshake,
                                 const struct transport_context **opened)
{
    shunt_status status =
        transport_set_get(handshake->transports, lane_choice_name(handshake), opened);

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
            client_handshake_pass_over(handshake, "lane", lane_choice_name(handshake),
                                       wireup_config_why_ruled_out(handshake->config),
                                       SHUNT_LOG_INFO);
            continue;
        }
        if (strcmp(lane_choice_name(handshake), handshake->first_name) != 0 &&
            find_upgrade(handshake, &opened) != SHUNT_OK) {
            client_handshake_pass_over(handshake, "lane", lane_choice_name(handshake),
                                       shunt_last_error(), SHUNT_LOG_INFO);
            continue;
        }
        if (!fields_send(ask_for_choice(handshake, &ask), handshake->first))
            client_handshake_fail(handshake, SHUNT_UNAVAILABLE,
                                  "the connection broke while a lane was being chosen");
        return;
    }
    client_handshake_fail(handshake, SHUNT_UNAVAILABLE, "no lane that %s allows can be used: %s",
                          handshake->config->lanes_origin, handshake->problems);
}

static void give_up_choice(struct client_handshake *handshake, const char *why,
                           shunt_log_level level)
{
    lane_abandon(handshake->transports->scheduler, handshake->candidate);
    handshake->candidate = NULL;
    client_handshake_pass_over(handshake, "lane", lane_choice_name(handshake), why, level);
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
    client_handshake_pass_over(handshake, "one path of lane", lane_choice_name(handshake), why,
                               SHUNT_LOG_WARN);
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
    if (!wireup_config_keeps_tls(handshake->config, handshake->stance,
                                 lane_choice_name(handshake))) {
        client_handshake_succeed(handshake, handshake->candidate);
    } else if (secure_lane_move(handshake->first, handshake->candidate)) {
        handshake->candidate = NULL;
        client_handshake_succeed(handshake, handshake->first);
    } else {
        client_handshake_fail(handshake, SHUNT_UNAVAILABLE, "TLS cannot go on over lane %s",
                              lane_choice_name(handshake));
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
        client_handshake_succeed(handshake, handshake->first = lane);
    else
        client_handshake_fail(handshake, SHUNT_UNAVAILABLE,
                              "the server would leave TLS, but lane %s cannot",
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
    } else if (type == FRAME_ACCEPT &&
               strcmp(lane_choice_name(handshake), handshake->first_name) == 0) {
        on_accepted(handshake, &frame);
    } else if (type < FRAME_FIRST_IGNORABLE) {
        client_handshake_fail(handshake, SHUNT_UNAVAILABLE,
                              "the server broke the protocol while a lane was being chosen");
    }
}

static void on_first_failed(shunt_lane *lane, const char *why, bool fault)
{
    (void)fault;
    client_handshake_fail(lane->owner, SHUNT_UNAVAILABLE, "%s while a lane was being chosen", why);
}

bool lane_choice_compose_early_ask(struct client_handshake *handshake, struct fields *ask)
{
    if (is_ruled_out(handshake, 0))
        return false;
    ask_for_choice(handshake, ask);
    return true;
}

void lane_choice_start(struct client_handshake *handshake, bool has_asked)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_first_frame,
                                             .writable = lane_ignore_writable,
                                             .failed = on_first_failed};

    lane_own(handshake->first, &events, handshake);
    if (!has_asked)
        ask_from(handshake, 0);
}
