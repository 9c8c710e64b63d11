/* A path's life, and the notes that the two ends exchange about it. */
#include "rdma/bulk/path.h"

#include "descriptors.h"
#include "secrets.h"

static void send_note(struct rc_bulk *bulk, struct rc_note note)
{
    bulk->link->send_note(bulk->link, &note, sizeof note, -1);
}

static struct address_text text_of(const struct in6_addr *address)
{
    struct sockaddr_storage storage = from_ipv6(address, 0);

    return address_text(&storage);
}

/* ---- Its end ---- */

static void shun(struct rc_bulk *bulk, const struct rc_pair *pair, const char *cause)
{
    char why[WHY_MAX];

    snprintf(why, sizeof why, "no bulk QP from %s to %s: %.250s", text_of(&pair->own).text,
             text_of(&pair->peer).text, cause);
    bulk->link->tell(bulk->link, SHUNT_LOG_WARN, "rdma: %s", why);
    rc_pair_shun(bulk, pair, why);
}

static void send_closed(struct rc_bulk *bulk, const struct rc_pair *pair, uint32_t serial,
                        enum rc_path_end end, const char *why)
{
    struct rc_note note = {NOTE_CLOSED, (uint8_t)end, 0, serial, *pair, .why = ""};

    snprintf(note.why, sizeof note.why, "%.199s", why);
    send_note(bulk, note);
}

void rc_path_free(struct rc_path *path, enum rc_path_end end, const char *cause)
{
    struct rc_bulk *bulk = path->bulk;
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s", cause); /* it may be the last error */
    for (size_t i = 0; i < RC_PATHS_MAX; i++)
        if (bulk->paths[i] == path)
            bulk->paths[i] = NULL;
    LIST_REMOVE(path, context_link);
    bulk->host->alarm_stop(bulk->host, &path->deadline);
    rc_windows_drop(path);
    rc_path_destroy_qp(path);
    rc_reads_abandon(path, end == PATH_BROKEN ? SHUNT_UNAVAILABLE : SHUNT_ABORTED, why);
    if (end != PATH_SPENT)
        shun(bulk, &path->pair, why);
    rc_device_release(path->device);
    free(path);
}

void rc_path_end(struct rc_path *path, enum rc_path_end end, const char *cause)
{
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s", cause);
    send_closed(path->bulk, &path->pair, path->serial, end, why);
    rc_path_free(path, end, why);
}

static void break_off(struct rc_path *path)
{
    rc_path_end(path, PATH_BROKEN, path->bulk->host->last_error());
}

void rc_paths_lose_device(struct rc_device *device, const char *why)
{
    for (struct rc_path *path = LIST_FIRST(&device->context->paths), *next; path; path = next) {
        next = LIST_NEXT(path, context_link);
        if (path->device == device)
            rc_path_end(path, PATH_UNROUTED, why);
    }
}

static void give_up(shunt_alarm *alarm)
{
    struct rc_path *path = container_of(alarm, struct rc_path, deadline);

    path->bulk->host->error(SHUNT_UNAVAILABLE,
                            "it did not connect within %lld ms (see SHUNT_RDMA_TIMEOUT); the "
                            "fabric may drop its packets, or an end may not be progressing",
                            (long long)(rc_path_patience(path) / SHUNT_MS));
    break_off(path);
}

/* ---- Its start ---- */

static void start_deadline(struct rc_path *path)
{
    path->bulk->host->alarm_start(path->bulk->host, &path->deadline, rc_path_patience(path));
}

static void on_open(struct rc_path *path)
{
    struct rc_bulk *bulk = path->bulk;

    path->state = PATH_OPEN;
    bulk->host->alarm_stop(bulk->host, &path->deadline);
    bulk->link->tell(bulk->link, SHUNT_LOG_INFO, "rdma: a bulk QP joins %s (%s) to %s",
                     rc_device_name(path->device), text_of(&path->pair.own).text,
                     text_of(&path->pair.peer).text);
    rc_path_wake(path);
}

