/*
 * A lane's sending side. The frames of a round leave in one system call, and a payload record in
 * the same one as the frames before it, straight from its owner's memory.
 */
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "tcp/tcp.h"

#define SPARES_LAST SHUNT_SECOND

enum {
    RECORD_MIN = 16 * 1024,
    RECORD_MAX = TCP_MAX_PAYLOAD,
    SILENCE_CHECKS = 16 /* in a keepalive time */
};

static void free_buffer(struct tcp_context *context, uint8_t *buffer)
{
    context->buffer_count -= buffer != NULL;
    free(buffer);
}

/* Runs while there is more than one buffer. */
static void trim_spares(shunt_alarm *alarm)
{
    struct tcp_context *context = container_of(alarm, struct tcp_context, trim);

    while (context->unused_count > 0)
        free_buffer(context, context->unused[--context->unused_count]);
    while (context->spare_count > 1)
        context->unused[context->unused_count++] = context->spares[--context->spare_count];
    if (context->buffer_count > 1)
        context->host->alarm_start(context->host, alarm, SPARES_LAST);
}

static uint8_t *take_unused_or_new(struct tcp_context *context)
{
    if (context->unused_count > 0)
        return context->unused[--context->unused_count];

    uint8_t *buffer = malloc(TCP_SEND_BUFFER);
    if (buffer && ++context->buffer_count == 2) {
        context->trim.ring = trim_spares;
        context->host->alarm_start(context->host, &context->trim, SPARES_LAST);
    }
    return buffer;
}

static void release_buffer(struct tcp_lane *lane)
{
    struct tcp_context *context = lane->context;

    if (lane->out && context->spare_count < TCP_SPARE_BUFFERS)
        context->spares[context->spare_count++] = lane->out;
    else
        free_buffer(context, lane->out);
    lane->out = NULL;
    lane->out_size = lane->out_sent = 0;
}

static bool acquire_buffer(struct tcp_lane *lane)
{
    struct tcp_context *context = lane->context;

    lane->out = context->spare_count ? context->spares[--context->spare_count]
                                     : take_unused_or_new(context);
    if (lane->out && unlikely(!lane->has_sent_preamble)) {
        memcpy(lane->out, TCP_PREAMBLE, TCP_PREAMBLE_SIZE);
        lane->out_size = TCP_PREAMBLE_SIZE;
        lane->has_sent_preamble = true;
    }
    return lane->out != NULL;
}

static void close_own(int fd)
{
    close(fd);
}

static void release_rest(struct tcp_lane *lane)
{
    free(lane->rest);
    lane->rest = NULL;
    lane->rest_size = lane->rest_sent = 0;
}

void tcp_drop_unsent(struct tcp_lane *lane)
{
    release_buffer(lane);
    release_rest(lane);
    fd_queue_clear(&lane->fds_to_pass, close_own);
}

/* The shutdown makes the socket readable, and the reading side reports the error. */
static void stop_sending(struct tcp_lane *lane, int number)
{
    lane->send_error = number;
    tcp_drop_unsent(lane);
    shutdown(lane->watch.fd, SHUT_RDWR);
}

bool tcp_update_watch(struct tcp_lane *lane)
{
    shunt_host *host = lane->context->host;
    uint32_t events = lane->is_socket_full   ? TCP_INPUT_EVENTS | EPOLLOUT
                      : lane->is_only_polled ? 0
                                             : TCP_INPUT_EVENTS;

    if (host->watch(host, &lane->watch, events) == SHUNT_OK)
        return true;
    stop_sending(lane, ENOMEM);
    return false;
}

static void await_room(struct tcp_lane *lane)
{
    lane->is_socket_full = true;
    tcp_update_watch(lane);
}

static bool is_acknowledged(const struct tcp_lane *lane)
{
    int unacknowledged = 0;

    if (!lane->is_unix)
        ioctl(lane->watch.fd, SIOCOUTQ, &unacknowledged);
    return unacknowledged == 0;
}

