/* A lane's part in connecting: its deadline, and the hooks of its endpoint. */
#include "rdma/endpoint/arp_flux.h"
#include "rdma/endpoint/direct.h"
#include "rdma/endpoint/mtu_probe.h"
#include "rdma/endpoint/source.h"
#include "rdma/lane/lane.h"

enum {
    REJECT_NO_LISTENER = 8, /* InfiniBand's reasons */
    REJECT_BY_PEER = 28,
};

/* ---- Paths that fail ---- */

void rc_lane_mark_path_lost(struct rc_lane *lane)
{
    if (lane->is_client && !lane->has_lost_path)
        rc_lost_paths_add(&lane->context->lost_paths, &lane->path);
    lane->has_lost_path = true;
}

bool rc_has_other_path(shunt_lane *base)
{
    return lane_of(base)->has_lost_path && lane_of(base)->has_other_path;
}

/* For the reason in the last error. */
static void give_up_path(struct rc_lane *lane)
{
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s%s", lane->context->host->last_error(),
             lane->may_have_arp_flux ? "; NICs that share a subnet need " ARP_FLUX_REMEDY : "");
    rc_lane_mark_path_lost(lane);
    rc_lane_fail(lane, why, true);
}

/* Before the request, no packet of RDMA has left and the server's worker has had no part. */
static const char *likely_cause(const struct rc_endpoint *endpoint)
{
    if (endpoint->state == ENDPOINT_RESOLVING_ADDRESS)
        return "a link may be down, or the two ports may be on different networks";
    if (endpoint->state == ENDPOINT_RESOLVING_ROUTE)
        return "no path to it was found; on InfiniBand the subnet manager may be down";
    if (endpoint->is_direct)
        return "the server may not reach this host there, or may not be progressing its worker";
    return "the fabric may drop its packets (for RoCE, UDP port 4791), or the server may not be "
           "progressing its worker";
}

static void give_up_connecting(shunt_alarm *alarm)
{
    struct rc_lane *lane = container_of(alarm, struct rc_lane, alarm);
    const struct rc_endpoint *endpoint = &lane->endpoint;

    lane->context->host->error(
        SHUNT_UNAVAILABLE, "%s had no answer from %s within %lld ms (see SHUNT_RDMA_TIMEOUT); %s",
        endpoint->is_direct ? lane->path.device : "rdma_cm", address_text(lane->path.server).text,
        (long long)(endpoint->timeout / SHUNT_MS), likely_cause(endpoint));
    give_up_path(lane);
}

/* ---- The MTU probe. It goes before its end's first frame, so a frame shows that it passed ---- */

static bool has_heard_server(const struct rc_lane *lane)
{
    return lane->has_heard || lane->has_ever_heard;
}

static void give_up_on_answer(shunt_alarm *alarm)
{
    struct rc_lane *lane = container_of(alarm, struct rc_lane, probe_deadline);

    if (has_heard_server(lane))
        return;
    lane->context->host->error(SHUNT_UNAVAILABLE,
                               "it connected but sent nothing; a switch on the way back may have a "
                               "smaller MTU, or the server may not be progressing its worker");
    give_up_path(lane);
}

/* The server's device answers this end's probe, but its own probe waits for its worker. */
static void check_probe(shunt_alarm *alarm)
{
    struct rc_lane *lane = container_of(alarm, struct rc_lane, probe_deadline);

    if (has_heard_server(lane))
        return;
    if (lane->completed == 0) {
        rc_mtu_probe_failed(&lane->endpoint);
        give_up_path(lane);
        return;
    }
    alarm->ring = give_up_on_answer;
    start_peer_timeout(lane->context->host, alarm, lane->endpoint.timeout * RC_TIMEOUT_FACTOR);
}

void rc_lane_probe_mtu(struct rc_lane *lane)
{
    struct ibv_send_wr request;
    struct ibv_sge piece;

    if (!rc_mtu_probe_make(&lane->endpoint, &request, &piece))
        return;
    rc_lane_post_signalled(lane, &request);
    lane->probe_deadline.ring = check_probe;
    if (lane->is_client)
        start_peer_timeout(lane->context->host, &lane->probe_deadline, lane->endpoint.timeout);
}

/* ---- The client ---- */

static shunt_status dial_directly(struct rc_lane *lane, const struct local_address *local,
                                  const shunt_peer *peer)
{
    struct rc_endpoint *endpoint = &lane->endpoint;

    if (local->is_iwarp)
        return lane->context->host->error(SHUNT_UNAVAILABLE,
                                          "iWARP needs rdma_cm, which the server does not use");

    shunt_status status = rc_oob_open(lane, peer);
    if (status == SHUNT_OK)
        status = rc_lane_hold_device(lane, local->device);
    return status != SHUNT_OK ? status : rc_direct_connect(endpoint, local, lane->path.server);
}