/*
 * A rejection is the peer's closing the path, and its note says why. If it is a stranger's, or the
 * note does not come, the deadline ends the path.
 */
static void on_cm_event(struct rc_id_owner *owner, const struct rc_event *event)
{
    struct rc_path *path = container_of(owner, struct rc_path, id_owner);
    bool is_dialling = path->bulk->link->is_client && path->state == PATH_CONNECTING;

    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        rc_device_lost(path->device);
    } else if (event->type == RDMA_CM_EVENT_DISCONNECTED ||
               event->type == RDMA_CM_EVENT_ADDR_CHANGE) {
        rc_path_end(path, PATH_SPENT, "its QP was disconnected");
    } else if (!is_dialling || event->type == RDMA_CM_EVENT_REJECTED) {
        return;
    } else if (rc_path_advance(path, event) != SHUNT_OK) {
        break_off(path);
    } else if (path->state == PATH_OPEN) {
        send_note(path->bulk, (struct rc_note){NOTE_READY, .serial = path->serial, path->pair});
        on_open(path);
    }
}

struct rc_path *rc_path_find(struct rc_bulk *bulk, const struct rc_pair *pair)
{
    for (size_t i = 0; i < RC_PATHS_MAX; i++)
        if (bulk->paths[i] && rc_pair_equals(&bulk->paths[i]->pair, pair))
            return bulk->paths[i];
    return NULL;
}

/* A peer can name any number of pairs, so beyond a few the least recently used makes way. */
static struct rc_path **free_place(struct rc_bulk *bulk)
{
    struct rc_path **oldest = bulk->paths;

    for (struct rc_path **place = bulk->paths; place < bulk->paths + RC_PATHS_MAX; place++) {
        if (!*place)
            return place;
        if ((*place)->used_at < (*oldest)->used_at)
            oldest = place;
    }
    rc_path_end(*oldest, PATH_SPENT, "the connection has too many bulk QPs");
    return oldest;
}

/* Turns a pair down, for the reason in the last error, which stays. */
static void refuse(struct rc_bulk *bulk, const struct rc_pair *pair, uint32_t serial)
{
    char why[WHY_MAX];

    snprintf(why, sizeof why, "%s", bulk->host->last_error());
    send_closed(bulk, pair, serial, PATH_UNROUTED, why);
    shun(bulk, pair, why);
    bulk->host->error(SHUNT_ABORTED, "%s", why);
}

/* On failure the peer has been told, of the path with this `serial`. */
static struct rc_path *path_new(struct rc_bulk *bulk, const struct rc_pair *pair, uint32_t serial)
{
    struct local_address local;
    struct rc_device *device;
    struct rc_path *path = NULL;

    if (rc_pair_check(bulk, pair, &local) == SHUNT_OK &&
        rc_device_named(bulk->context, local.device, &device) == SHUNT_OK) {
        path = malloc(sizeof *path);
        if (!path)
            out_of_memory(bulk->host);
    }
    if (!path) {
        refuse(bulk, pair, serial);
        return NULL;
    }
    *path = (struct rc_path){.bulk = bulk,
                             .pair = *pair,
                             .deadline.ring = give_up,
                             .used_at = monotonic_time(),
                             .device = device,
                             .id_owner.on_event = on_cm_event,
                             .max_read = (uint32_t)min_size(local.max_message, RC_CHUNK)};
    TAILQ_INIT(&path->fetches);
    rc_device_hold(device);
    *free_place(bulk) = path;
    LIST_INSERT_HEAD(&bulk->context->paths, path, context_link);
    start_deadline(path);
    return path;
}

static shunt_status offer(struct rc_path *path)
{
    struct rc_bulk *bulk = path->bulk;
    struct rc_note note = {NOTE_OFFER, .pair = path->pair, .why = ""};
    shunt_status status = rc_listen_for_offers(bulk->context);

    if (status != SHUNT_OK)
        return status;
    if (!fill_randomly(&note.secrets, sizeof note.secrets))
        return bulk->host->system_error(errno, "there are no random numbers");
    memcpy(path->client_secret, note.secrets.client, RC_TOKEN_SIZE);
    memcpy(path->server_secret, note.secrets.server, RC_TOKEN_SIZE);
    note.port = rdma_get_src_port(bulk->context->offer_listener);
    note.serial = path->serial = ++bulk->serial;
    path->state = PATH_OFFERED;
    send_note(bulk, note);
    return SHUNT_OK;
}