static shunt_time silence_of(const struct tcp_lane *lane)
{
    struct tcp_info info = {0};

    getsockopt(lane->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return (shunt_time)min_size(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) * SHUNT_MS;
}

static void start_silence_check(struct tcp_lane *lane);

static void check_silence(shunt_alarm *alarm)
{
    struct tcp_lane *lane = container_of(alarm, struct tcp_lane, silence_check);
    shunt_time limit = tcp_keepalive(lane->context->host) / SILENCE_CHECKS * (SILENCE_CHECKS - 2);

    lane->is_checking_silence = false;
    if (lane->send_error || is_acknowledged(lane))
        return;
    if (silence_of(lane) < limit) {
        start_silence_check(lane);
        return;
    }
    tcp_reset_on_close(lane->watch.fd); /* so that calls which have failed do not arrive later */
    stop_sending(lane, ETIMEDOUT);
}

/*
 * A send stops the kernel's probes and starts its count afresh, however long the peer has been
 * silent already. Left to the kernel, a vanished peer could last twice the keepalive time.
 */
__attribute__((noinline)) static void start_silence_check(struct tcp_lane *lane)
{
    shunt_host *host = lane->context->host;
    shunt_time period = tcp_keepalive(host) / SILENCE_CHECKS;

    lane->is_checking_silence = true;
    lane->silence_check.ring = check_silence;
    /* On a common beat, or a trickle of alarms would keep an idle worker spinning. */
    host->alarm_start(host, &lane->silence_check, period - monotonic_time() % (period / 4));
}

/* How many bytes a send took. An error drops all that is unsent. */
static size_t count_sent(struct tcp_lane *lane, ssize_t result)
{
    if (unlikely(result < 0) && errno != EAGAIN && errno != EINTR)
        stop_sending(lane, errno);
    else if (unlikely(!lane->is_checking_silence && !lane->is_unix))
        start_silence_check(lane);
    return result > 0 ? (size_t)result : 0;
}

static size_t send_bytes(struct tcp_lane *lane, const uint8_t *bytes, size_t size, int fd)
{
    return count_sent(lane, send_with_fd(lane->watch.fd, bytes, size, fd));
}

/* True if that was the last of the buffer. */
static bool note_sent(struct tcp_lane *lane, size_t size)
{
    lane->out_sent += size;
    if (unlikely(lane->out_sent < lane->out_size))
        return false;
    release_buffer(lane);
    return true;
}

/*
 * Each descriptor goes by itself, with a byte, so that a receiver which has no room for some can
 * tell which it lost. The last takes along all the bytes that remain.
 */
__attribute__((noinline)) static void send_buffer_with_fds(struct tcp_lane *lane)
{
    struct fd_queue *queue = &lane->fds_to_pass;

    while (queue->count > 0) {
        size_t size = queue->count > 1 ? 1 : lane->out_size - lane->out_sent;
        size_t sent = send_bytes(lane, lane->out + lane->out_sent, size, queue->fds[0]);

        if (sent > 0)
            close(fd_queue_take(queue));
        if (note_sent(lane, sent))
            return;
        if (sent < size) {
            await_room(lane);
            return;
        }
    }
}

static void send_buffer(struct tcp_lane *lane)
{
    size_t size = lane->out_size - lane->out_sent;

    if (unlikely(lane->fds_to_pass.count > 0))
        send_buffer_with_fds(lane);
    else if (!note_sent(lane, send_bytes(lane, lane->out + lane->out_sent, size, FD_NONE)))
        await_room(lane);
}

void tcp_flush(shunt_lane *base)
{
    struct tcp_lane *lane = tcp_lane_of(base);

    if (lane->out_size == 0)
        release_buffer(lane);
    else if (!lane->is_socket_full)
        send_buffer(lane);
}

void *tcp_reserve(shunt_lane *base, size_t size, size_t *room)
{
    struct tcp_lane *lane = tcp_lane_of(base);

    if (unlikely(TCP_SEND_BUFFER - lane->out_size < TCP_PREFIX + size))
        tcp_flush(base);
    if (unlikely(lane->state != TCP_LANE_OPEN || lane->send_error ||
                 TCP_SEND_BUFFER - lane->out_size < TCP_PREFIX + size)) {
        lane->wants_room = true;
        return NULL;
    }
    if (!lane->out && unlikely(!acquire_buffer(lane))) {
        stop_sending(lane, ENOMEM);
        return NULL;
    }
    *room = min_size(TCP_SEND_BUFFER - lane->out_size - TCP_PREFIX, TCP_MAX_FRAME);
    return lane->out + lane->out_size + TCP_PREFIX;
}

void tcp_commit(shunt_lane *base, size_t size)
{
    struct tcp_lane *lane = tcp_lane_of(base);
    uint32_t prefix = (uint32_t)size;

    memcpy(lane->out + lane->out_size, &prefix, TCP_PREFIX);
    lane->out_size += TCP_PREFIX + size;
}

void *tcp_reserve_bytes(shunt_lane *base, size_t size, size_t *room)
{
    uint8_t *out = tcp_reserve(base, size, room);

    return out ? out - TCP_PREFIX : NULL;
}

void tcp_commit_bytes(shunt_lane *base, size_t size)
{
    tcp_lane_of(base)->out_size += size;
}

/* A close with unread input resets the connection, which discards what is not acknowledged. */
bool tcp_drained(shunt_lane *base)
{
    return !tcp_holds_frames(base) && is_acknowledged(tcp_lane_of(base));
}

bool tcp_holds_frames(shunt_lane *base)
{
    return tcp_lane_of(base)->out_size > 0 || tcp_lane_of(base)->rest;
}

/* Each needs a byte to go with, and the next frame is sure to add only its prefix. */
bool tcp_send_fd(shunt_lane *base, int fd)
{
    struct tcp_lane *lane = tcp_lane_of(base);
    size_t limit = min_size(lane->out_size - lane->out_sent + TCP_PREFIX, FDS_AHEAD_MAX);

    return lane->is_unix && lane->state != TCP_LANE_FAILED && lane->fds_to_pass.count < limit &&
           fd_queue_add(&lane->fds_to_pass, fd);
}

static void send_rest(struct tcp_lane *lane)
{
    lane->rest_sent +=
        send_bytes(lane, lane->rest + lane->rest_sent, lane->rest_size - lane->rest_sent, FD_NONE);
    if (lane->rest && lane->rest_sent < lane->rest_size)
        lane->is_socket_full = true;
    else
        release_rest(lane);
}

void tcp_resume_sending(struct tcp_lane *lane)
{
    lane->is_socket_full = false;
    if (lane->rest)
        send_rest(lane);
    tcp_flush(&lane->lane);
    tcp_update_watch(lane);
    if (lane->wants_room && !lane->is_socket_full) {
        lane->wants_room = false;
        lane->lane.events->writable(&lane->lane);
    }
}

/* ---- Payloads ---- */

/* About how much the socket would take now. The kernel charges its own overhead too. */
static size_t socket_room(const struct tcp_lane *lane)
{
    uint32_t memory[SK_MEMINFO_VARS] = {0};
    int unsent = 0;

    getsockopt(lane->watch.fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory});

    size_t limit = memory[SK_MEMINFO_SNDBUF];
    size_t used = memory[lane->is_unix ? SK_MEMINFO_WMEM_ALLOC : SK_MEMINFO_WMEM_QUEUED];
    size_t room = (limit - min_size(used, limit)) / 8 * 7;

    if (lane->is_unix || ioctl(lane->watch.fd, SIOCOUTQNSD, &unsent) != 0 || unsent == 0)
        return room;
    return min_size(room, TCP_UNSENT_LIMIT - min_size((size_t)unsent, TCP_UNSENT_LIMIT));
}

