/* A connection's bulk lanes, their notes, and saying which were used and why. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "bulk/ferry.h"
#include "conn/stats.h"
#include "memory/kinds.h"
#include "process/log.h"
#include "wire/lane.h"

/* The `arg` of a NOTE. One for WAY_FRAMES is a text for people. */
enum {
    NOTE_HAS_DESCRIPTOR = 1 << 0
};

/* ---- Telling ---- */

static bool is_news(struct ferry *ferry, uint64_t hash)
{
    for (unsigned i = 0; i < ferry->told_count; i++)
        if (ferry->told[i] == hash)
            return false;
    if (ferry->told_count == FERRY_TELLINGS_MAX || !ferry->connection)
        return false;
    ferry->told[ferry->told_count++] = hash;
    return true;
}

/* Reasons that differ only by an address or a size count as one: those have more than two digits.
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

static bool tell(struct ferry *ferry, shunt_log_level level, const char *text)
{
    struct connection *connection = ferry->connection;

    if (!is_news(ferry, hash_of(text)))
        return false;
    log_line(level == SHUNT_LOG_WARN ? warning_level(ferry->depot->scheduler) : level,
             "bulk with %s: %s", connection->terms.peer, text);
    if (connection->side->tell)
        connection->side->tell(connection, text);
    return true;
}

static bool tell_both_ends(struct ferry *ferry, shunt_log_level level, const char *text)
{
    if (!tell(ferry, level, text))
        return false;
    ferry_send(ferry, (struct frame_header){FRAME_NOTE, .code = WAY_FRAMES}, text, strlen(text));
    return true;
}

static void tell_peers_text(struct ferry *ferry, const struct inbound *note)
{
    char text[FERRY_TEXT_MAX];

    snprintf(text, sizeof text, "at the %s, ",
             ferry->connection->side->is_client ? "server" : "client");
    text_escape(text + strlen(text), sizeof text - strlen(text), note->body, note->size);
    tell(ferry, SHUNT_LOG_INFO, text);
}

/* What both ends could have had deserves a warning; what a setting or the distance rules out does
 * not. */
void ferry_tell_fallback(struct ferry *ferry, enum way way, shunt_status status)
{
    const struct bulk_lane *lane = &ferry->lanes[way];
    bool was_ruled_out =
        !lane->link.may_share && (way != WAY_LANE || lane->link.passes_descriptors);
    char text[FERRY_TEXT_MAX];

    if (status == SHUNT_UNIMPLEMENTED)
        return;
    snprintf(text, sizeof text, "falls back from %s: %s", lane->name, shunt_last_error());
    if (tell_both_ends(ferry, was_ruled_out ? SHUNT_LOG_INFO : SHUNT_LOG_WARN, text) &&
        ferry->connection->stats)
        counter_add(&stats_tally(ferry->connection->stats, TALLY_BULK_FALLBACKS, lane->name)->total,
                    1);
}

void ferry_tell_way(struct ferry *ferry, const char *way, bool is_staged)
{
    char text[80];

    if (likely(way == ferry->last_way && is_staged == ferry->was_staged))
        return;
    ferry->last_way = way;
    ferry->was_staged = is_staged;
    snprintf(text, sizeof text, "arrives by %s%s", way,
             is_staged ? ", staged in host buffers" : "");
    tell_both_ends(ferry, is_staged ? SHUNT_LOG_INFO : SHUNT_LOG_DEBUG, text);
}

/* ---- What lanes call ---- */

static struct bulk_lane *lane_with(shunt_bulk_link *link)
{
    return container_of(link, struct bulk_lane, link);
}

