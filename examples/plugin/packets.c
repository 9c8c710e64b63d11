/*
 * A whole transport, built outside Shunt: packets://HOST:PORT carries calls over a unix
 * SOCK_SEQPACKET socket, one frame a packet. It is an upgrade: Shunt connects by TCP, the server
 * offers a socket's name, and the client joins it. Bulk then travels as frames.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#include <shunt/transport.h>

enum {
    MAX_FRAME = 32 * 1024,
    FRAMES_PER_TURN = 16, /* so that one busy peer cannot keep the worker */
};

struct lane {
    shunt_lane base; /* first, so that a pointer to it is a pointer to this */
    shunt_host *host;
    shunt_watch watch;
    bool is_connected, wants_room;
    size_t unsent; /* the size of the frame in `out` that the socket has not taken yet */
    uint8_t out[MAX_FRAME];
};

static struct lane *lane_of(shunt_watch *watch)
{
    return (struct lane *)(void *)((char *)watch - offsetof(struct lane, watch));
}

static void close_socket(struct lane *lane)
{
    lane->is_connected = false;
    if (lane->watch.fd < 0)
        return;
    lane->host->unwatch(lane->host, &lane->watch);
    shutdown(lane->watch.fd, SHUT_RDWR); /* a child that is being spawned may hold a copy */
    close(lane->watch.fd);
    lane->watch.fd = -1;
}

static void fail(struct lane *lane, const char *why, bool is_fault)
{
    close_socket(lane);
    lane->base.events->failed(&lane->base, why, is_fault);
}

/*
 * ---- Sending. These must raise no event, so a failure is left for the reading side to find. ----
 */

static void send_unsent(struct lane *lane)
{
    bool is_full = send(lane->watch.fd, lane->out, lane->unsent, MSG_NOSIGNAL) < 0;

    if (is_full && errno != EAGAIN)
        shutdown(lane->watch.fd, SHUT_RDWR);
    if (!is_full)
        lane->unsent = 0;
    if (lane->host->watch(lane->host, &lane->watch, is_full ? EPOLLIN | EPOLLOUT : EPOLLIN) !=
        SHUNT_OK)
        shutdown(lane->watch.fd, SHUT_RDWR);
}

static void *reserve(shunt_lane *base, size_t size, size_t *room)
{
    struct lane *lane = (struct lane *)base;

    (void)size;
    if (!lane->is_connected || lane->unsent > 0) {
        lane->wants_room = true;
        return NULL;
    }
    *room = sizeof lane->out;
    return lane->out;
}

static void commit(shunt_lane *base, size_t size)
{
    struct lane *lane = (struct lane *)base;

    lane->unsent = size;
    send_unsent(lane);
}

static void flush(shunt_lane *base)
{
    (void)base; /* each frame leaves as it is committed */
}

static bool holds_frames(shunt_lane *base)
{
    return ((struct lane *)base)->unsent > 0;
}

static bool is_drained(shunt_lane *base)
{
    return !holds_frames(base);
}

static void close_lane(shunt_lane *base)
{
    close_socket((struct lane *)base);
    free(base);
}

/* ---- Events ---- */

static void receive_frames(struct lane *lane)
{
    uint8_t frame[MAX_FRAME];

    for (int i = 0; i < FRAMES_PER_TURN && lane->is_connected; i++) {
        ssize_t size = recv(lane->watch.fd, frame, sizeof frame, MSG_TRUNC);

        if (size < 0 && errno == EAGAIN)
            return;
        if (size < 0 && errno == ECONNRESET)
            continue; /* the frames that it sent before closing come after this */
        if (size <= 0)
            fail(lane, "it closed the connection, or its process ended", false);
        else if (size > MAX_FRAME)
            fail(lane, "it broke the protocol: a frame is too large", true);
        else
            lane->base.events->frame(&lane->base, frame, (size_t)size);
    }
}

static void on_ready(shunt_watch *watch, uint32_t events)
{
    struct lane *lane = lane_of(watch);

    if (lane->unsent > 0 && (events & EPOLLOUT))
        send_unsent(lane);
    if (lane->wants_room && lane->unsent == 0) {
        lane->wants_room = false;
        lane->base.events->writable(&lane->base);
    }
    receive_frames(lane);
}

