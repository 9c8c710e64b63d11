/*
 * The tcp transport: frames on a stream socket, TCP or unix. Each end sends an 8-byte preamble and
 * then frames, each after its size as a little-endian uint32.
 */
#ifndef TRANSPORTS_TCP_H
#define TRANSPORTS_TCP_H

#include "support.h"

#define TCP_PREAMBLE "\x89SHUNT\r\n"

enum {
    TCP_PREAMBLE_SIZE = 8,
    TCP_PREFIX = sizeof(uint32_t),
    TCP_MAX_FRAME = 64 * 1024 - TCP_PREFIX,
    TCP_SEND_BUFFER = 192 * 1024,
    TCP_RECEIVE_BUFFER = 256 * 1024, /* also what one connection may deliver in a round */
    TCP_SPARE_BUFFERS = 8,
};

/* Buffers belong to the worker, so that an idle connection has none. */
struct tcp_context {
    shunt_host *host;
    /* Reading the last active socket directly spares the epoll_wait() before each recv(). */
    shunt_poller poller;
    struct tcp_lane *favourite;
    uint8_t *spares[TCP_SPARE_BUFFERS];
    size_t spare_count;
    uint8_t received[TCP_RECEIVE_BUFFER];
};

enum tcp_state {
    TCP_LANE_CONNECTING,
    TCP_LANE_OPEN,
    TCP_LANE_FAILED
};

struct tcp_lane {
    shunt_lane lane;
    struct tcp_context *context;
    shunt_watch watch;
    enum tcp_state state;
    bool is_unix;

    uint8_t *out; /* only while there is something to send */
    size_t out_size, out_sent;
    bool has_sent_preamble;
    bool is_socket_full, wants_room;
    int send_error; /* reported by the reading side, after what has come in */
    int fd_to_pass, passed_fd;

    size_t preamble_seen;
    uint8_t prefix[TCP_PREFIX]; /* the first bytes of a size that a read cut short */
    size_t prefix_size;
    uint8_t *partial; /* a frame that a read cut short */
    size_t partial_size, partial_filled;
};

extern const shunt_transport tcp_transport;

/* Takes over the socket, on failure too. */
shunt_status tcp_lane_new(struct tcp_context *context, int fd, const struct sockaddr_storage *peer,
                          enum tcp_state state, shunt_lane **lane);

/* Sets the last error for a connect() that failed with errno `number`. */
shunt_status tcp_explain_connect(shunt_host *host, int number);

void tcp_lane_fail(struct tcp_lane *lane, const char *why, bool fault);

/* Reads once and delivers the frames. False if there was nothing. */
bool tcp_receive(struct tcp_lane *lane);

shunt_status tcp_listen(void *context, const struct sockaddr *address, socklen_t length,
                        shunt_listener **listener);
void tcp_pause(shunt_listener *listener, bool paused);
void tcp_unlisten(shunt_listener *listener);

/* An arrival is its descriptor. */
static inline void *incoming_of(int fd)
{
    return (void *)(intptr_t)(fd + 1);
}

static inline int descriptor_of(void *incoming)
{
    return (int)(intptr_t)incoming - 1;
}

#endif
