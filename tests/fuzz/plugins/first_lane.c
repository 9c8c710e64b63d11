/* Each end's first lane is a socket pair, with the rig at the far side of it. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "fuzz/plugins/plugin_rig.h"

enum {
    READ_MAX = 64
};

static struct first_lane {
    shunt_lane lane;
    int far_socket;
    bool is_shared; /* so it has that */
    bool has_ended;
} first_lanes[2];

static unsigned connection_count; /* a late packet must not reach a later connection's socket */

static int share_socket(shunt_lane *lane)
{
    struct first_lane *first = (struct first_lane *)lane;
    int pair[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    if (first->is_shared)
        close(first->far_socket);
    *first = (struct first_lane){*lane, pair[1], .is_shared = true};
    return pair[0];
}

shunt_lane *first_lane_open(enum side side)
{
    static const shunt_lane_ops ops = {sizeof ops, .share_socket = share_socket};

    first_lane_close(side);
    connection_count += side == SERVER;
    first_lanes[side].lane = (shunt_lane){&ops, .name = "tcp"};
    return &first_lanes[side].lane;
}

void first_lane_close(enum side side)
{
    if (first_lanes[side].is_shared)
        close(first_lanes[side].far_socket);
    first_lanes[side].is_shared = false;
}

/* No bytes stand for the end of the stream. */
static void write_socket(uint64_t tag, shunt_bytes bytes, int fd)
{
    const struct first_lane *first = &first_lanes[tag % 2];

    (void)fd;
    if (!first->is_shared || tag / 2 != connection_count)
        return;
    if (bytes.size > 0)
        send(first->far_socket, bytes.data, bytes.size, MSG_NOSIGNAL);
    else
        shutdown(first->far_socket, SHUT_WR);
}

static bool read_socket(enum side side)
{
    struct first_lane *first = &first_lanes[side];
    uint8_t bytes[READ_MAX];

    if (!first->is_shared || first->has_ended)
        return false;

    ssize_t size = recv(first->far_socket, bytes, sizeof bytes, 0);
    if (size < 0 && errno == EAGAIN)
        return false;
    first->has_ended = size <= 0;
    packet_send(write_socket, 2 * (uint64_t)connection_count + !side,
                (shunt_bytes){bytes, size > 0 ? (size_t)size : 0}, READ_MAX, -1);
    return true;
}

bool first_lanes_read(void)
{
    bool has_read = read_socket(SERVER);

    return read_socket(CLIENT) || has_read;
}
