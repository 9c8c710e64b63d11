/* A lane's receiving side: frames are delivered from the worker's buffer, where they were read. */
#include "tcp/tcp.h"

static void fail_as_stranger(struct tcp_lane *lane, const uint8_t *bytes, size_t size)
{
    static const struct {
        const char *start, *protocol;
    } known[] = {{"HTTP/", "HTTP"},
                 {"GET ", "HTTP"},
                 {"POST ", "HTTP"},
                 {"HEAD ", "HTTP"},
                 {"PRI * ", "HTTP/2 or gRPC"},
                 {"\x16\x03", "TLS"},
                 {"\x15\x03", "TLS"},
                 {"SSH-", "SSH"}};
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
    tcp_lane_fail(lane, why, true);
}

static void fail_at_end(struct tcp_lane *lane, int number)
{
    shunt_host *host = lane->context->host;
    char why[200];

    if (number == 0 || number == EPIPE || number == ECONNRESET) {
        tcp_lane_fail(lane, "it closed the connection, or its process ended", false);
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

static void deliver_frames(struct tcp_lane *lane, const uint8_t *at, const uint8_t *end)
{
    while (end - at >= TCP_PREFIX) {
        uint32_t size;

        memcpy(&size, at, TCP_PREFIX);
        at += TCP_PREFIX;
        if (unlikely(size > TCP_MAX_FRAME)) {
            tcp_lane_fail(lane, "it broke the protocol: a frame is larger than 64 KiB", true);
            return;
        }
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

static ssize_t read_socket(struct tcp_lane *lane, uint8_t *buffer, size_t capacity)
{
    if (likely(!lane->partial && !lane->is_unix))
        return recv(lane->watch.fd, buffer, capacity, MSG_DONTWAIT);

    struct iovec pieces[] = {{NULL, 0}, {buffer, capacity}};
    int passed;

    if (lane->partial)
        pieces[0] = (struct iovec){lane->partial + lane->partial_filled,
                                   lane->partial_size - lane->partial_filled};

    ssize_t size = receive_with_fd(lane->watch.fd, pieces, 2, &passed);
    if (passed >= 0 && lane->passed_fd >= 0)
        close_passed(lane->passed_fd);
    if (passed >= 0)
        lane->passed_fd = passed;
    return size;
}

bool tcp_receive(struct tcp_lane *lane)
{
    uint8_t *start = lane->context->received, *fresh = start + lane->prefix_size;
    ssize_t result = read_socket(lane, fresh, TCP_RECEIVE_BUFFER - TCP_PREFIX);

    if (result <= 0) {
        if (result < 0 && (errno == EAGAIN || errno == EINTR))
            return false;
        fail_at_end(lane, lane->send_error ? lane->send_error : result < 0 ? errno : 0);
        return true;
    }

    size_t size = (size_t)result;
    if (unlikely(lane->preamble_seen < TCP_PREAMBLE_SIZE)) {
        size_t count = min_size(size, TCP_PREAMBLE_SIZE - lane->preamble_seen);

        if (memcmp(fresh, &TCP_PREAMBLE[lane->preamble_seen], count) != 0) {
            fail_as_stranger(lane, fresh, size);
            return true;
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
    return true;
}
