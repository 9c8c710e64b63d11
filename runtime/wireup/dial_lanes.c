/* The client asks for one lane after another, until the server accepts one or one proves itself. */
#include <stdio.h>

#include "wireup/dial_state.h"
#include "wireup/secure_lane.h"

static const char *choice_name(const struct dial *dial)
{
    return dial->plan->lanes.of[dial->choice];
}

size_t dial_next_allowed(const struct plan *plan, size_t index)
{
    while (index < plan->lanes.count && plan_rules_out(plan, plan->lanes.of[index]))
        index++;
    return index;
}

/* True if encryption rules the lane out. */
static bool pass_over_plaintext(struct dial *dial, const char *name)
{
    const char *why = plan_rules_out(dial->plan, name);

    if (why)
        dial_pass_over(dial, "lane", name, why, SHUNT_LOG_INFO);
    return why != NULL;
}

static void compose_ask(struct fields *ask, const char *name)
{
    fields_start(ask, FRAME_ASK);
    fields_add_text(ask, FIELD_LANE, name);
}

bool dial_write_first_ask(const struct dial *dial, shunt_lane *lane)
{
    struct fields ask;

    compose_ask(&ask, choice_name(dial));
    return fields_write(&ask, lane);
}

static shunt_status find_upgrade(struct dial *dial, const struct driver **driver)
{
    shunt_status status = site_driver(dial->site, choice_name(dial), driver);

    if (status == SHUNT_OK && !(*driver)->transport->upgrade)
        return shunt_error(SHUNT_UNAVAILABLE, "it cannot be added to a connection made by %s",
                           dial->first_name);
    return status;
}

static void ask_for_next(struct dial *dial)
{
    const struct driver *driver;
    struct fields ask;

    while (++dial->choice < dial->plan->lanes.count) {
        if (pass_over_plaintext(dial, choice_name(dial)))
            continue;
        if (strcmp(choice_name(dial), dial->first_name) != 0 &&
            find_upgrade(dial, &driver) != SHUNT_OK) {
            dial_pass_over(dial, "lane", choice_name(dial), shunt_last_error(), SHUNT_LOG_INFO);
            continue;
        }
        compose_ask(&ask, choice_name(dial));
        if (!fields_send(&ask, dial->first))
            dial_fail(dial, SHUNT_UNAVAILABLE,
                      "the connection broke while a lane was being chosen");
        return;
    }
    dial_fail(dial, SHUNT_UNAVAILABLE, "no lane that %s allows can be used: %s",
              dial->plan->lanes_origin, dial->problems);
}

static void give_up_choice(struct dial *dial, const char *why, shunt_log_level level)
{
    lane_abandon(dial->site->scheduler, dial->candidate);
    dial->candidate = NULL;
    dial_pass_over(dial, "lane", choice_name(dial), why, level);
    ask_for_next(dial);
}

/* Both ends could have had this lane, so going without it deserves a warning. */
static void on_candidate_failed(shunt_lane *lane, const char *why, bool fault)
{
    (void)fault;
    give_up_choice(lane->owner, why, SHUNT_LOG_WARN);
}

static void send_proof(shunt_lane *lane)
{
    struct dial *dial = lane->owner;
    struct fields proof;

    if (dial->has_proved)
        return;
    fields_start(&proof, FRAME_PROOF);
    fields_add(&proof, FIELD_CLIENT_SECRET, dial->client_secret, SECRET_SIZE);
    dial->has_proved = fields_send(&proof, lane);
}

static void on_candidate_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct dial *dial = lane->owner;
    struct fields frame;

    if (!fields_read(&frame, data, size) || frame.type != FRAME_PROOF ||
        !fields_have_secret(&frame, FIELD_SERVER_SECRET, dial->server_secret)) {
        on_candidate_failed(lane, "it leads to someone other than the server", true);
        return;
    }
    fields_start(&frame, FRAME_SELECT);
    if (fields_send(&frame, lane))
        dial_succeed(dial, lane);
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

static void on_offer(struct dial *dial, const struct fields *offer)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_candidate_frame,
                                             .writable = send_proof,
                                             .failed = on_candidate_failed};
    shunt_bytes details = fields_get(offer, FIELD_OFFER);
    const struct driver *driver;
    shunt_lane *lane;

    if (!details.data || details.size > SHUNT_OFFER_MAX ||
        !take_secret(offer, FIELD_CLIENT_SECRET, dial->client_secret) ||
        !take_secret(offer, FIELD_SERVER_SECRET, dial->server_secret)) {
        give_up_choice(dial, "the server's offer is malformed", SHUNT_LOG_WARN);
        return;
    }
    if (find_upgrade(dial, &driver) != SHUNT_OK) {
        give_up_choice(dial, shunt_last_error(), SHUNT_LOG_INFO);
        return;
    }
    dial->peer.first_lane = dial->first;
    dial->peer.has_tls = secure_lane_encrypts(dial->first);
    dial->peer.last_choice =
        dial_next_allowed(dial->plan, dial->choice + 1) == dial->plan->lanes.count;
    if (driver->transport->upgrade->join(driver->context, &dial->peer, details.data, details.size,
                                         &lane) != SHUNT_OK) {
        give_up_choice(dial, shunt_last_error(), SHUNT_LOG_WARN);
        return;
    }
    dial->has_proved = false;
    lane_own(dial->candidate = lane, &events, dial);
    send_proof(lane);
}

static void on_accepted(struct dial *dial, const struct fields *accept)
{
    bool sheds_tls = fields_get(accept, FIELD_IN_THE_CLEAR).data != NULL;
    bool may_shed = plan_sheds_tls(dial->plan, dial->first_name);
    shunt_lane *lane = !sheds_tls ? dial->first : may_shed ? secure_lane_unwrap(dial->first) : NULL;

    if (lane)
        dial_succeed(dial, dial->first = lane);
    else
        dial_fail(dial, SHUNT_UNAVAILABLE, "the server would leave TLS, but lane %s cannot",
                  dial->first_name);
}

static void on_first_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct dial *dial = lane->owner;
    char reason[ERROR_TEXT_MAX / 2];
    struct fields frame;
    unsigned type = fields_read(&frame, data, size) && !dial->candidate ? frame.type : FRAME_NONE;

    if (type == FRAME_OFFER) {
        on_offer(dial, &frame);
    } else if (type == FRAME_DECLINE) {
        fields_get_text(&frame, FIELD_REASON, reason, sizeof reason);
        give_up_choice(dial, reason, SHUNT_LOG_INFO);
    } else if (type == FRAME_ACCEPT && strcmp(choice_name(dial), dial->first_name) == 0) {
        on_accepted(dial, &frame);
    } else if (type < FRAME_FIRST_IGNORABLE) {
        dial_fail(dial, SHUNT_UNAVAILABLE,
                  "the server broke the protocol while a lane was being chosen");
    }
}

static void on_first_failed(shunt_lane *lane, const char *why, bool fault)
{
    (void)fault;
    dial_fail(lane->owner, SHUNT_UNAVAILABLE, "%s while a lane was being chosen", why);
}

void dial_choose_lane(struct dial *dial)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_first_frame,
                                             .writable = lane_ignore_writable,
                                             .failed = on_first_failed};

    for (size_t i = 0; i < dial->choice; i++)
        pass_over_plaintext(dial, dial->plan->lanes.of[i]);
    lane_own(dial->first, &events, dial);
}
