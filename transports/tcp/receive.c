/*
 * A lane's receiving side. Frames are delivered from the worker's buffer, where they were read.
 * Payloads are read straight into their place, but for the bytes that come along with a header.
 */
#include "tcp/tcp.h"

enum {
    FULL_READ = TCP_RECEIVE_BUFFER - TCP_PAYLOAD_HEADER,
    SHORT_READ = 2048,       /* into the buffer, when a payload may be next */
    SHORT_READS = 32,        /* after a payload, until reads are full again */
    SMALL_PLACE = 16 * 1024, /* below this, a second copy is cheaper than a read for each place */
    GATHERING_READ = 64 * 1024,
    PAYLOAD_PER_ROUND = 1024 * 1024,
};

static void fail_as_foreign_protocol(struct tcp_lane *lane, const uint8_t *bytes, size_t size)
{
    static const char iwarp[] =
        "iWARP"; /* a client that tried rdma:// first, and comes again by TCP */
    static const struct {
        const char *start, *protocol;
    } known[] = {{"HTTP/", "HTTP"},
                 {"GET ", "HTTP"},
                 {"POST ", "HTTP"},
                 {"HEAD ", "HTTP"},
                 {"PRI * ", "HTTP/2 or gRPC"},
                 {"\x16\x03", "TLS"},
                 {"\x15\x03", "TLS"},
                 {"SSH-", "SSH"},
                 {"MPA ID Req", iwarp}};
    const char *protocol = size >= 9 && bytes[0] == 0 && bytes[3] == 4 ? "HTTP/2 or gRPC" : NULL;
    char why[120];

    for (size_t i = 0; i < sizeof known / sizeof known[0]; i++)
        if (size >= strlen(known[i].start) &&
            memcmp(bytes, known[i].start, strlen(known[i].start)) == 0)
            protocol = known[i].protocol;
    if (protocol)
        snprintf(why, sizeof why, "it is not Shunt: it speaks %s", protocol);
    else
        snprintf(why, sizeof why, "it is not Shunt: it did not begin with Shunt's preamble");
    tcp_lane_fail(lane, why, protocol != iwarp);
}

/* For a lane whose bytes do not begin with the preamble, or that no longer expects it. */
static void take_foreign_bytes(struct tcp_lane *lane, const uint8_t *bytes, size_t size)
{
    if (!lane->carries_bytes && lane->preamble_seen == 0 && lane->lane.events->foreign)
        lane->lane.events->foreign(&lane->lane, bytes, size);
    if (lane->carries_bytes)
        lane->lane.events->frame(&lane->lane, bytes, size);
    else
        fail_as_foreign_protocol(lane, bytes, size);
}

static void fail_at_end(struct tcp_lane *lane, int number)
{
    shunt_host *host = lane->context->host;
    char why[200];

    if (number == 0 || number == EPIPE || number == ECONNRESET) {
        tcp_lane_fail(lane, PEER_LEFT, false);
        return;
    }
    if (number == ETOOMANYREFS && !lane->send_error) {
        tcp_lane_fail(lane, "it broke the protocol: " FD_FLOOD, true);
        return;
    }
    host->system_error(number, "%s",
                       number == ETIMEDOUT ? "its host stopped answering, or it read nothing, for "
                                             "as long as SHUNT_KEEPALIVE allows"
                                           : "the socket failed");
    snprintf(why, sizeof why, "%s", host->last_error());
    tcp_lane_fail(lane, why, true);
}

static void keep_partial(struct tcp_lane *lane, const uint8_t *bytes, size_t size,
                         size_t frame_size)
{
    lane->partial = malloc(frame_size);
    if (!lane->partial) {
        tcp_lane_fail(lane, "out of memory", true);
        return;
    }
    memcpy(lane->partial, bytes, size);
    lane->partial_size = frame_size;
    lane->partial_filled = size;
}

/* ---- Payloads ---- */

