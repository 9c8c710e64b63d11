/* A lane's life, and its sending side: the frames of a round leave in one system call. */
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "tcp/tcp.h"

static struct tcp_lane *lane_of(shunt_lane *base)
{
    return container_of(base, struct tcp_lane, lane);
}

static void release_buffer(struct tcp_lane *lane)
{
    struct tcp_context *context = lane->context;

    if (lane->out && context->spare_count < TCP_SPARE_BUFFERS)
        context->spares[context->spare_count++] = lane->out;
    else
        free(lane->out);
    lane->out = NULL;
    lane->out_size = lane->out_sent = 0;
}

static bool acquire_buffer(struct tcp_lane *lane)
{
    struct tcp_context *context = lane->context;

    lane->out =
        context->spare_count ? context->spares[--context->spare_count] : malloc(TCP_SEND_BUFFER);
    if (lane->out && unlikely(!lane->has_sent_preamble)) {
        memcpy(lane->out, TCP_PREAMBLE, TCP_PREAMBLE_SIZE);
        lane->out_size = TCP_PREAMBLE_SIZE;
        lane->has_sent_preamble = true;
    }
    return lane->out != NULL;
}

/* The shutdown makes the socket readable, and the reading side reports the error. */
static void stop_sending(struct tcp_lane *lane, int number)
{
    lane->send_error = number;
    release_buffer(lane);
    shutdown(lane->watch.fd, SHUT_RDWR);
}

static void update_watch(struct tcp_lane *lane)
{
    shunt_host *host = lane->context->host;

    if (host->watch(host, &lane->watch, lane->is_socket_full ? EPOLLIN | EPOLLOUT : EPOLLIN) !=
        SHUNT_OK)
        stop_sending(lane, ENOMEM);
}

static void send_buffer(struct tcp_lane *lane)
{
    ssize_t sent = send_with_fd(lane->watch.fd, lane->out + lane->out_sent,
                                lane->out_size - lane->out_sent, lane->fd_to_pass);

    if (unlikely(sent < 0) && errno != EAGAIN && errno != EINTR) {
        stop_sending(lane, errno);
        return;
    }
    if (sent > 0 && unlikely(lane->fd_to_pass >= 0)) {
        close(lane->fd_to_pass);
        lane->fd_to_pass = -1;
    }
    lane->out_sent += sent > 0 ? (size_t)sent : 0;
    if (likely(lane->out_sent == lane->out_size)) {
        release_buffer(lane);
    } else {
        lane->is_socket_full = true;
        update_watch(lane);
    }
}

static void tcp_flush(shunt_lane *base)
{
    struct tcp_lane *lane = lane_of(base);

    if (lane->out_size == 0)
        release_buffer(lane);
    else if (!lane->is_socket_full)
        send_buffer(lane);
}

