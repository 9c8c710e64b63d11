/* A bulk QP's life, and the notes that the two ends exchange about it. */
#include "descriptors.h"
#include "rdma/bulk/grants.h"
#include "rdma/endpoint/direct.h"
#include "rdma/endpoint/mtu_probe.h"
#include "secrets.h"

enum {
    QP_FAILURES_MAX = 3
};

static void send_note(struct rc_bulk *bulk, struct rc_note note)
{
    bulk->link->send_note(bulk->link, &note, sizeof note, -1);
}

/* ---- Its end ---- */

static void send_closed(struct rc_bulk *bulk, struct rc_note note, enum rc_bulk_qp_end end,
                        const char *why)
{
    note.kind = NOTE_CLOSED;
    note.end =
        (uint8_t)(end == BULK_QP_REFUSED && note.index == RC_TWO_WAY ? BULK_QP_RETIRED : end);
    snprintf(note.why, sizeof note.why, "%.199s", why);
    send_note(bulk, note);
}

static struct rc_note note_about(const struct rc_bulk_qp *qp, enum rc_note_kind kind)
{
    return (struct rc_note){(uint8_t)kind, .serial = qp->serial, qp->rail->rail, .why = "",
                            qp->index};
}

void rc_bulk_qp_free(struct rc_bulk_qp *qp, const char *why)
{
    struct rc_bulk *bulk = qp->bulk;

    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++)
        if (bulk->qps[i] == qp)
            bulk->qps[i] = NULL;
    LIST_REMOVE(qp, context_link);
    qp->rail->sending_qps -= rc_bulk_qp_sends(qp);
    bulk->host->alarm_stop(bulk->host, &qp->deadline);
    rc_endpoint_stop(&qp->endpoint);
    rc_grants_abandon(qp);
    rc_bulk_qp_destroy_verbs(qp);
    rc_reads_abandon(qp, why);
    rc_device_release(qp->device);
    free(qp);
}

/* A rail on which QPs keep failing for no reason that is known here is no use either. */
static void judge_rail(struct rc_bulk *bulk, struct rc_rail_state *rail, enum rc_bulk_qp_end end,
                       bool is_unexplained, const char *why)
{
    if (end == BULK_QP_UNROUTED || end == BULK_QP_BROKEN ||
        (is_unexplained && ++rail->qp_failures >= QP_FAILURES_MAX))
        rc_rail_down(bulk, rail, why);
}

static bool holds_grants_up(const struct rc_bulk_qp *qp)
{
    return !qp->is_open && rc_bulk_qp_sends(qp) && !TAILQ_EMPTY(&qp->bulk->waiting);
}

void rc_bulk_qp_end(struct rc_bulk_qp *qp, enum rc_bulk_qp_end end, const char *cause)
{
    struct rc_bulk *bulk = qp->bulk;
    struct rc_rail_state *rail = qp->rail;
    bool is_unexplained = holds_grants_up(qp);
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s", cause); /* it may be the last error */
    send_closed(bulk, note_about(qp, NOTE_CLOSED), end, why);
    rc_bulk_qp_free(qp, why);
    judge_rail(bulk, rail, end, is_unexplained, why);
}

void rc_bulk_qps_retire(struct rc_bulk *bulk, const struct rc_rail_state *rail, const char *why)
{
    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++) {
        struct rc_bulk_qp *qp = bulk->qps[i];

        if (qp && qp->rail == rail) {
            send_closed(bulk, note_about(qp, NOTE_CLOSED), BULK_QP_RETIRED, why);
            rc_bulk_qp_free(qp, why);
        }
    }
}

static void end_as_broken(struct rc_endpoint *endpoint)
{
    rc_bulk_qp_end(rc_bulk_qp_at(endpoint), BULK_QP_BROKEN, endpoint->context->host->last_error());
}