/* A record that has begun must be finished from a copy, so it is cut to what the socket takes. */
static size_t choose_record_size(const struct tcp_lane *lane, const shunt_segment *segments,
                                 size_t count)
{
    size_t size = 0;

    for (size_t i = 0; i < count && size < RECORD_MAX; i++)
        size += min_size(segments[i].size, RECORD_MAX - size);
    if (size <= RECORD_MIN)
        return size;

    size_t room = socket_room(lane), ahead = lane->out_size - lane->out_sent + TCP_PAYLOAD_HEADER;
    return room < ahead + RECORD_MIN ? RECORD_MIN : min_size(size, room - ahead);
}

/* Copies aside the last `size` bytes of `pieces`. */
static void keep_rest(struct tcp_lane *lane, const struct iovec *pieces, size_t count, size_t size)
{
    lane->rest = malloc(size);
    if (!lane->rest) {
        stop_sending(lane, ENOMEM);
        return;
    }
    lane->rest_size = size;
    while (size > 0 && count-- > 0) {
        size_t part = min_size(size, pieces[count].iov_len);

        size -= part;
        memcpy(lane->rest + size, (uint8_t *)pieces[count].iov_base + pieces[count].iov_len - part,
               part);
    }
    await_room(lane);
}

/* Sends the buffered frames and a record of `size` bytes. False if the record did not begin. */
static bool send_record(struct tcp_lane *lane, uint32_t tag, const shunt_segment *segments,
                        size_t size)
{
    uint32_t header[] = {TCP_PAYLOAD_BIT | (uint32_t)size, tag};
    size_t ahead = lane->out_size - lane->out_sent, count = 0;
    struct iovec pieces[2 + SHUNT_SPAN_MAX];

    if (ahead > 0)
        pieces[count++] = (struct iovec){lane->out + lane->out_sent, ahead};
    pieces[count++] = (struct iovec){header, sizeof header};
    for (size_t left = size; left > 0; left -= pieces[count++].iov_len, segments++)
        pieces[count] = (struct iovec){(void *)segments->data, min_size(segments->size, left)};

    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    size_t sent = count_sent(lane, sendmsg(lane->watch.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL));

    if (sent <= ahead) {
        note_sent(lane, sent);
        await_room(lane);
        return false;
    }
    release_buffer(lane);
    if (sent < ahead + sizeof header + size)
        keep_rest(lane, pieces, count, ahead + sizeof header + size - sent);
    return true;
}

static bool can_send_now(const struct tcp_lane *lane)
{
    return lane->state == TCP_LANE_OPEN && !lane->send_error && !lane->is_socket_full;
}

size_t tcp_send_payload(shunt_lane *base, uint32_t tag, const shunt_segment *segments, size_t count)
{
    struct tcp_lane *lane = tcp_lane_of(base);

    if (unlikely(lane->fds_to_pass.count > 0))
        tcp_flush(base);
    if (can_send_now(lane) && unlikely(!lane->has_sent_preamble) && !acquire_buffer(lane))
        stop_sending(lane, ENOMEM);
    if (can_send_now(lane)) {
        size_t size = choose_record_size(lane, segments, min_size(count, SHUNT_SPAN_MAX));

        if (send_record(lane, tag, segments, size))
            return size;
    }
    lane->wants_room = true;
    return 0;
}
