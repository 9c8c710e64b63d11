/* A bulk QP's life, and the notes that the two ends exchange about it. */
#include "rdma/bulk/bulk_qp.h"

#include "descriptors.h"
#include "secrets.h"

static void send_note(struct rc_bulk *bulk, struct rc_note note)
{
    bulk->link->send_note(bulk->link, &note, sizeof note, -1);
}

/* ---- Its end ---- */

static void exclude(struct rc_bulk *bulk, const struct rc_rail *rail, const char *cause)
{
    char why[WHY_MAX];

    snprintf(why, sizeof why, "no bulk QP from %s to %s: %.250s", address_text(rail->own).text,
             address_text(rail->peer).text, cause);
    bulk->link->tell(bulk->link, SHUNT_LOG_WARN, "rdma: %s", why);
    rc_rail_exclude(bulk, rail, why);
}

static void send_closed(struct rc_bulk *bulk, const struct rc_rail *rail, uint32_t serial,
                        enum rc_bulk_qp_end end, const char *why)
{
    struct rc_note note = {NOTE_CLOSED, (uint8_t)end, 0, serial, *rail, .why = ""};

    snprintf(note.why, sizeof note.why, "%.199s", why);
    send_note(bulk, note);
}

void rc_bulk_qp_free(struct rc_bulk_qp *qp, enum rc_bulk_qp_end end, const char *why)
{
    struct rc_bulk *bulk = qp->bulk;

    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++)
        if (bulk->qps[i] == qp)
            bulk->qps[i] = NULL;
    LIST_REMOVE(qp, context_link);
    bulk->host->alarm_stop(bulk->host, &qp->deadline);
    rc_windows_drop(qp);
    rc_bulk_qp_destroy_verbs(qp);
    rc_reads_abandon(qp, end == BULK_QP_BROKEN ? SHUNT_UNAVAILABLE : SHUNT_ABORTED, why);
    if (end != BULK_QP_RETIRED)
        exclude(bulk, &qp->rail, why);
    rc_device_release(qp->device);
    free(qp);
}

void rc_bulk_qp_end(struct rc_bulk_qp *qp, enum rc_bulk_qp_end end, const char *cause)
{
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s", cause); /* it may be the last error */
    send_closed(qp->bulk, &qp->rail, qp->serial, end, why);
    rc_bulk_qp_free(qp, end, why);
}

static void break_off(struct rc_endpoint *endpoint)
{
    rc_bulk_qp_end(rc_bulk_qp_at(endpoint), BULK_QP_BROKEN, endpoint->context->host->last_error());
}

void rc_bulk_qps_lose_device(struct rc_device *device, const char *why)
{
    for (struct rc_bulk_qp *qp = LIST_FIRST(&device->context->qps), *next; qp; qp = next) {
        next = LIST_NEXT(qp, context_link);
        if (qp->device == device)
            rc_bulk_qp_end(qp, BULK_QP_UNROUTED, why);
    }
}

static void give_up(shunt_alarm *alarm)
{
    struct rc_bulk_qp *qp = container_of(alarm, struct rc_bulk_qp, deadline);

    qp->bulk->host->error(SHUNT_UNAVAILABLE,
                          "it did not connect within %lld ms (see SHUNT_RDMA_TIMEOUT); the "
                          "fabric may drop its packets, or an end may not be progressing",
                          (long long)(qp->endpoint.timeout / SHUNT_MS));
    break_off(&qp->endpoint);
}

/* ---- Its start ---- */

static void start_deadline(struct rc_bulk_qp *qp)
{
    start_peer_timeout(qp->bulk->host, &qp->deadline, qp->endpoint.timeout);
}

static void on_open(struct rc_bulk_qp *qp)
{
    struct rc_bulk *bulk = qp->bulk;

    qp->is_open = true;
    bulk->host->alarm_stop(bulk->host, &qp->deadline);
    bulk->link->tell(bulk->link, SHUNT_LOG_INFO, "rdma: a bulk QP joins %s (%s) to %s",
                     rc_device_name(qp->device), address_text(qp->rail.own).text,
                     address_text(qp->rail.peer).text);
    rc_bulk_qp_wake(qp);
}

static void on_established(struct rc_endpoint *endpoint)
{
    struct rc_bulk_qp *qp = rc_bulk_qp_at(endpoint);

    if (!qp->bulk->link->is_client)
        return;
    send_note(qp->bulk, (struct rc_note){NOTE_READY, .serial = qp->serial, qp->rail});
    on_open(qp);
}