shunt_status rc_path_start(struct rc_bulk *bulk, const struct rc_pair *pair, struct rc_path **made)
{
    struct rc_path *path = path_new(bulk, pair, 0);

    if (!path)
        return SHUNT_ABORTED;
    if (bulk->link->is_client) {
        send_note(bulk, (struct rc_note){NOTE_ASK, .serial = bulk->serial, *pair});
    } else if (offer(path) != SHUNT_OK) {
        break_off(path);
        return bulk->host->error(SHUNT_UNAVAILABLE, "%s", bulk->why_shunned);
    }
    *made = path;
    return SHUNT_OK;
}

bool rc_path_claim(struct rc_context *context, const struct rc_event *request)
{
    struct rc_path *path;

    LIST_FOREACH(path, &context->paths, context_link)
    if (path->state == PATH_OFFERED && rc_secret_matches(request, path->client_secret))
        break;
    if (!path)
        return false;
    if (rc_path_accept(path, request) != SHUNT_OK)
        break_off(path);
    return true;
}

/* ---- Notes ---- */

/* A request that crossed an offer is answered by that. */
static void on_ask(struct rc_bulk *bulk, struct rc_path *path, const struct rc_note *note)
{
    if (path && path->serial > note->serial)
        return;
    if (path)
        rc_path_free(path, PATH_SPENT, "the client asked for a new QP");
    rc_path_start(bulk, &note->pair, &path);
}

static void on_offer(struct rc_bulk *bulk, struct rc_path *path, const struct rc_note *note)
{
    bulk->serial = note->serial;
    if (path && path->state != PATH_ASKED) {
        rc_path_free(path, PATH_SPENT, "the server offered a new QP");
        path = NULL;
    }
    if (!path)
        path = path_new(bulk, &note->pair, note->serial);
    if (!path)
        return;
    path->serial = note->serial;
    memcpy(path->client_secret, note->secrets.client, RC_TOKEN_SIZE);
    memcpy(path->server_secret, note->secrets.server, RC_TOKEN_SIZE);
    start_deadline(path);
    if (rc_path_dial(path, note->port) != SHUNT_OK)
        break_off(path);
}

static void on_closed(struct rc_bulk *bulk, struct rc_path *path, struct rc_note *note)
{
    enum rc_path_end end = note->end < PATH_BROKEN ? note->end : PATH_BROKEN;
    char why[WHY_MAX];

    note->why[sizeof note->why - 1] = '\0';
    for (char *at = note->why; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    snprintf(why, sizeof why, "at the other end, %s", note->why);
    if (path && path->serial == note->serial)
        rc_path_free(path, end, why);
    else if (end != PATH_SPENT)
        shun(bulk, &note->pair, why);
}

/* A note that makes no sense is ignored: at worst a path misses its deadline. */
void rc_path_on_note(void *lane, const uint8_t *data, size_t size, int fd)
{
    struct rc_bulk *bulk = lane;
    bool is_client = bulk->link->is_client;
    struct rc_note note;

    if (fd >= 0)
        close_passed(fd);
    if (size < sizeof note)
        return;
    memcpy(&note, data, sizeof note);
    note.pair = rc_pair_mirrored(note.pair);

    struct rc_path *path = rc_path_find(bulk, &note.pair);
    if (note.kind == NOTE_ASK && !is_client)
        on_ask(bulk, path, &note);
    else if (note.kind == NOTE_OFFER && is_client)
        on_offer(bulk, path, &note);
    else if (note.kind == NOTE_CLOSED)
        on_closed(bulk, path, &note);
    else if (note.kind == NOTE_READY && !is_client && path && path->serial == note.serial &&
             path->state == PATH_CONNECTING)
        on_open(path);
}