SHUNT_PRINTF(3, 4)
static void tell_for_lane(shunt_bulk_link *link, shunt_log_level level, const char *format, ...)
{
    char text[FERRY_TEXT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    tell_both_ends(lane_with(link)->ferry, level, text);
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
    struct ferry *ferry = lane_with(link)->ferry;
    struct frame_header header = {FRAME_NOTE, .code = (uint16_t)(lane_with(link) - ferry->lanes),
                                  .arg = fd >= 0 ? NOTE_HAS_DESCRIPTOR : 0};

    if (!ferry->connection || size > SHUNT_TICKET_MAX ||
        (fd >= 0 && !pass_descriptor(link->lane, fd)))
        return false;
    ferry_send(ferry, header, data, size);
    return true;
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
static const char *why_not_shared(const struct ferry *ferry, const shunt_lane *lane)
{
    int64_t sharing = ferry->depot->settings->of[SETTING_SHARE_MEMORY];
    const shunt_peer *peer = &ferry->peer;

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
    const struct terms *terms = &lane->ferry->connection->terms;

    if (way != WAY_LANE && lane->link.may_share && terms->tls.cipher &&
        may_be_on_another_host(lane->link.peer, lane->link.lane))
        lane_warn_of_plaintext(lane->name, terms->peer,
                               "SHUNT_SHARE_MEMORY=anyone on a trusted fabric");
}

/* A lane need not be called after its transport, as "unix" is not, unless that has a bulk table. */
static const shunt_bulk_ops *table_of(struct depot *depot, const char *name, void **context)
{
    const shunt_transport *transport;

    return strcmp(name, "unix") != 0 &&
                   depot->find_transport(depot, name, &transport, context) == SHUNT_OK
               ? transport->bulk
               : NULL;
}

static shunt_status open_lane(struct ferry *ferry, enum way way, struct bulk_lane *lane)
{
    shunt_lane *messages = ferry->connection->outbox.lane;
    const char *why = why_not_shared(ferry, messages);
    void *context;

    lane->ferry = ferry;
    lane->name = way == WAY_LANE ? messages->name : memory_kind_name(way - WAY_LANE);
    lane->link = (shunt_bulk_link){
        .size = sizeof lane->link,
        .is_client = ferry->connection->side->is_client,
        .may_share = !why,
        .passes_descriptors = messages->passes_descriptors,
        .peer = &ferry->peer,
        .lane = messages,
        .send_note = send_note,
        .tell = tell_for_lane,
        .why_not_shared = why,
    };

    const shunt_bulk_ops *ops = table_of(ferry->depot, lane->name, &context);
    shunt_status status = ops ? ops->open(context, &lane->link, &lane->lane) : SHUNT_UNIMPLEMENTED;
    if (status != SHUNT_OK)
        return status;
    lane->ops = ops;
    warn_if_bypassing_tls(lane, way);
    return SHUNT_OK;
}

/* A peer cannot make a process load a driver that its program has no use for. */
struct bulk_lane *ferry_lane(struct ferry *ferry, enum way way)
{
    struct bulk_lane *lane = &ferry->lanes[way];

    if (!lane->ferry && (way == WAY_LANE || memory_kind_in_use(way - WAY_LANE))) {
        shunt_status status = open_lane(ferry, way, lane);

        if (status != SHUNT_OK)
            ferry_tell_fallback(ferry, way, status);
    }
    return lane->ops ? lane : NULL;
}

void ferry_on_note(struct ferry *ferry, const struct inbound *note)
{
    shunt_lane *messages = ferry->connection->outbox.lane;
    unsigned way = note->header.code;
    int fd = (note->header.arg & NOTE_HAS_DESCRIPTOR) && messages->ops->take_fd
                 ? messages->ops->take_fd(messages)
                 : -1;
    struct bulk_lane *lane = way > WAY_FRAMES && way < WAY_COUNT ? ferry_lane(ferry, way) : NULL;

    if (lane && lane->ops->note && note->size <= SHUNT_TICKET_MAX) {
        lane->ops->note(lane->lane, note->body, note->size, fd);
        return;
    }
    if (fd >= 0) { /* it may be a socket that would linger */
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
        close(fd);
    }
    if (way == WAY_FRAMES)
        tell_peers_text(ferry, note);
}

void ferry_forget(struct ferry *ferry, const shunt_allocation *allocation)
{
    for (struct bulk_lane *lane = ferry->lanes; lane < ferry->lanes + WAY_COUNT; lane++)
        if (lane->ops && lane->ops->forget)
            lane->ops->forget(lane->lane, allocation);
}

void ferry_close_lanes(struct ferry *ferry)
{
    for (struct bulk_lane *lane = ferry->lanes; lane < ferry->lanes + WAY_COUNT; lane++)
        if (lane->ops)
            lane->ops->close(lane->lane);
}

size_t ferry_inline_max(struct depot *depot, const shunt_lane *lane)
{
    void *context;
    const shunt_bulk_ops *ops = table_of(depot, lane->name, &context);

    return ops && ops->inline_max ? ops->inline_max : DEFAULT_INLINE_MAX;
}