static void *tcp_reserve(shunt_lane *base, size_t size, size_t *room)
{
    struct tcp_lane *lane = lane_of(base);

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

static void tcp_commit(shunt_lane *base, size_t size)
{
    struct tcp_lane *lane = lane_of(base);
    uint32_t prefix = (uint32_t)size;

    memcpy(lane->out + lane->out_size, &prefix, TCP_PREFIX);
    lane->out_size += TCP_PREFIX + size;
}

/* A close with unread input resets the connection, which discards what is not acknowledged. */
static bool tcp_drained(shunt_lane *base)
{
    struct tcp_lane *lane = lane_of(base);
    int unacknowledged = 0;

    if (!lane->is_unix)
        ioctl(lane->watch.fd, SIOCOUTQ, &unacknowledged);
    return lane->out_size == 0 && unacknowledged == 0;
}

static bool tcp_holds_frames(shunt_lane *base)
{
    return lane_of(base)->out_size > 0;
}

static bool tcp_send_fd(shunt_lane *base, int fd)
{
    struct tcp_lane *lane = lane_of(base);

    if (!lane->is_unix || lane->fd_to_pass >= 0)
        return false;
    lane->fd_to_pass = fd;
    return true;
}

static int tcp_take_fd(shunt_lane *base)
{
    int fd = lane_of(base)->passed_fd;

    lane_of(base)->passed_fd = -1;
    return fd;
}

static void shut(struct tcp_lane *lane)
{
    struct tcp_context *context = lane->context;

    lane->state = TCP_LANE_FAILED;
    if (context->favourite == lane) {
        context->favourite = NULL;
        context->host->deactivate(context->host, &context->poller);
    }
    release_buffer(lane);
    if (lane->watch.fd >= 0)
        shutdown(lane->watch.fd, SHUT_WR); /* a child that is being spawned may hold a copy */
    watch_close(context->host, &lane->watch);
}

void tcp_lane_fail(struct tcp_lane *lane, const char *why, bool fault)
{
    shut(lane);
    lane->lane.events->failed(&lane->lane, why, fault);
}

static void tcp_lane_close(shunt_lane *base)
{
    struct tcp_lane *lane = lane_of(base);

    shut(lane);
    if (lane->fd_to_pass >= 0)
        close(lane->fd_to_pass);
    if (lane->passed_fd >= 0)
        close_passed(lane->passed_fd);
    free(lane->partial);
    free(lane);
}

static void finish_connecting(struct tcp_lane *lane)
{
    shunt_host *host = lane->context->host;
    char why[200];
    int number = 0;

    getsockopt(lane->watch.fd, SOL_SOCKET, SO_ERROR, &number, &(socklen_t){sizeof number});
    if (number) {
        tcp_explain_connect(host, number);
        snprintf(why, sizeof why, "%s", host->last_error());
        tcp_lane_fail(lane, why, false);
        return;
    }
    if (lane->is_unix)
        take_peer_uid(&lane->lane, lane->watch.fd);
    lane->state = TCP_LANE_OPEN;
    lane->wants_room = false;
    update_watch(lane);
    lane->lane.events->writable(&lane->lane);
}

static void resume_sending(struct tcp_lane *lane)
{
    lane->is_socket_full = false;
    tcp_flush(&lane->lane);
    update_watch(lane);
    if (lane->wants_room && !lane->is_socket_full) {
        lane->wants_room = false;
        lane->lane.events->writable(&lane->lane);
    }
}

/* While several sockets are active, the worker must look at all of them in every round. */
static void favour(struct tcp_lane *lane)
{
    struct tcp_context *context = lane->context;

    if (context->favourite != lane)
        context->host->watch_closely(context->host);
    context->favourite = lane;
    context->host->activate(context->host, &context->poller);
}

static void on_ready(shunt_watch *watch, uint32_t events)
{
    struct tcp_lane *lane = container_of(watch, struct tcp_lane, watch);

    if (unlikely(lane->state == TCP_LANE_CONNECTING)) {
        finish_connecting(lane);
        return;
    }
    if (events & EPOLLOUT)
        resume_sending(lane);
    if (lane->is_socket_full)
        lane->context->host->watch_closely(lane->context->host);
    if ((events & ~(uint32_t)EPOLLOUT) && tcp_receive(lane) && lane->state == TCP_LANE_OPEN)
        favour(lane);
}

shunt_status tcp_lane_new(struct tcp_context *context, int fd, const struct sockaddr_storage *peer,
                          enum tcp_state state, shunt_lane **made)
{
    static const shunt_lane_ops ops = {
        .size = sizeof ops,
        .reserve = tcp_reserve,
        .commit = tcp_commit,
        .flush = tcp_flush,
        .drained = tcp_drained,
        .holds_frames = tcp_holds_frames,
        .close = tcp_lane_close,
        .send_fd = tcp_send_fd,
        .take_fd = tcp_take_fd,
    };
    struct tcp_lane *lane = malloc(sizeof *lane);
    bool is_unix = peer->ss_family == AF_UNIX;

    if (!lane) {
        close(fd);
        return out_of_memory(context->host);
    }
    *lane = (struct tcp_lane){
        .lane = {&ops, .max_frame = TCP_MAX_FRAME, .name = is_unix ? "unix" : "tcp",
                 .peer_address = *peer},
        .context = context,
        .watch = {.fd = fd, .ready = on_ready},
        .state = state,
        .is_unix = is_unix,
        .fd_to_pass = -1,
        .passed_fd = -1,
    };
    if (is_unix && state == TCP_LANE_OPEN)
        take_peer_uid(&lane->lane, fd);

    shunt_status status = context->host->watch(context->host, &lane->watch,
                                               state == TCP_LANE_OPEN ? EPOLLIN : EPOLLOUT);
    if (status == SHUNT_OK)
        *made = &lane->lane;
    else
        tcp_lane_close(&lane->lane);
    return status;
}