/* Where the record's next `*size` bytes go, which it may lower. False if the lane has failed. */
static bool find_place(struct tcp_lane *lane, void **place, size_t *size)
{
    const shunt_lane_events *events = lane->lane.events;

    if (!events->place) {
        tcp_lane_fail(lane, "it broke the protocol: a payload is out of place", true);
        return false;
    }
    *place = events->place(&lane->lane, lane->payload_tag, size);
    return true;
}

static void note_placed(struct tcp_lane *lane, size_t size)
{
    lane->payload_left -= size;
    if (lane->lane.events->placed)
        lane->lane.events->placed(&lane->lane, lane->payload_tag, size);
}

/* Hands over what the buffer has of the record. Returns where that ends, or NULL on failure. */
static const uint8_t *copy_payload(struct tcp_lane *lane, const uint8_t *at, const uint8_t *end)
{
    while (lane->payload_left > 0 && at < end) {
        size_t size = min_size(lane->payload_left, (size_t)(end - at));
        void *place;

        if (!find_place(lane, &place, &size))
            return NULL;
        if (place)
            memcpy(place, at, size);
        note_placed(lane, size);
        at += size;
    }
    return at;
}

/* Likewise, for a record whose header starts at `at`. */
__attribute__((noinline)) static const uint8_t *begin_payload(struct tcp_lane *lane,
                                                              const uint8_t *at, const uint8_t *end)
{
    uint32_t header[2];

    memcpy(header, at, sizeof header);
    lane->payload_left = header[0] & ~TCP_PAYLOAD_BIT;
    lane->payload_tag = header[1];
    lane->short_reads = SHORT_READS;
    return copy_payload(lane, at + sizeof header, end);
}

static bool starts_payload(uint32_t prefix)
{
    return prefix > TCP_PAYLOAD_BIT && prefix <= TCP_PAYLOAD_BIT + TCP_MAX_PAYLOAD;
}

/* ---- Frames ---- */

static void deliver_frames(struct tcp_lane *lane, const uint8_t *at, const uint8_t *end)
{
    while (end - at >= TCP_PREFIX) {
        uint32_t size;

        memcpy(&size, at, TCP_PREFIX);
        if (unlikely(size > TCP_MAX_FRAME)) {
            if (!starts_payload(size)) {
                tcp_lane_fail(lane, "it broke the protocol: a frame is larger than 64 KiB", true);
                return;
            }
            if (end - at < TCP_PAYLOAD_HEADER)
                break;
            at = begin_payload(lane, at, end);
            if (!at)
                return;
            continue;
        }
        at += TCP_PREFIX;
        if (size > (size_t)(end - at)) {
            keep_partial(lane, at, (size_t)(end - at), size);
            return;
        }
        lane->lane.events->frame(&lane->lane, at, size);
        at += size;
    }
    lane->prefix_size = (size_t)(end - at);
    if (lane->prefix_size > 0)
        memcpy(lane->prefix, at, lane->prefix_size);
}

/* Returns how many of `size` new bytes went into the partial frame. */
static size_t fill_partial(struct tcp_lane *lane, size_t size)
{
    size_t used = min_size(size, lane->partial_size - lane->partial_filled);

    lane->partial_filled += used;
    if (lane->partial_filled == lane->partial_size) {
        lane->lane.events->frame(&lane->lane, lane->partial, lane->partial_size);
        free(lane->partial);
        lane->partial = NULL;
    }
    return used;
}

/* ---- Reading ---- */