/* Port 0 stands for any. Ending one QP may end others, so each search starts afresh. */
static void end_qps_on(struct rc_device *device, uint8_t port, const char *why)
{
    for (struct rc_bulk_qp *qp = LIST_FIRST(&device->context->qps); qp;) {
        if (qp->device != device || (port && qp->rail->local.port != port)) {
            qp = LIST_NEXT(qp, context_link);
            continue;
        }
        rc_bulk_qp_end(qp, BULK_QP_UNROUTED, why);
        qp = LIST_FIRST(&device->context->qps);
    }
}

void rc_bulk_qps_lose_device(struct rc_device *device, const char *why)
{
    end_qps_on(device, 0, why);
}

/* A port that has come back is found when its rails are tried again, or is put in the next wish. */
static void on_port_changed(struct rc_device *device, uint8_t port, bool is_active)
{
    struct rc_bulk_qp *qp;
    char why[WHY_MAX];

    snprintf(why, sizeof why, "port %u of %s is down", port, rc_device_name(device));
    if (!is_active)
        end_qps_on(device, port, why);
    LIST_FOREACH (qp, &device->context->qps, context_link) {
        rc_nic_rankings_drop(qp->bulk);
        rc_rail_choices_drop(qp->bulk);
    }
}

/* A client with no calls may not be progressing its worker, which says nothing of the rail. */
static void give_up(shunt_alarm *alarm)
{
    struct rc_bulk_qp *qp = container_of(alarm, struct rc_bulk_qp, deadline);
    bool is_needed = holds_grants_up(qp) || !TAILQ_EMPTY(&qp->fetches);

    if (qp->is_probing)
        rc_mtu_probe_failed(&qp->endpoint);
    else if (qp->was_rejected)
        qp->bulk->host->error(SHUNT_UNAVAILABLE,
                              "its request was rejected, so that address may be another host's, "
                              "or on another fabric");
    else
        qp->bulk->host->error(SHUNT_UNAVAILABLE,
                              "it did not connect within %lld ms (see SHUNT_RDMA_TIMEOUT); the "
                              "fabric may drop its packets, or an end may not be progressing",
                              (long long)(qp->endpoint.timeout / SHUNT_MS));
    rc_bulk_qp_end(qp, qp->bulk->link->is_client || is_needed ? BULK_QP_BROKEN : BULK_QP_RETIRED,
                   qp->bulk->host->last_error());
}

/* ---- Its start ---- */

/* The client, which dials, knows best, so the server gives it time to say. */
static void start_deadline(struct rc_bulk_qp *qp)
{
    start_peer_timeout(qp->bulk->host, &qp->deadline,
                       qp->endpoint.timeout * (qp->bulk->link->is_client ? 1 : 2));
}

static void on_open(struct rc_bulk_qp *qp)
{
    if (qp->bulk->link->is_client)
        send_note(qp->bulk, note_about(qp, NOTE_READY));
    qp->is_probing = false;
    qp->is_open = true;
    qp->bulk->host->alarm_stop(qp->bulk->host, &qp->deadline);
    rc_rail_up(qp->bulk, qp->rail);
}

static void probe_mtu(struct rc_bulk_qp *qp)
{
    struct ibv_send_wr read, *refused;
    struct ibv_sge piece;

    if (!(qp->bulk->link->is_client || rc_bulk_qp_receives(qp)) ||
        !rc_mtu_probe_make(&qp->endpoint, &read, &piece)) {
        on_open(qp);
        return;
    }
    read.send_flags = IBV_SEND_SIGNALED;

    int error = ibv_post_send(qp->verbs, &read, &refused);
    if (error) {
        qp->bulk->host->system_error(error, "%s refused a request", rc_device_name(qp->device));
        end_as_broken(&qp->endpoint);
        return;
    }
    qp->is_probing = true;
    start_peer_timeout(qp->bulk->host, &qp->deadline, qp->endpoint.timeout);
    rc_bulk_wake(qp->bulk);
}

unsigned rc_bulk_qp_reap_probe(struct rc_bulk_qp *qp)
{
    struct ibv_wc completion;
    int count = ibv_poll_cq(qp->cq, 1, &completion);

    if (count == 1 && completion.status == IBV_WC_SUCCESS) {
        on_open(qp);
    } else if (count != 0) {
        rc_mtu_probe_failed(&qp->endpoint);
        end_as_broken(&qp->endpoint);
    }
    return count != 0;
}

