/* A lane's life. */
#include <fcntl.h>

#include "tcp/tcp.h"

enum {
    STREAK_TO_UNWATCH = 32 /* enough to pay for the two system calls */
};

static int tcp_take_fd(shunt_lane *base)
{
    return fd_queue_take(&tcp_lane_of(base)->passed_fds);
}

static void tcp_lane_pause(shunt_lane *base, bool paused)
{
    tcp_lane_of(base)->is_paused = paused;
}

static int tcp_share_socket(shunt_lane *base)
{
    struct tcp_lane *lane = tcp_lane_of(base);
    int fd = fcntl(lane->watch.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    if (fd < 0)
        lane->context->host->system_error(errno, "cannot keep the connection's socket");
    lane->is_shared |= fd >= 0;
    return fd;
}

static void shut(struct tcp_lane *lane)
{
    struct tcp_context *context = lane->context;

    lane->state = TCP_LANE_FAILED;
    if (context->last_active == lane) {
        context->last_active = NULL;
        context->host->deactivate(context->host, &context->poller);
    }
    tcp_drop_unsent(lane);
    context->host->alarm_stop(context->host, &lane->silence_check);
    if (lane->watch.fd >= 0 && !lane->is_shared)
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
    struct tcp_lane *lane = tcp_lane_of(base);

    shut(lane);
    fd_queue_clear(&lane->passed_fds, close_passed);
    free(lane->partial);
    free(lane);
}

static void finish_connecting(struct tcp_lane *lane)
{
    shunt_host *host = lane->context->host;
    char why[200];
    int number = socket_error(lane->watch.fd);

    if (number) {
        tcp_explain_connect(host, number);
        snprintf(why, sizeof why, "%s", host->last_error());
        tcp_lane_fail(lane, why, false);
        return;
    }
    if (lane->is_unix)
        take_peer_identity(&lane->lane, lane->watch.fd);
    lane->state = TCP_LANE_OPEN;
    lane->wants_room = true;
    tcp_resume_sending(lane);
}

/* Being watched costs every packet a call of epoll, which is 4% of a round trip. */
unsigned tcp_poll_last_active(shunt_poller *poller)
{
    struct tcp_context *context = container_of(poller, struct tcp_context, poller);
    struct tcp_lane *lane = context->last_active;

    if (unlikely(context->was_just_read)) {
        context->was_just_read = false;
        return 0;
    }
    if (!tcp_receive(lane))
        return 0;
    if (unlikely(!lane->is_only_polled) && lane->state == TCP_LANE_OPEN &&
        ++context->streak >= STREAK_TO_UNWATCH) {
        lane->is_only_polled = true;
        tcp_update_watch(lane);
    }
    return 1;
}

static bool watch_last_active(struct tcp_context *context)
{
    struct tcp_lane *lane = context->last_active;

    context->streak = 0;
    if (!lane || !lane->is_only_polled)
        return true;
    lane->is_only_polled = false;
    return tcp_update_watch(lane);
}

/* The watch is level-triggered, so it tells of what has come already. */
bool tcp_arm_last_active(shunt_poller *poller)
{
    return watch_last_active(container_of(poller, struct tcp_context, poller));
}

/* While several sockets are active, the worker must look at all of them in every round. */
static void make_last_active(struct tcp_lane *lane, bool has_ended)
{
    struct tcp_context *context = lane->context;

    if (context->last_active != lane) {
        context->host->watch_closely(context->host);
        if (!watch_last_active(context))
            tcp_lane_fail(context->last_active, "this end is out of memory", true);
    }
    context->last_active = lane;
    context->was_just_read = !has_ended; /* an end behind the data must be found in this look */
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
        tcp_resume_sending(lane);
    if (lane->is_socket_full)
        lane->context->host->watch_closely(lane->context->host);
    if ((events & ~(uint32_t)EPOLLOUT) && tcp_receive(lane) && lane->state == TCP_LANE_OPEN)
        make_last_active(lane, events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR));
}

static shunt_status tcp_carry_bytes(shunt_lane *base)
{
    static const shunt_lane_ops ops = {
        .size = sizeof ops,
        .reserve = tcp_reserve_bytes,
        .commit = tcp_commit_bytes,
        .flush = tcp_flush,
        .drained = tcp_drained,
        .holds_frames = tcp_holds_frames,
        .close = tcp_lane_close,
        .pause = tcp_lane_pause,
    };

    base->ops = &ops;
    base->refuses_descriptors = true;
    tcp_lane_of(base)->carries_bytes = tcp_lane_of(base)->has_sent_preamble = true;
    return SHUNT_OK;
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
        .share_socket = tcp_share_socket,
        .send_payload = tcp_send_payload,
        .carry_bytes = tcp_carry_bytes,
        .pause = tcp_lane_pause,
    };
    struct tcp_lane *lane = malloc(sizeof *lane);
    bool is_unix = peer->ss_family == AF_UNIX;

    if (!lane) {
        close(fd);
        return out_of_memory(context->host);
    }
    *lane = (struct tcp_lane){
        .lane = {&ops, .max_frame = TCP_MAX_FRAME, .name = is_unix ? "unix" : "tcp",
                 .peer_address = *peer, .passes_descriptors = is_unix},
        .context = context,
        .watch = {.fd = fd, .ready = on_ready},
        .state = state,
        .is_unix = is_unix,
    };
    if (is_unix && state == TCP_LANE_OPEN)
        take_peer_identity(&lane->lane, fd);

    shunt_status status = context->host->watch(
        context->host, &lane->watch, state == TCP_LANE_OPEN ? TCP_INPUT_EVENTS : EPOLLOUT);
    return return_or_close(&lane->lane, status, made);
}
