/* Both ends of a built-in lane on one worker, with the test as their owner. */
#ifndef TESTS_LANE_ENDS_H
#define TESTS_LANE_ENDS_H

/* The runtime and the transports each have their own. */
#define min_size runtime_min_size
#include "worker/worker.h"
#undef min_size

#include "shm/bulk.h"
#include "support/peers.h"
#include "tcp/tcp.h"

struct end {
    shunt_lane *lane;
    unsigned frames, writables;
    void (*on_frame)(struct end *end, const uint8_t *data, size_t size);
    char failure[200];
};

static shunt_worker *worker;
static void *tcp_context, *shm_context;

static inline void note_frame(shunt_lane *lane, const void *data, size_t size)
{
    struct end *end = lane->owner;

    if (end->on_frame)
        end->on_frame(end, data, size);
    end->frames++;
}

static inline void note_writable(shunt_lane *lane)
{
    ((struct end *)lane->owner)->writables++;
}

static inline void note_failure(shunt_lane *lane, const char *why, bool fault)
{
    struct end *end = lane->owner;

    CHECK_TEXT(end->failure, "");
    snprintf(end->failure, sizeof end->failure, "%s%s", fault ? "fault: " : "", why);
}

static const shunt_lane_events plain_events = {.size = sizeof plain_events,
                                               .frame = note_frame,
                                               .writable = note_writable,
                                               .failed = note_failure};

static inline void open_contexts(void)
{
    CHECK_OK(shunt_worker_new(NULL, &worker));
    CHECK_OK(tcp_transport.open(&worker->host, &tcp_context));
    CHECK_OK(shm_transport.open(&worker->host, &shm_context));
}

static inline void close_contexts(void)
{
    tcp_transport.close(tcp_context);
    shm_transport.close(shm_context);
    shunt_worker_free(worker);
}

static inline void own(struct end *end, shunt_lane *lane)
{
    *end = (struct end){.lane = lane};
    lane->owner = end;
    lane->events = &plain_events;
}

static inline void close_end(struct end *end)
{
    end->lane->ops->close(end->lane);
}

static inline void adopt_socket(struct end *end, int fd)
{
    shunt_lane *lane;

    CHECK_OK(tcp_transport.cm->adopt(tcp_context, incoming_of(fd), &lane));
    own(end, lane);
}

static inline void open_unix_pair(struct end *a, struct end *b)
{
    int pair[2];

    CHECK_EQUAL(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    adopt_socket(a, pair[0]);
    adopt_socket(b, pair[1]);
}

static inline void open_shm_pair(struct end *client, struct end *server)
{
    shunt_peer peer = {.size = sizeof peer, .first_lane = &(shunt_lane){0}};
    uint8_t offer[SHUNT_OFFER_MAX];
    shunt_lane *lane;
    size_t size;

    CHECK_OK(shm_transport.upgrade->offer(shm_context, &peer, offer, &size, &lane));
    own(server, lane);
    CHECK_OK(shm_transport.upgrade->join(shm_context, &peer, offer, size, &lane));
    own(client, lane);
    AWAIT(worker, server->lane->max_frame > 0);
}

/* False if the lane is full. */
static inline bool put_frame(struct end *end, const void *data, size_t size)
{
    size_t room;
    void *out = end->lane->ops->reserve(end->lane, size, &room);

    if (!out)
        return false;
    memcpy(out, data, size);
    end->lane->ops->commit(end->lane, size);
    return true;
}

static inline void flush_end(struct end *end)
{
    end->lane->ops->flush(end->lane);
}

#endif