/*
 * A rejection is the peer's closing the bulk QP, and its note says why. If it is another program's,
 * or the note does not come, the deadline ends the bulk QP.
 */
static void on_interrupted(struct rc_endpoint *endpoint, const struct rc_event *event)
{
    struct rc_bulk_qp *qp = rc_bulk_qp_at(endpoint);
    bool is_dialling = qp->bulk->link->is_client && !qp->is_open;

    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        rc_device_lost(qp->device);
    } else if (event->type == RDMA_CM_EVENT_DISCONNECTED ||
               event->type == RDMA_CM_EVENT_ADDR_CHANGE) {
        rc_bulk_qp_end(qp, BULK_QP_RETIRED, "its QP was disconnected");
    } else if (is_dialling && event->type != RDMA_CM_EVENT_REJECTED) {
        qp->bulk->host->system_error(event->status < 0 ? -event->status : EPROTO, "rdma_cm said %s",
                                     rdma_event_str(event->type));
        break_off(endpoint);
    }
}

static const struct rc_endpoint_ops endpoint_ops = {
    .serves_reads = true,
    .make_qp = rc_bulk_qp_make_verbs,
    .check_peer = rc_bulk_qp_check_peer,
    .established = on_established,
    .failed = break_off,
    .interrupted = on_interrupted,
};

struct rc_bulk_qp *rc_bulk_qp_find(struct rc_bulk *bulk, const struct rc_rail *rail)
{
    for (size_t i = 0; i < RC_BULK_QPS_MAX; i++)
        if (bulk->qps[i] && rc_rail_equals(&bulk->qps[i]->rail, rail))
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
        if ((*place)->used_at < (*oldest)->used_at)
            oldest = place;
    }
    rc_bulk_qp_end(*oldest, BULK_QP_RETIRED, "the connection has too many bulk QPs");
    return oldest;
}

/* Turns a rail down, for the reason in the last error, which stays. */
static void refuse(struct rc_bulk *bulk, const struct rc_rail *rail, uint32_t serial)
{
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s", bulk->host->last_error());
    send_closed(bulk, rail, serial, BULK_QP_UNROUTED, why);
    exclude(bulk, rail, why);
    bulk->host->error(SHUNT_ABORTED, "%s", why);
}

/* On failure the peer has been told, of the bulk QP with this `serial`. */
static struct rc_bulk_qp *bulk_qp_new(struct rc_bulk *bulk, const struct rc_rail *rail,
                                      uint32_t serial)
{
    struct local_address local;
    struct rc_device *device;
    struct rc_bulk_qp *qp = NULL;

    if (rc_rail_check(bulk, rail, &local) == SHUNT_OK &&
        rc_device_named(bulk->context, local.device, &device) == SHUNT_OK) {
        qp = malloc(sizeof *qp);
        if (!qp)
            out_of_memory(bulk->host);
    }
    if (!qp) {
        refuse(bulk, rail, serial);
        return NULL;
    }
    *qp = (struct rc_bulk_qp){.bulk = bulk,
                              .rail = *rail,
                              .deadline.ring = give_up,
                              .used_at = monotonic_time(),
                              .device = device,
                              .endpoint = {&endpoint_ops, bulk->context, .device = device},
                              .max_read = (uint32_t)min_size(local.max_message, RC_CHUNK)};
    qp->endpoint.timeout =
        bulk->host->setting_number(bulk->host, "SHUNT_RDMA_TIMEOUT") * RC_TIMEOUT_FACTOR;
    TAILQ_INIT(&qp->fetches);
    rc_device_hold(device);
    *free_place(bulk) = qp;
    LIST_INSERT_HEAD(&bulk->context->qps, qp, context_link);
    start_deadline(qp);
    return qp;
}

static shunt_status offer(struct rc_bulk_qp *qp)
{
    struct rc_bulk *bulk = qp->bulk;
    struct rc_note note = {NOTE_OFFER, .rail = qp->rail, .why = ""};
    shunt_status status = rc_listen_for_offers(bulk->context);

    if (status != SHUNT_OK)
        return status;
    if (!fill_randomly(&note.secrets, sizeof note.secrets))
        return bulk->host->system_error(errno, "there are no random numbers");
    memcpy(qp->endpoint.peer_token, note.secrets.client, RC_TOKEN_SIZE);
    memcpy(qp->endpoint.token, note.secrets.server, RC_TOKEN_SIZE);
    note.port = rdma_get_src_port(bulk->context->offer_listener);
    note.serial = qp->serial = ++bulk->serial;
    rc_endpoint_offer(&qp->endpoint);
    send_note(bulk, note);
    return SHUNT_OK;
}