/* A server that does not use rdma_cm offers no port. */
static shunt_status dial(struct rc_lane *lane, const struct local_address *local,
                         const shunt_peer *peer)
{
    const struct sockaddr_storage *server = &lane->lane.peer_address;

    if (peer && rc_oob_is_possible(peer) &&
        (!lane->context->channel || ip_port(server) == 0 || address_is_gid(lane->path.server) ||
         address_is_gid(as_ipv6(&local->address))))
        return dial_directly(lane, local, peer);
    if (rc_endpoint_connect(&lane->endpoint, local->address, *server))
        return SHUNT_OK;
    return lane->context->host->system_error(errno, "rdma_cm cannot reach %s",
                                             address_text(lane->path.server).text);
}

shunt_status rc_dial(struct rc_context *context, const struct destination *destinations,
                     size_t count, const uint8_t *token, const shunt_peer *peer, shunt_lane **made)
{
    shunt_host *host = context->host;
    bool may_be_direct = peer && rc_oob_is_possible(peer);
    shunt_status status = may_be_direct ? SHUNT_OK : rc_check_cm(context);
    struct source source;

    if (status != SHUNT_OK && peer)
        return host->error(status, "%s, and the server's Shunt is too old to connect without it",
                           host->last_error());
    if (status == SHUNT_OK)
        status = choose_source(context, destinations, count, may_be_direct, &source);
    if (status != SHUNT_OK)
        return status;

    struct rc_lane *lane = rc_lane_new(context);
    if (!lane)
        return out_of_memory(host);
    if (token) {
        memcpy(lane->endpoint.token, token, RC_TOKEN_SIZE);
        memcpy(lane->endpoint.peer_token, token, RC_TOKEN_SIZE);
    }
    lane->is_client = true;
    lane->was_offered = peer != NULL;
    lane->given = destinations->address;
    lane->uses_alias = !peer && source.destination > 0;
    lane->path = source.path;
    lane->has_other_path = source.has_other_path;
    lane->may_have_arp_flux = source.may_have_arp_flux;
    lane->lane.peer_address = destinations[source.destination].address;
    lane->endpoint.timeout = host->setting_number(host, "SHUNT_RDMA_TIMEOUT") *
                             (!peer || peer->last_choice ? RC_TIMEOUT_FACTOR : 1);
    lane->alarm.ring = give_up_connecting;
    start_peer_timeout(host, &lane->alarm, lane->endpoint.timeout);
    return return_or_close(&lane->lane, dial(lane, &source.local, peer), made);
}

static bool is_lost(struct rc_context *context, const struct destination *destination)
{
    struct source source;

    return choose_source(context, destination, 1, false, &source) != SHUNT_OK ||
           rc_lost_paths_record(&context->lost_paths, &source.path).lost_at != 0;
}

shunt_status rc_connect(void *context, const struct sockaddr *address, socklen_t length,
                        shunt_lane **made)
{
    struct destination all[1 + RC_ALIASES_MAX] = {0};
    size_t count = 1;

    memcpy(&all->address, address, min_size(length, sizeof all->address));

    const struct rc_aliases *aliases = rc_aliases_find(context, &all->address);
    if (aliases && is_lost(context, all))
        for (size_t i = 0; i < RC_ALIASES_MAX && !IN6_IS_ADDR_UNSPECIFIED(&aliases->of[i]); i++)
            all[count++].address = from_ipv6(&aliases->of[i], ip_port(address));

    shunt_status status = rc_dial(context, all, count, NULL, NULL, made);
    if (status == SHUNT_OK && aliases)
        lane_of(*made)->aliases = *aliases;
    return status;
}

/* Only now has the server proved its credentials. */
void rc_chosen(shunt_lane *base)
{
    struct rc_lane *lane = lane_of(base);

    lane->is_chosen = true;
    rc_oob_take_over(lane);
    if (lane->is_client && !lane->was_offered && !lane->uses_alias)
        rc_aliases_keep(lane->context, &lane->given, &lane->aliases);
}

/* ---- The endpoint's hooks ---- */

/* The server's time starts afresh, since it has had no part in what came before. */
static shunt_status make_qp(struct rc_endpoint *endpoint)
{
    struct rc_lane *lane = container_of(endpoint, struct rc_lane, endpoint);
    shunt_status status =
        endpoint->is_direct
            ? SHUNT_OK
            : rc_lane_hold_device(lane, ibv_get_device_name(endpoint->id->verbs->device));

    if (status == SHUNT_OK)
        status = rc_lane_make_qp(lane);
    if (lane->is_client)
        start_peer_timeout(lane->context->host, &lane->alarm, endpoint->timeout);
    else if (endpoint->id)
        lane->lane.peer_address = endpoint->id->route.addr.dst_storage;
    return status;
}

