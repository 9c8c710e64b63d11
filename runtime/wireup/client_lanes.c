/* The client asks for one lane after another, until the server accepts one or one proves itself. */
#include <stdio.h>

#include "wireup/client_handshake_state.h"
#include "wireup/secure_lane.h"

static const char *choice_name(const struct client_handshake *handshake)
{
    return handshake->config->lanes.of[handshake->choice];
}

size_t client_handshake_next_allowed(const struct wireup_config *config, size_t index)
{
    while (index < config->lanes.count && wireup_config_rules_out(config, config->lanes.of[index]))
        index++;
    return index;
}

/* True if encryption rules the lane out. */
static bool pass_over_plaintext(struct client_handshake *handshake, const char *name)
{
    const char *why = wireup_config_rules_out(handshake->config, name);

    if (why)
        client_handshake_pass_over(handshake, "lane", name, why, SHUNT_LOG_INFO);
    return why != NULL;
}

static void compose_ask(struct fields *ask, const char *name)
{
    fields_start(ask, FRAME_ASK);
    fields_add_text(ask, FIELD_LANE, name);
}

bool client_handshake_write_first_ask(const struct client_handshake *handshake, shunt_lane *lane)
{
    struct fields ask;

    compose_ask(&ask, choice_name(handshake));
    return fields_write(&ask, lane);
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

static void ask_for_next(struct client_handshake *handshake)
{
    const struct transport_context *opened;
    struct fields ask;

    while (++handshake->choice < handshake->config->lanes.count) {
        if (pass_over_plaintext(handshake, choice_name(handshake)))
            continue;
        if (strcmp(choice_name(handshake), handshake->first_name) != 0 &&
            find_upgrade(handshake, &opened) != SHUNT_OK) {
            client_handshake_pass_over(handshake, "lane", choice_name(handshake),
                                       shunt_last_error(), SHUNT_LOG_INFO);
            continue;
        }
        compose_ask(&ask, choice_name(handshake));
        if (!fields_send(&ask, handshake->first))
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
    client_handshake_pass_over(handshake, "lane", choice_name(handshake), why, level);
    ask_for_next(handshake);
}

/* Both ends could have had this lane, so going without it deserves a warning. */
static void on_candidate_failed(shunt_lane *lane, const char *why, bool fault)
{
    (void)fault;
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
        client_handshake_succeed(handshake, lane);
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
                                             .failed = on_candidate_failed};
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
    handshake->peer.has_tls = secure_lane_encrypts(handshake->first);
    handshake->peer.last_choice =
        client_handshake_next_allowed(handshake->config, handshake->choice + 1) ==
        handshake->config->lanes.count;
    if (opened->transport->upgrade->join(opened->context, &handshake->peer, details.data,
                                         details.size, &lane) != SHUNT_OK) {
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
    bool may_leave = wireup_config_leaves_tls(handshake->config, handshake->first_name);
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
    unsigned type =
        fields_read(&frame, data, size) && !handshake->candidate ? frame.type : FRAME_NONE;

    if (type == FRAME_OFFER) {
        on_offer(handshake, &frame);
    } else if (type == FRAME_DECLINE) {
        fields_get_text(&frame, FIELD_REASON, reason, sizeof reason);
        give_up_choice(handshake, reason, SHUNT_LOG_INFO);
    } else if (type == FRAME_ACCEPT && strcmp(choice_name(handshake), handshake->first_name) == 0) {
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

void client_handshake_choose_lane(struct client_handshake *handshake)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_first_frame,
                                             .writable = lane_ignore_writable,
                                             .failed = on_first_failed};

    for (size_t i = 0; i < handshake->choice; i++)
        pass_over_plaintext(handshake, handshake->config->lanes.of[i]);
    lane_own(handshake->first, &events, handshake);
}