/* Reads into `first`, which may be empty, and then into the buffer. 0 if nothing came. */
static inline size_t read_socket(struct tcp_lane *lane, struct iovec first, size_t capacity)
{
    uint8_t *fresh = lane->context->received + lane->prefix_size;
    struct iovec pieces[] = {first, {fresh, capacity}};
    ssize_t result = likely(first.iov_len == 0 && !lane->is_unix)
                         ? recv(lane->watch.fd, fresh, capacity, MSG_DONTWAIT)
                         : receive_into_queue(lane->watch.fd, pieces, 2, &lane->passed_fds);

    if (unlikely(lane->passed_fds.count > 0) && lane->lane.refuses_descriptors) {
        tcp_lane_fail(lane, "it broke the protocol: it passed a descriptor out of place", true);
        return 0;
    }
    if (result > 0)
        return (size_t)result;
    if (result == 0 || (errno != EAGAIN && errno != EINTR))
        fail_at_end(lane, lane->send_error ? lane->send_error : result < 0 ? errno : 0);
    return 0;
}

/* Reads once, between records or amid a frame. Returns how many bytes came. */
static inline size_t read_frames(struct tcp_lane *lane, size_t capacity)
{
    uint8_t *start = lane->context->received, *fresh = start + lane->prefix_size;
    struct iovec first = {NULL, 0};

    if (unlikely(lane->partial))
        first = (struct iovec){lane->partial + lane->partial_filled,
                               lane->partial_size - lane->partial_filled};

    size_t total = read_socket(lane, first, capacity), size = total;
    if (total == 0)
        return 0;
    if (unlikely(lane->preamble_seen < TCP_PREAMBLE_SIZE)) {
        size_t count = min_size(size, TCP_PREAMBLE_SIZE - lane->preamble_seen);

        if (lane->carries_bytes || memcmp(fresh, &TCP_PREAMBLE[lane->preamble_seen], count) != 0) {
            take_foreign_bytes(lane, fresh, size);
            return total;
        }
        lane->preamble_seen += count;
        start += count;
    }
    if (unlikely(lane->partial))
        size -= fill_partial(lane, size);
    for (size_t i = 0; i < lane->prefix_size; i++)
        start[i] = lane->prefix[i];
    lane->prefix_size = 0;
    deliver_frames(lane, start, fresh + size);
    return total;
}

/* Reads once, amid a record. The owner is asked each time, since it may have cancelled. */
static size_t read_payload(struct tcp_lane *lane, bool *may_have_more)
{
    const uint8_t *buffer = lane->context->received;
    struct iovec first = {NULL, lane->payload_left};

    if (!find_place(lane, &first.iov_base, &first.iov_len))
        return 0;
    if (!first.iov_base)
        first.iov_len = 0;

    bool gathers = first.iov_len < min_size(lane->payload_left, SMALL_PLACE);
    size_t capacity = gathers ? min_size(lane->payload_left, GATHERING_READ) : SHORT_READ;
    size_t total = read_socket(lane, first, capacity), direct = min_size(total, first.iov_len);

    *may_have_more = total == first.iov_len + capacity;
    if (direct > 0)
        note_placed(lane, direct);

    const uint8_t *end = buffer + (total - direct), *at = copy_payload(lane, buffer, end);
    if (at)
        deliver_frames(lane, at, end);
    return total;
}

/* While payloads flow, little is read into the buffer, and so reads are repeated. */
__attribute__((noinline)) static size_t read_among_payloads(struct tcp_lane *lane)
{
    bool may_have_more = true;
    size_t total = 0;

    while (may_have_more && total < PAYLOAD_PER_ROUND && lane->short_reads > 0 &&
           lane->state == TCP_LANE_OPEN) {
        if (lane->payload_left > 0) {
            total += read_payload(lane, &may_have_more);
            continue;
        }

        size_t size = read_frames(lane, SHORT_READ);
        if (size > 0 && lane->payload_left == 0)
            lane->short_reads--;
        may_have_more = size >= SHORT_READ;
        total += size;
    }
    return total;
}

bool tcp_receive(struct tcp_lane *lane)
{
    if (unlikely(lane->is_paused))
        return false;

    size_t size =
        unlikely(lane->short_reads) ? read_among_payloads(lane) : read_frames(lane, FULL_READ);

    return size > 0 || lane->state != TCP_LANE_OPEN;
}
