/* A connection's bulk lanes, their notes, and saying which were used and why. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "bulk/bulk_conn.h"
#include "conn/rails.h"
#include "conn/stats.h"
#include "memory/kinds.h"
#include "process/log.h"
#include "wire/lane.h"

/* The `arg` of a NOTE. One for WAY_FRAMES is a text for people. */
enum {
    NOTE_HAS_DESCRIPTOR = 1 << 0
};

/* ---- Telling ---- */

static bool is_news(struct bulk_conn *bulk_conn, uint64_t hash)
{
    for (unsigned i = 0; i < bulk_conn->told_count; i++)
        if (bulk_conn->told[i] == hash)
            return false;
    if (bulk_conn->told_count == BULK_REPORTS_MAX || !bulk_conn->connection)
        return false;
    bulk_conn->told[bulk_conn->told_count++] = hash;
    return true;
}

/*
 * Reasons that differ only by an address or a size count as one: those have more than two digits.
 */
static uint64_t hash_of(const char *text)
{
    uint64_t hash = 1;

    while (*text) {
        size_t digits = strspn(text, "0123456789abcdef");

        if (digits > 2)
            text += digits;
        else
            hash = (hash ^ (uint8_t)*text++) * 0x100000001b3;
    }
    return hash;
}

static bool tell(struct bulk_conn *bulk_conn, shunt_log_level level, const char *text)
{
    struct connection *connection = bulk_conn->connection;

    if (!is_news(bulk_conn, hash_of(text)))
        return false;
    log_line(level == SHUNT_LOG_WARN ? warning_level(bulk_conn->bulk_worker->scheduler) : level,
             "bulk with %s: %s", connection->params.peer, text);
    if (connection->side->tell)
        connection->side->tell(connection, text);
    return true;
}

static bool tell_both_ends(struct bulk_conn *bulk_conn, shunt_log_level level, const char *text)
{
    if (!tell(bulk_conn, level, text))
        return false;
    bulk_conn_send(bulk_conn, (struct frame_header){FRAME_NOTE, .code = WAY_FRAMES}, text,
                   strlen(text));
    return true;
}

static void tell_peers_text(struct bulk_conn *bulk_conn, const struct inbound *note)
{
    char text[BULK_TEXT_MAX];

    snprintf(text, sizeof text, "at the %s, ",
             bulk_conn->connection->side->is_client ? "server" : "client");
    text_escape(text + strlen(text), sizeof text - strlen(text), note->body, note->size);
    tell(bulk_conn, SHUNT_LOG_INFO, text);
}

/*
 * What both ends could have had deserves a warning; what a setting or the distance rules out does
 * not.
 */
void bulk_conn_report_fallback(struct bulk_conn *bulk_conn, enum way way, shunt_status status)
{
    const struct bulk_lane *lane = &bulk_conn->lanes[way];
    bool was_ruled_out =
        !lane->link.may_share && (way != WAY_LANE || lane->link.passes_descriptors);
    char text[BULK_TEXT_MAX];

    if (status == SHUNT_UNIMPLEMENTED)
        return;
    snprintf(text, sizeof text, "falls back from %s: %s", lane->name, shunt_last_error());
    if (tell_both_ends(bulk_conn, was_ruled_out ? SHUNT_LOG_INFO : SHUNT_LOG_WARN, text) &&
        bulk_conn->connection->stats)
        counter_add(&stats_lane_counter(bulk_conn->connection->stats, LANE_COUNTER_BULK_FALLBACKS,
                                        lane->name)
                         ->total,
                    1);
}

void bulk_conn_report_way(struct bulk_conn *bulk_conn, const char *way, bool is_staged)
{
    char text[80];

    if (likely(way == bulk_conn->last_way && is_staged == bulk_conn->was_staged))
        return;
    bulk_conn->last_way = way;
    bulk_conn->was_staged = is_staged;
    snprintf(text, sizeof text, "arrives by %s%s", way,
             is_staged ? ", staged in host buffers" : "");
    tell_both_ends(bulk_conn, is_staged ? SHUNT_LOG_INFO : SHUNT_LOG_DEBUG, text);
}

/* ---- What lanes call ---- */