static void on_established(struct rc_endpoint *endpoint)
{
    if (rc_bulk_qp_at(endpoint)->bulk->link->is_client)
        probe_mtu(rc_bulk_qp_at(endpoint));
}

/* A rejection may be the peer's closing the bulk QP, and then its note says why, soon. */
static void on_interrupted(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    struct rc_bulk_qp *qp = rc_bulk_qp_at(endpoint);
    bool is_dialling = qp->bulk->link->is_client && !qp->is_open;

    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        rc_device_lost(qp->device);
    } else if (event->type == RDMA_CM_EVENT_DISCONNECTED ||
               event->type == RDMA_CM_EVENT_ADDR_CHANGE) {
        rc_bulk_qp_end(qp, BULK_QP_RETIRED, "its QP was disconnected");
    } else if (is_dialling && event->type == RDMA_CM_EVENT_REJECTED) {
        qp->was_rejected = true;
        start_peer_timeout(qp->bulk->host, &qp->deadline,
                           endpoint->timeout / RC_TIMEOUT_FACTOR / 4);
    } else if (is_dialling) {
        qp->bulk->host->system_error(event->status < 0 ? -event->status : EPROTO,
                                     "it cannot be reached (%s)", rdma_event_str(event->type));
        end_as_broken(endpoint);
    }
}

static void send_connect(struct rc_endpoint *endpoint, const struct rc_qp_note *connect)
{
    struct rc_bulk_qp *qp = rc_bulk_qp_at(endpoint);
    struct rc_note note = note_about(qp, NOTE_CONNECT);

    note.connect = *connect;
    send_note(qp->bulk, note);
}

static const struct rc_endpoint_ops endpoint_ops = {
    .serves_reads = true,
    .make_qp = rc_bulk_qp_make_verbs,
    .check_peer = rc_bulk_qp_check_peer,
    .established = on_established,
    .failed = end_as_broken,
    .interrupted = on_interrupted,
    .send_note = send_connect,
};

struct rc_bulk_qp *rc_bulk_qp_find(struct rc_bulk *bulk, const struct rc_rail *rail, uint32_t index)
{
    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++)
        if (bulk->qps[i] && bulk->qps[i]->index == index &&
            rc_rail_equals(&bulk->qps[i]->rail->rail, rail))
            return bulk->qps[i];
    return NULL;
}

/* A peer can name any number of rails, so beyond a few the least recently used makes way. */
static struct rc_bulk_qp **free_place(struct rc_bulk *bulk)
{
    struct rc_bulk_qp **oldest = bulk->qps;

    for (struct rc_bulk_qp **place = bulk->qps; place < bulk->qps + RC_BULK_QPS_MAX; place++) {
        if (!*place)
            return place;
        if ((*place)->last_use < (*oldest)->last_use)
            oldest = place;
    }
    rc_bulk_qp_end(*oldest, BULK_QP_RETIRED, "the connection has too many bulk QPs");
    return oldest;
}

/* Turns a QP down, for the reason in the last error, which stays. */
static void refuse(struct rc_bulk *bulk, const struct rc_note *about)
{
    struct rc_rail_state *known = rc_rail_state_find(bulk, &about->rail);
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s", bulk->host->last_error());
    send_closed(bulk, *about, BULK_QP_UNROUTED, why);
    if (known)
        rc_rail_down(bulk, known, why);
    bulk->host->error(SHUNT_ABORTED, "%s", why);
}

/* On failure the peer has been told, of the bulk QP that the note names. */
static struct rc_bulk_qp *bulk_qp_new(struct rc_bulk *bulk, const struct rc_note *about)
{
    struct local_address local;
    struct rc_device *device;
    struct rc_bulk_qp *qp = NULL;
    int place;