shunt_status rc_bulk_qp_start(struct rc_bulk *bulk, const struct rc_rail *rail,
                              struct rc_bulk_qp **made)
{
    struct rc_bulk_qp *qp = bulk_qp_new(bulk, rail, 0);

    if (!qp)
        return SHUNT_ABORTED;
    if (bulk->link->is_client) {
        send_note(bulk, (struct rc_note){NOTE_ASK, .serial = bulk->serial, *rail});
    } else if (offer(qp) != SHUNT_OK) {
        break_off(&qp->endpoint);
        return bulk->host->error(SHUNT_UNAVAILABLE, "%s", bulk->why_excluded);
    }
    *made = qp;
    return SHUNT_OK;
}

/* ---- Notes ---- */

/* A request that crossed an offer is answered by that. */
static void on_ask(struct rc_bulk *bulk, struct rc_bulk_qp *qp, const struct rc_note *note)
{
    if (qp && qp->serial > note->serial)
        return;
    if (qp)
        rc_bulk_qp_free(qp, BULK_QP_RETIRED, "the client asked for a new QP");
    rc_bulk_qp_start(bulk, &note->rail, &qp);
}

static void on_offer(struct rc_bulk *bulk, struct rc_bulk_qp *qp, const struct rc_note *note)
{
    bulk->serial = note->serial;
    if (qp && qp->endpoint.state != ENDPOINT_IDLE) {
        rc_bulk_qp_free(qp, BULK_QP_RETIRED, "the server offered a new QP");
        qp = NULL;
    }
    if (!qp)
        qp = bulk_qp_new(bulk, &note->rail, note->serial);
    if (!qp)
        return;
    qp->serial = note->serial;
    memcpy(qp->endpoint.token, note->secrets.client, RC_TOKEN_SIZE);
    memcpy(qp->endpoint.peer_token, note->secrets.server, RC_TOKEN_SIZE);
    start_deadline(qp);
    if (!rc_endpoint_connect(&qp->endpoint, from_ipv6(&qp->rail.own, 0),
                             from_ipv6(&qp->rail.peer, note->port))) {
        bulk->host->system_error(errno, "rdma_resolve_addr failed");
        break_off(&qp->endpoint);
    }
}

static void on_closed(struct rc_bulk *bulk, struct rc_bulk_qp *qp, struct rc_note *note)
{
    enum rc_bulk_qp_end end = note->end < BULK_QP_BROKEN ? note->end : BULK_QP_BROKEN;
    char why[WHY_MAX];

    note->why[sizeof note->why - 1] = '\0';
    snprintf(why, sizeof why, "at the other end, %s", make_printable(note->why));
    if (qp && qp->serial == note->serial)
        rc_bulk_qp_free(qp, end, why);
    else if (end != BULK_QP_RETIRED)
        exclude(bulk, &note->rail, why);
}

/* A note that makes no sense is ignored: at worst a bulk QP misses its deadline. */
void rc_bulk_qp_on_note(void *lane, const uint8_t *data, size_t size, int fd)
{
    struct rc_bulk *bulk = lane;
    bool is_client = bulk->link->is_client;
    struct rc_note note;

    if (fd >= 0)
        close_passed(fd);
    if (size < sizeof note)
        return;
    memcpy(&note, data, sizeof note);
    note.rail = rc_rail_mirrored(note.rail);

    struct rc_bulk_qp *qp = rc_bulk_qp_find(bulk, &note.rail);
    if (note.kind == NOTE_ASK && !is_client)
        on_ask(bulk, qp, &note);
    else if (note.kind == NOTE_OFFER && is_client)
        on_offer(bulk, qp, &note);
    else if (note.kind == NOTE_CLOSED)
        on_closed(bulk, qp, &note);
    else if (note.kind == NOTE_READY && !is_client && qp && qp->serial == note.serial &&
             qp->endpoint.state != ENDPOINT_OFFERED && !qp->is_open)
        on_open(qp);
}
