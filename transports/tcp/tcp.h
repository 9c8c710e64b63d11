/*
 * The tcp transport: frames on a stream socket, TCP or unix. Each end sends an 8-byte preamble and
 * then frames, each after its size as a little-endian uint32. With the high bit set, that is the
 * size of a payload record, whose bytes follow a uint32 tag.
 */
#ifndef TRANSPORTS_TCP_H
#define TRANSPORTS_TCP_H

#include "descriptors.h"
#include "support.h"

#define TCP_INPUT_EVENTS (EPOLLIN | EPOLLRDHUP)
#define TCP_PREAMBLE "\x89SHUNT\r\n"
#define TCP_PAYLOAD_BIT 0x80000000U

enum {
    TCP_PREAMBLE_SIZE = 8,
    TCP_PREFIX = sizeof(uint32_t),
    TCP_MAX_FRAME = 64 * 1024 - TCP_PREFIX,
    TCP_PAYLOAD_HEADER = TCP_PREFIX + sizeof(uint32_t),
    TCP_MAX_PAYLOAD = 1024 * 1024,
    TCP_UNSENT_LIMIT = 1024 * 1024, /* in the kernel, so that small frames queue behind less */
    TCP_SEND_BUFFER = 192 * 1024,
    TCP_RECEIVE_BUFFER = 256 * 1024, /* also what one connection may deliver in a round */
    TCP_SPARE_BUFFERS = 8,
};

/* Buffers belong to the worker, so that an idle connection has none. */
struct tcp_context {
    shunt_host *host;
    /* Reading the last active socket directly spares the epoll_wait() before each recv(). */
    shunt_poller poller;
    struct tcp_lane *last_active;
    bool was_just_read; /* for an event, so another read would only hold up the answer */
    unsigned streak;    /* of the poller's reads from it that found something */
    uint8_t *spares[TCP_SPARE_BUFFERS];
    size_t spare_count;
    uint8_t *unused[TCP_SPARE_BUFFERS]; /* spares that no lane has needed since `trim` last rang */
    size_t unused_count;
    size_t buffer_count; /* with those that lanes have */
    shunt_alarm trim;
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
    bool carries_bytes; /* of another protocol, with no preamble and no prefixes */
    bool is_paused;
    bool is_shared;      /* its socket is to outlive it */
    bool is_only_polled; /* it is the last active lane, and busy */

    uint8_t *out; /* only while there is something to send */
    size_t out_size, out_sent;
    uint8_t *rest; /* what the socket did not take of a payload record; it goes before `out` */
    size_t rest_size, rest_sent;
    bool has_sent_preamble;
    bool is_socket_full, wants_room;
    int send_error; /* reported by the reading side, after what has come in */
    struct fd_queue fds_to_pass, passed_fds;
    bool is_checking_silence; /* from a send until all is acknowledged */
    shunt_alarm silence_check;

    size_t preamble_seen;
    uint8_t prefix[TCP_PAYLOAD_HEADER]; /* the first bytes of a header that a read cut short */
    size_t prefix_size;
    uint8_t *partial; /* a frame that a read cut short */
    size_t partial_size, partial_filled;
    size_t payload_left; /* of the record that is coming in */
    uint32_t payload_tag;
    unsigned short_reads; /* how many more reads expect a payload; not zero amid one */
};

static inline struct tcp_lane *tcp_lane_of(shunt_lane *base)
{
    return container_of(base, struct tcp_lane, lane);
}

static inline shunt_time tcp_keepalive(shunt_host *host)
{
    return host->setting_number(host, "SHUNT_KEEPALIVE");
}

/* Closing then discards what is queued, and leaves nothing in TIME-WAIT. */
static inline void tcp_reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

extern const shunt_transport tcp_transport;

/* Takes over the socket, on failure too. */
shunt_status tcp_lane_new(struct tcp_context *context, int fd, const struct sockaddr_storage *peer,
                          enum tcp_state state, shunt_lane **lane);

/* Sets the last error for a connect() that failed with errno `number`. */
shunt_status tcp_explain_connect(shunt_host *host, int number);

/* The context's poller. */
unsigned tcp_poll_last_active(shunt_poller *poller);
bool tcp_arm_last_active(shunt_poller *poller);

void tcp_lane_fail(struct tcp_lane *lane, const char *why, bool fault);

void *tcp_reserve(shunt_lane *lane, size_t size, size_t *room);
void tcp_commit(shunt_lane *lane, size_t size);
void *tcp_reserve_bytes(shunt_lane *lane, size_t size, size_t *room);
void tcp_commit_bytes(shunt_lane *lane, size_t size);
void tcp_flush(shunt_lane *lane);
bool tcp_drained(shunt_lane *lane);
bool tcp_holds_frames(shunt_lane *lane);
bool tcp_send_fd(shunt_lane *lane, int fd);
size_t tcp_send_payload(shunt_lane *lane, uint32_t tag, const shunt_segment *segments,
                        size_t count);

/* False if the socket cannot be watched. It has then been shut down, as a read will find. */
bool tcp_update_watch(struct tcp_lane *lane);

/* The socket has room again, or has just connected. */
void tcp_resume_sending(struct tcp_lane *lane);
void tcp_drop_unsent(struct tcp_lane *lane);

/* Reads a bounded amount and delivers it. False if there was nothing. */
bool tcp_receive(struct tcp_lane *lane);

shunt_status tcp_listen(void *context, const struct sockaddr *address, socklen_t length,
                        shunt_listener **listener);

/* Listens on a copy of a listening socket's descriptor, and leaves the socket to its owner. */
shunt_status tcp_listen_inherited(void *context, int fd, shunt_listener **listener);

/* As `listen`, but gives a unix socket's file this mode, unless that is 0. */
shunt_status tcp_listen_with_mode(void *context, const struct sockaddr *address, socklen_t length,
                                  mode_t mode, shunt_listener **listener);

void tcp_pause(shunt_listener *listener, bool paused);
void tcp_unlisten(shunt_listener *listener);

/* An arrival is its descriptor, plus one so that it is never NULL. */
static inline void *incoming_of(int fd)
{
    return (void *)((uintptr_t)fd + 1);
}

static inline int descriptor_of(void *incoming)
{
    return (int)((uintptr_t)incoming - 1);
}

#endif