    if (rc_rail_check(bulk, &about->rail, &local) == SHUNT_OK &&
        rc_device_named(bulk->context, local.device, &device) == SHUNT_OK &&
        (place = rc_rail_state_place(bulk, &about->rail, &local)) >= 0 &&
        !(qp = malloc(sizeof *qp)))
        out_of_memory(bulk->host);
    if (!qp) {
        refuse(bulk, about);
        return NULL;
    }
    *qp = (struct rc_bulk_qp){.bulk = bulk,
                              .rail = bulk->rails[place],
                              .index = about->index,
                              .deadline.ring = give_up,
                              .last_use = ++bulk->uses,
                              .device = device,
                              .endpoint = {&endpoint_ops, bulk->context, .device = device},
                              .max_read = (uint32_t)min_size(local.max_message, RC_CHUNK)};
    qp->endpoint.timeout =
        bulk->host->setting_number(bulk->host, "SHUNT_RDMA_TIMEOUT") * RC_TIMEOUT_FACTOR;
    TAILQ_INIT(&qp->fetches);
    TAILQ_INIT(&qp->busy);
    rc_device_hold(device);
    device->on_port_changed = on_port_changed;
    *free_place(bulk) = qp;
    qp->rail->sending_qps += rc_bulk_qp_sends(qp);
    LIST_INSERT_HEAD(&bulk->context->qps, qp, context_link);
    start_deadline(qp);
    return qp;
}

static bool connects_directly(const struct rc_bulk_qp *qp)
{
    const struct rc_bulk *bulk = qp->bulk;

    return (bulk->peer_flags & RC_CONNECTS_DIRECTLY) &&
           (!bulk->context->channel || (bulk->peer_flags & RC_LACKS_CM) ||
            rc_rail_has_gid(&qp->rail->rail));
}

static shunt_status offer(struct rc_bulk_qp *qp)
{
    struct rc_bulk *bulk = qp->bulk;
    struct rc_note note = note_about(qp, NOTE_OFFER);
    shunt_status status = connects_directly(qp) ? SHUNT_OK : rc_listen_for_offers(bulk->context);

    if (status != SHUNT_OK)
        return status;
    if (!fill_randomly(&note.secrets, sizeof note.secrets))
        return bulk->host->system_error(errno, "there are no random numbers");
    memcpy(qp->endpoint.peer_token, note.secrets.client, RC_TOKEN_SIZE);
    memcpy(qp->endpoint.token, note.secrets.server, RC_TOKEN_SIZE);
    note.port = connects_directly(qp) ? 0 : rdma_get_src_port(bulk->context->offer_listener);
    note.serial = qp->serial = ++bulk->serial;
    rc_endpoint_offer(&qp->endpoint);
    send_note(bulk, note);
    return SHUNT_OK;
}

struct rc_bulk_qp *rc_bulk_qp_start(struct rc_bulk *bulk, struct rc_rail rail, uint32_t index)
{
    struct rc_note note = {NOTE_ASK, .rail = rail, .why = "", index};
    struct rc_bulk_qp *qp = bulk_qp_new(bulk, &note);

    if (!qp)
        return NULL;
    if (bulk->link->is_client) {
        note.serial = bulk->serial;
        send_note(bulk, note);
    } else if (offer(qp) != SHUNT_OK) {
        end_as_broken(&qp->endpoint);
        bulk->host->error(SHUNT_ABORTED, "%s", bulk->why_down);
        return NULL;
    }
    return qp;
}

/* ---- Notes ---- */

/* A request that crossed an offer is answered by that. */
static void on_ask(struct rc_bulk *bulk, struct rc_bulk_qp *qp, const struct rc_note *note)
{
    if (qp && qp->serial > note->serial)
        return;
    if (qp)
        rc_bulk_qp_free(qp, "the client asked for a new QP");
    rc_bulk_qp_start(bulk, note->rail, note->index);
}

static shunt_status dial(struct rc_bulk_qp *qp, uint16_t port)
{
    const struct rc_rail *rail = &qp->rail->rail;

    if (connects_directly(qp))
        return rc_direct_connect(&qp->endpoint, &qp->rail->local, rail->peer);
    if (rc_endpoint_connect(&qp->endpoint, from_ipv6(&rail->own, 0), from_ipv6(&rail->peer, port)))
        return SHUNT_OK;
    return qp->bulk->host->system_error(errno, "rdma_resolve_addr failed");
}