/* Shunt makes whoever comes prove that it is the client. */
static void on_client(shunt_watch *watch, uint32_t events)
{
    struct lane *lane = lane_of(watch);
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    (void)events;
    if (fd < 0 && errno == EAGAIN)
        return;
    close_socket(lane);
    *watch = (shunt_watch){.fd = fd, .ready = on_ready};
    lane->is_connected = fd >= 0 && lane->host->watch(lane->host, watch, EPOLLIN) == SHUNT_OK;
    if (!lane->is_connected)
        fail(lane, "its socket could not be accepted", true);
}

/* ---- Meeting ---- */

static struct lane *new_lane(shunt_host *host, void (*ready)(shunt_watch *watch, uint32_t events))
{
    static const shunt_lane_ops ops = {.size = sizeof ops,
                                       .reserve = reserve,
                                       .commit = commit,
                                       .flush = flush,
                                       .drained = is_drained,
                                       .holds_frames = holds_frames,
                                       .close = close_lane};
    struct lane *lane = calloc(1, sizeof *lane);

    if (!lane)
        return NULL;
    lane->base = (shunt_lane){.ops = &ops, .max_frame = MAX_FRAME, .name = "packets"};
    lane->host = host;
    lane->watch.fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    lane->watch.ready = ready;
    return lane;
}

static shunt_status hand_over(shunt_host *host, struct lane *lane, bool has_worked,
                              shunt_lane **made)
{
    shunt_status status = has_worked ? host->watch(host, &lane->watch, EPOLLIN)
                                     : host->system_error(errno, "cannot set up a packet socket");

    if (status == SHUNT_OK)
        *made = &lane->base;
    else if (lane)
        close_lane(&lane->base);
    return status;
}

/* Binding to no name makes the kernel choose an abstract one, which is the offer. */
static shunt_status offer(void *host, const shunt_peer *peer, uint8_t bytes[SHUNT_OFFER_MAX],
                          size_t *size, shunt_lane **made)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t length = sizeof address;

    if (peer->net_namespace == SHUNT_MATCH_DIFFERENT)
        return ((shunt_host *)host)
            ->error(SHUNT_UNAVAILABLE, "the two ends share no network namespace");

    struct lane *lane = new_lane(host, on_client);
    bool listens = lane &&
                   bind(lane->watch.fd, (struct sockaddr *)&address, sizeof(sa_family_t)) == 0 &&
                   listen(lane->watch.fd, 1) == 0 &&
                   getsockname(lane->watch.fd, (struct sockaddr *)&address, &length) == 0;
    *size = length - offsetof(struct sockaddr_un, sun_path);
    memcpy(bytes, address.sun_path, *size);
    return hand_over(host, lane, listens, made);
}

/* The offer is a stranger's, and must not lead to just any socket on this host. */
static shunt_status join(void *host, const shunt_peer *peer, const uint8_t *bytes, size_t size,
                         shunt_lane **made)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    (void)peer;
    if (size != 6 || bytes[0] != '\0')
        return ((shunt_host *)host)
            ->error(SHUNT_INVALID_ARGUMENT, "the offer is no name that the kernel chose");
    memcpy(address.sun_path, bytes, size);

    struct lane *lane = new_lane(host, on_ready);
    if (lane)
        lane->is_connected =
            connect(lane->watch.fd, (struct sockaddr *)&address,
                    (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size)) == 0;
    return hand_over(host, lane, lane && lane->is_connected, made);
}

/* Lanes share nothing, so the host's table can serve as a worker's context. */
static shunt_status open_context(shunt_host *host, void **context)
{
    *context = host;
    return SHUNT_OK;
}

static void close_context(void *context)
{
    (void)context;
}

static const shunt_upgrade_ops upgrade = {.size = sizeof upgrade, .offer = offer, .join = join};

const shunt_transport shunt_plugin = {
    .size = sizeof shunt_plugin,
    .abi = SHUNT_TRANSPORT_ABI,
    .name = "packets",
    .open = open_context,
    .close = close_context,
    .upgrade = &upgrade,
};