/* Each end gives the other RC_LEAST_WINDOW credits to begin with. */
static shunt_status check_peer(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    struct rc_lane *lane = container_of(endpoint, struct rc_lane, endpoint);

    if (!rc_is_from_shunt(event))
        return lane->context->host->error(SHUNT_UNAVAILABLE,
                                          "it is not Shunt: rdma_cm's answer is another program's");
    if (lane->uses_alias &&
        memcmp(event->data.aliases.listener, lane->aliases.listener, RC_LISTENER_ID_SIZE) != 0) {
        rc_aliases_keep(lane->context, &lane->given, NULL);
        return lane->context->host->error(SHUNT_UNAVAILABLE,
                                          "its other address, %s, has another server",
                                          address_text(lane->path.server).text);
    }
    if (lane->is_client)
        lane->aliases = event->data.aliases;
    lane->send_size = (uint32_t)min_size(event->data.shunt.buffer_size, RC_BUFFER_SIZE);
    lane->lane.max_frame = lane->send_size - sizeof(struct rc_header) - sizeof(uint16_t);
    lane->credits = RC_LEAST_WINDOW;
    return SHUNT_OK;
}

static void on_failed(struct rc_endpoint *endpoint)
{
    shunt_host *host = endpoint->context->host;
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s", host->last_error());
    if (endpoint->state == ENDPOINT_ACCEPTING)
        host->log(SHUNT_LOG_WARN, "rdma: turned a client down: %s", why);
    if (endpoint->state == ENDPOINT_ACCEPTING && endpoint->is_direct)
        rc_direct_reject(endpoint);
    rc_lane_fail(container_of(endpoint, struct rc_lane, endpoint), why, true);
}

static shunt_status explain_rejection(const struct rc_lane *lane, struct rc_event event)
{
    shunt_host *host = lane->context->host;
    size_t magic_size = sizeof event.data.shunt.magic;

    if (event.status == REJECT_NO_LISTENER ||
        (event.status == -ECONNREFUSED && !event.data.bytes[0]))
        return host->error(SHUNT_UNAVAILABLE, "it has no RDMA listener on that port");
    if (memcmp(event.data.bytes, RC_MAGIC, magic_size) != 0)
        return host->error(SHUNT_UNAVAILABLE, "rdma_cm's request was rejected%s (reason %d)",
                           event.status == REJECT_BY_PEER ? " by a program that is not Shunt" : "",
                           event.status);
    return host->error(SHUNT_UNAVAILABLE, "the server rejected it: %s",
                       make_printable(event.data.bytes + magic_size));
}

static shunt_status explain(const struct rc_lane *lane, const struct rc_event *event)
{
    shunt_host *host = lane->context->host;

    switch (event->type) {
    case RDMA_CM_EVENT_REJECTED:
        return explain_rejection(lane, *event);
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return host->error(SHUNT_UNAVAILABLE, "its RDMA device was removed");
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return host->error(SHUNT_UNAVAILABLE,
                           "the hardware address of the interface under %s changed, "
                           "as it does when a bond fails over",
                           lane->lane.detail);
    default:
        return host->system_error(
            event->status < 0 ? -event->status : EPROTO, "%s cannot reach %s (%s)",
            lane->endpoint.is_direct ? lane->path.device : "rdma_cm",
            address_text(as_ipv6(&lane->lane.peer_address)).text, rdma_event_str(event->type));
    }
}

/* An offer's listener is on all the server's devices, so a kernel's rejection is another host's. */
static bool shows_bad_path(const struct rc_lane *lane, const struct rc_event *event)
{
    if (event->type != RDMA_CM_EVENT_REJECTED)
        return event->type != RDMA_CM_EVENT_ADDR_CHANGE;
    return lane->was_offered &&
           memcmp(event->data.bytes, RC_MAGIC, sizeof event->data.shunt.magic) != 0;
}

void rc_lane_lose_peer(struct rc_lane *lane)
{
    if (lane->device)
        rc_device_catch_up(lane->device); /* its last frames may not have been polled yet */
    rc_lane_fail(lane, PEER_LEFT, false);
}

static void on_interrupted(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    struct rc_lane *lane = container_of(endpoint, struct rc_lane, endpoint);
    char why[WHY_MAX];

    if (event->type == RDMA_CM_EVENT_REJECTED && lane->uses_alias)
        rc_aliases_keep(lane->context, &lane->given, NULL);
    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL && lane->device) {
        rc_device_lost(lane->device);
    } else if (event->type == RDMA_CM_EVENT_DISCONNECTED) {
        rc_lane_lose_peer(lane);
    } else if (lane->state == RC_CONNECTING && lane->is_client && shows_bad_path(lane, event)) {
        explain(lane, event);
        give_up_path(lane);
    } else if (event->type != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
        explain(lane, event);
        snprintf(why, sizeof why, "%s", lane->context->host->last_error());
        if (lane->state == RC_OPEN)
            rc_device_catch_up(lane->device);
        rc_lane_fail(lane, why, endpoint->state != ENDPOINT_ACCEPTING);
    }
}

/* A lane that has been let go of has no such event. */
static void send_note(struct rc_endpoint *endpoint, const struct rc_qp_note *note)
{
    shunt_lane *lane = &container_of(endpoint, struct rc_lane, endpoint)->lane;

    if (lane->events->note)
        lane->events->note(lane, note, sizeof *note);
}

const struct rc_endpoint_ops rc_lane_endpoint_ops = {
    .make_qp = make_qp,
    .check_peer = check_peer,
    .established = rc_lane_open,
    .failed = on_failed,
    .interrupted = on_interrupted,
    .send_note = send_note,
};