static void on_offer(struct rc_bulk *bulk, struct rc_bulk_qp *qp, const struct rc_note *note)
{
    bulk->serial = note->serial;
    if (qp && qp->endpoint.state != ENDPOINT_IDLE) {
        rc_bulk_qp_free(qp, "the server offered a new QP");
        qp = NULL;
    }
    if (!qp)
        qp = bulk_qp_new(
            bulk, &(struct rc_note){.serial = note->serial, note->rail, .index = note->index});
    if (!qp)
        return;
    qp->serial = note->serial;
    memcpy(qp->endpoint.token, note->secrets.client, RC_TOKEN_SIZE);
    memcpy(qp->endpoint.peer_token, note->secrets.server, RC_TOKEN_SIZE);
    start_deadline(qp);
    if (dial(qp, note->port) != SHUNT_OK)
        end_as_broken(&qp->endpoint);
}

/* Only the rail's addresses have been checked. */
static void on_connect(struct rc_bulk_qp *qp, struct rc_qp_note *connect)
{
    connect->from = qp->rail->rail.peer;
    if (qp->bulk->link->is_client)
        rc_direct_take_response(&qp->endpoint, connect);
    else if (rc_direct_is_request(&qp->endpoint, connect) &&
             rc_direct_accept(&qp->endpoint, &qp->rail->local, connect) != SHUNT_OK)
        end_as_broken(&qp->endpoint);
}

/* The QP may have gone already, by a disconnection that overtook the note. */
static void on_closed(struct rc_bulk *bulk, struct rc_bulk_qp *qp, struct rc_note *note)
{
    enum rc_bulk_qp_end end = note->end <= BULK_QP_REFUSED ? note->end : BULK_QP_BROKEN;
    struct rc_rail_state *rail = rc_rail_state_find(bulk, &note->rail);
    bool is_this_qp = qp && qp->serial == note->serial;
    char why[WHY_MAX];

    if (!rail)
        return;
    note->why[sizeof note->why - 1] = '\0';
    snprintf(why, sizeof why, "at the other end, %s", make_printable(note->why));

    bool is_unexplained =
        end == BULK_QP_REFUSED ? !rail->has_revoked : is_this_qp && holds_grants_up(qp);
    rail->has_revoked &= end != BULK_QP_REFUSED;
    if (is_this_qp)
        rc_bulk_qp_free(qp, why);
    judge_rail(bulk, rail, end, is_unexplained, why);
}

/* A note that makes no sense is ignored: at worst a bulk QP misses its deadline. */
void rc_bulk_qp_on_note(void *lane, const uint8_t *data, size_t size, int fd)
{
    struct rc_bulk *bulk = lane;
    bool is_client = bulk->link->is_client;
    struct rc_note note = {.index = RC_TWO_WAY};

    if (fd >= 0)
        close_passed(fd);
    if (size < offsetof(struct rc_note, index))
        return;
    memcpy(&note, data, min_size(size, sizeof note));
    note.rail = rc_rail_mirrored(note.rail);
    if (note.index > 2 * RC_QPS_PER_DIRECTION_MAX)
        return;

    struct rc_bulk_qp *qp = rc_bulk_qp_find(bulk, &note.rail, note.index);
    if (note.kind == NOTE_ASK && !is_client)
        on_ask(bulk, qp, &note);
    else if (note.kind == NOTE_OFFER && is_client)
        on_offer(bulk, qp, &note);
    else if (note.kind == NOTE_CLOSED)
        on_closed(bulk, qp, &note);
    else if (!qp || qp->serial != note.serial)
        return;
    else if (note.kind == NOTE_CONNECT)
        on_connect(qp, &note.connect);
    else if (note.kind == NOTE_READY && !is_client && qp->verbs && !qp->is_open && !qp->is_probing)
        probe_mtu(qp);
}