static struct bulk_lane *lane_with(shunt_bulk_link *link)
{
    return container_of(link, struct bulk_lane, link);
}

SHUNT_PRINTF(3, 4)
static void tell_for_lane(shunt_bulk_link *link, shunt_log_level level, const char *format, ...)
{
    char text[BULK_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    tell_both_ends(lane_with(link)->bulk_conn, level, text);
}

static bool pass_descriptor(shunt_lane *lane, int fd)
{
    int copy = lane->passes_descriptors ? fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;

    if (copy < 0 || lane->ops->send_fd(lane, copy))
        return copy >= 0;
    close(copy);
    return false;
}

static bool send_note(shunt_bulk_link *link, const void *data, size_t size, int fd)
{
    struct bulk_conn *bulk_conn = lane_with(link)->bulk_conn;
    struct frame_header header = {FRAME_NOTE,
                                  .code = (uint16_t)(lane_with(link) - bulk_conn->lanes),
                                  .arg = fd >= 0 ? NOTE_HAS_DESCRIPTOR : 0};

    if (!bulk_conn->connection || size > SHUNT_TICKET_MAX ||
        (fd >= 0 && !pass_descriptor(link->lane, fd)))
        return false;
    bulk_conn_send(bulk_conn, header, data, size);
    return true;
}

static void count_rail(shunt_bulk_link *link, const char *port, const char *peer,
                       shunt_rail_state state, uint64_t sent, uint64_t received)
{
    struct connection *connection = lane_with(link)->bulk_conn->connection;

    if (connection)
        connection_count_rail(connection, port, peer, state, sent, received);
}

/* ---- Lanes ---- */

/* A unix socket may be forwarded from afar. */
static bool may_be_on_another_host(const shunt_peer *peer, const shunt_lane *lane)
{
    return peer->host == SHUNT_MATCH_DIFFERENT ||
           (peer->host == SHUNT_MATCH_UNKNOWN && !lane->passes_descriptors);
}

#define NOT_SHARED "the sender's SHUNT_SHARE_MEMORY does not let this peer see its memory: "

/* NULL if the peer may see whole allocations. */
static const char *why_not_shared(const struct bulk_conn *bulk_conn, const shunt_lane *lane)
{
    int64_t sharing = bulk_conn->bulk_worker->settings->of[SETTING_SHARE_MEMORY];
    const shunt_peer *peer = &bulk_conn->peer;

    if (sharing == SHARE_WITH_NOBODY)
        return NOT_SHARED "it says nobody";
    if (sharing == SHARE_WITH_ANYONE)
        return peer->has_tls && may_be_on_another_host(peer, lane)
                   ? "GPU memory would pass between hosts unencrypted, so the credentials rule it "
                     "out; if the fabric is trusted, set SHUNT_REQUIRE_ENCRYPTION=no at both ends"
                   : NULL;
    if (!lane->has_peer_uid || lane->peer_uid != geteuid() || may_be_on_another_host(peer, lane))
        return NOT_SHARED "the peer is not known to be the same user on this host";
    if (sharing == SHARE_WITH_SAME_USER && peer->pid_namespace != SHUNT_MATCH_SAME)
        return NOT_SHARED "the two ends are not known to share a PID namespace; if they trust each "
                          "other, set SHUNT_SHARE_MEMORY=same-user-any-container";
    return NULL;
}

/* A handle for GPU memory is the one that can work between hosts, over NVLink. */
static void warn_if_bypassing_tls(const struct bulk_lane *lane, enum way way)
{
    const struct conn_params *params = &lane->bulk_conn->connection->params;

    if (way != WAY_LANE && lane->link.may_share && params->tls.cipher &&
        may_be_on_another_host(lane->link.peer, lane->link.lane))
        lane_warn_of_plaintext(lane->name, params->peer,
                               "SHUNT_SHARE_MEMORY=anyone on a trusted fabric");
}

/* A lane need not be called after its transport, as "unix" is not, unless that has a bulk table. */
static const shunt_bulk_ops *table_of(struct bulk_worker *bulk_worker, const char *name,
                                      void **context)
{
    const shunt_transport *transport;

    return strcmp(name, "unix") != 0 &&
                   bulk_worker->find_transport(bulk_worker, name, &transport, context) == SHUNT_OK
               ? transport->bulk
               : NULL;
}

/* What goes beside an encrypted lane would bypass its TLS. */
static const shunt_bulk_ops *table_beside(struct bulk_worker *bulk_worker, const shunt_lane *lane,
                                          void **context)
{
    return lane_is_encrypted(lane) ? NULL : table_of(bulk_worker, lane->name, context);
}

static shunt_status open_lane(struct bulk_conn *bulk_conn, enum way way, struct bulk_lane *lane)
{
    shunt_lane *messages = bulk_conn->connection->outbox.lane;
    const char *why = why_not_shared(bulk_conn, messages);
    void *context;

    lane->bulk_conn = bulk_conn;
    lane->name = way == WAY_LANE ? messages->name : memory_kind_name(way - WAY_LANE);
    lane->link = (shunt_bulk_link){
        .size = sizeof lane->link,
        .is_client = bulk_conn->connection->side->is_client,
        .may_share = !why,
        .passes_descriptors = messages->passes_descriptors,
        .peer = &bulk_conn->peer,
        .lane = messages,
        .send_note = send_note,
        .tell = tell_for_lane,
        .why_not_shared = why,
        .count_rail = count_rail,
    };

    const shunt_bulk_ops *ops = way == WAY_LANE
                                    ? table_beside(bulk_conn->bulk_worker, messages, &context)
                                    : table_of(bulk_conn->bulk_worker, lane->name, &context);
    shunt_status status = ops ? ops->open(context, &lane->link, &lane->lane) : SHUNT_UNIMPLEMENTED;
    if (status != SHUNT_OK)
        return status;
    lane->ops = ops;
    warn_if_bypassing_tls(lane, way);
    return SHUNT_OK;
}

/* A peer cannot make a process load a driver that its program has no use for. */
struct bulk_lane *bulk_conn_lane(struct bulk_conn *bulk_conn, enum way way)
{
    struct bulk_lane *lane = &bulk_conn->lanes[way];

    if (!lane->bulk_conn && (way == WAY_LANE || memory_kind_in_use(way - WAY_LANE))) {
        shunt_status status = open_lane(bulk_conn, way, lane);

        if (status != SHUNT_OK)
            bulk_conn_report_fallback(bulk_conn, way, status);
    }
    return lane->ops ? lane : NULL;
}

void bulk_conn_on_note(struct bulk_conn *bulk_conn, const struct inbound *note)
{
    shunt_lane *messages = bulk_conn->connection->outbox.lane;
    unsigned way = note->header.code;
    int fd = (note->header.arg & NOTE_HAS_DESCRIPTOR) && messages->ops->take_fd
                 ? messages->ops->take_fd(messages)
                 : -1;
    struct bulk_lane *lane =
        way > WAY_FRAMES && way < WAY_COUNT ? bulk_conn_lane(bulk_conn, way) : NULL;

    if (lane && lane->ops->note && note->size <= SHUNT_TICKET_MAX) {
        lane->ops->note(lane->lane, note->body, note->size, fd);
        return;
    }
    if (fd >= 0) { /* it may be a socket that would linger */
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
        close(fd);
    }
    if (way == WAY_FRAMES)
        tell_peers_text(bulk_conn, note);
}

void bulk_conn_forget(struct bulk_conn *bulk_conn, const shunt_allocation *allocation)
{
    for (struct bulk_lane *lane = bulk_conn->lanes; lane < bulk_conn->lanes + WAY_COUNT; lane++)
        if (lane->ops && lane->ops->forget)
            lane->ops->forget(lane->lane, allocation);
}

void bulk_conn_close_lanes(struct bulk_conn *bulk_conn)
{
    for (struct bulk_lane *lane = bulk_conn->lanes; lane < bulk_conn->lanes + WAY_COUNT; lane++)
        if (lane->ops)
            lane->ops->close(lane->lane);
}

size_t bulk_conn_inline_max(struct bulk_worker *bulk_worker, const shunt_lane *lane)
{
    void *context;
    const shunt_bulk_ops *ops = table_beside(bulk_worker, lane, &context);

    if (lane_is_grpc(lane))
        return lane->max_frame;
    return ops && ops->inline_max ? ops->inline_max : DEFAULT_INLINE_MAX;
}
