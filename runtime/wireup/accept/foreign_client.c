/* A server's handshake with a client whose first bytes are not Shunt's. */
#include <stdio.h>

#include "base/error.h"
#include "grpc/refusal.h"
#include "wireup/accept/server_handshake_parts.h"
#include "wireup/grpc_wireup.h"
#include "wireup/secure_lane.h"

/* ---- gRPC ---- */

static void on_grpc_ready(shunt_lane *lane)
{
    struct server_handshake *handshake = lane->owner;

    handshake->params.tls = secure_lane_outcome(handshake->beneath_grpc);
    server_handshake_finish(handshake, &handshake->first);
}

static void on_grpc_failed(shunt_lane *lane, const char *why, bool fault)
{
    struct server_handshake *handshake = lane->owner;

    if (handshake->stage != REFUSED && secure_lane_was_refused(handshake->beneath_grpc))
        server_handshake_note_refusal(handshake, why);
    server_handshake_fail(handshake, why, fault);
}

static const shunt_lane_events grpc_events = {.size = sizeof grpc_events,
                                              .frame = server_handshake_on_frame,
                                              .writable = on_grpc_ready,
                                              .failed = on_grpc_failed};

static const shunt_lane_events refused_events = {.size = sizeof refused_events,
                                                 .frame = server_handshake_on_frame,
                                                 .writable = lane_ignore_writable,
                                                 .failed = on_grpc_failed};

static shunt_status admit_grpc(const struct server_handshake *handshake, enum opening opening)
{
    const struct wireup_config *config = handshake->config;

    if (opening == OPENING_HTTP && config->credentials.tls)
        return shunt_error(SHUNT_UNAUTHENTICATED,
                           "it speaks HTTP/2 or gRPC in the clear, but the server takes only TLS");
    if (grpc_wireup_check(config) != SHUNT_OK)
        return shunt_error(SHUNT_UNAVAILABLE, "it speaks %s, but on the server %s",
                           opening == OPENING_TLS ? "TLS, as gRPC does" : "HTTP/2 or gRPC",
                           shunt_last_error());
    if (handshake->refusal)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED, "the server is full: %s", handshake->refusal);
    return SHUNT_OK;
}

/* With the last error. */
static void refuse_and_close(struct server_handshake *handshake)
{
    char why[ERROR_TEXT_MAX];

    snprintf(why, sizeof why, "%s", shunt_last_error());
    server_handshake_note_refusal(handshake, why);
    server_handshake_fail(handshake, why, false);
}

/* False if the client has been refused. */
static bool start_grpc(struct server_handshake *handshake, enum opening opening)
{
    char why[ERROR_TEXT_MAX];

    if (admit_grpc(handshake, opening) == SHUNT_OK &&
        grpc_wireup_wrap(handshake->handshakes->transports, handshake->config, NULL,
                         &handshake->params, &handshake->first) == SHUNT_OK) {
        handshake->stage = AWAITING_SETTINGS;
        handshake->params.same_clock = true; /* the lane turns timeouts into instants of it */
        lane_own(handshake->first, &grpc_events, handshake);
        return true;
    }
    if (opening == OPENING_TLS || !handshake->first) {
        refuse_and_close(handshake);
        return false;
    }
    snprintf(why, sizeof why, "%s", shunt_last_error());
    server_handshake_note_refusal(handshake, why);
    lane_own(handshake->wire, &refused_events, handshake);
    grpc_refusal_send(handshake->wire, why);
    return false;
}

/* ---- HTTP/1 ---- */

static void on_scrape_ended(void *handshake, const char *why, bool fault)
{
    if (why)
        server_handshake_fail(handshake, why, fault);
    else
        server_handshake_finish(handshake, NULL);
}

/* Even a server that is full answers, since that is when its metrics are wanted. */
static bool start_scrape(struct server_handshake *handshake, shunt_lane *lane)
{
    struct handshake_set *set = handshake->handshakes;
    struct scrape_owner owner = {set->transports->scheduler, &set->metrics, handshake->params.peer,
                                 on_scrape_ended, handshake};
    bool lacks_tls = handshake->config->credentials.tls && !lane_is_encrypted(lane);

    handshake->stage = SCRAPING;
    handshake->scrape =
        scrape_start(&owner, lane, lacks_tls ? "the server takes only TLS; use https://" : NULL);
    if (handshake->scrape)
        return true;
    server_handshake_fail(handshake, "out of memory", true);
    return false;
}

/* ---- Telling those apart ---- */

static void on_plaintext(shunt_lane *lane, const void *data, size_t size)
{
    struct server_handshake *handshake = lane->owner;

    if (size > 0 &&
        (opening_of_client(data, size) == OPENING_HTTP1 ? start_scrape(handshake, lane)
                                                        : start_grpc(handshake, OPENING_TLS)))
        lane->events->frame(lane, data, size);
}

static void start_plain_tls(struct server_handshake *handshake, shunt_lane *lane)
{
    static const shunt_lane_events events = {.size = sizeof events,
                                             .frame = on_plaintext,
                                             .writable = lane_ignore_writable,
                                             .failed = on_grpc_failed};

    if (!handshake->config->credentials.tls) {
        shunt_error(SHUNT_UNAUTHENTICATED, "it speaks TLS, but the server has no credentials");
        refuse_and_close(handshake);
    } else if (lane->ops->carry_bytes(lane) != SHUNT_OK) {
        refuse_and_close(handshake);
    } else {
        handshake->stage = AWAITING_PLAINTEXT;
        lane_own(lane, &events, handshake);
    }
}

void foreign_client_start(shunt_lane *lane, const void *data, size_t size)
{
    struct server_handshake *handshake = lane->owner;
    enum opening opening = opening_of_client(data, size);
    shunt_lane *wire = handshake->wire;

    handshake->beneath_grpc = lane;
    if (opening == OPENING_TLS)
        start_plain_tls(handshake, lane);
    else if (opening == OPENING_HTTP)
        start_grpc(handshake, opening);
    else if (opening == OPENING_HTTP1 && wire->ops->carry_bytes(wire) == SHUNT_OK)
        start_scrape(handshake, wire);
}
