#include "shm/lane.h"

#include <sys/mman.h>

enum {
    BYTES_PER_POLL = 16 * 1024,
    LINES_AHEAD = 4,        /* claimed for writing, so that a burst does not wait for each line */
    FETCH_AHEAD_MAX = 2048, /* of a frame; past that the processor's own guesses do as well */
    CLAIM_AHEAD_MAX = 256,  /* for an answer; more would hold up the reading */
    TRIM_ABOVE = 16 * 1024, /* of traffic, which bounds the pages that it has touched */
    READS_FOR_FD = 16,      /* more than an honest peer's wake-ups can need */
};

enum {
    BATCHED_MAX = 512,     /* the size of a frame that may begin a batch */
    BATCH_ROOM_MAX = 23,   /* frames behind the first */
    STREAK_PER_FRAME = 32, /* how many must have been read without a break, for each of those */
};

#define TRIM_AFTER SHUNT_SECOND

static struct shm_lane *lane_of(shunt_lane *base)
{
    return container_of(base, struct shm_lane, lane);
}

/*
 * The sleeper sets `wake_for`, fences, and looks at the rings; the waker changes a ring, fences,
 * and looks at `wake_for`. So one of the two sees what the other did.
 */
static inline void wake_peer(struct shm_lane *lane, uint32_t reason)
{
    full_fence();
    if (unlikely(atomic_load_explicit(lane->peer_wake_for, memory_order_relaxed) & reason) &&
        atomic_exchange(lane->peer_wake_for, 0))
        send(lane->socket.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void start_polling(struct shm_lane *lane)
{
    lane->is_polled = true;
    atomic_store_explicit(lane->own_wake_for, 0, memory_order_relaxed);
    lane->host->activate(lane->host, &lane->poller);
}

/* ---- Sending ---- */

static inline void *grant(struct shm_lane *lane, size_t *room)
{
    *room = min_size(ring_room(&lane->out) - RING_PREFIX, lane->lane.max_frame);
    return lane->out.at + RING_PREFIX;
}

__attribute__((noinline)) static void *reserve_slowly(struct shm_lane *lane, size_t size,
                                                      size_t *room)
{
    if (!lane->is_open)
        return NULL;
    if (ring_make_room(&lane->out, size)) {
        lane->has_unflushed = true; /* there may be padding to read */
        return grant(lane, room);
    }
    lane->wanted_room = size;
    if (!lane->is_polled)
        start_polling(lane);
    return NULL;
}

static void *shm_reserve(shunt_lane *base, size_t size, size_t *room)
{
    struct shm_lane *lane = lane_of(base);

    if (unlikely(ring_room(&lane->out) < RING_PREFIX + size))
        return reserve_slowly(lane, size, room);
    return grant(lane, room);
}

static inline void end_batch(struct shm_lane *lane)
{
    if (unlikely(lane->batch_room)) {
        lane->batch_room = 0;
        ring_publish(lane->batch_head);
    }
}

/*
 * A reader that keeps up polls each line while it is being written, which costs the writer a
 * transfer between cores for every frame. So an end that never runs out of frames to answer
 * publishes small answers in batches. These grow slowly, and one that starves the peer soon leaves
 * this end with an empty ring, which starts them afresh.
 */
static void shm_commit(shunt_lane *base, size_t size)
{
    struct shm_lane *lane = lane_of(base);
    struct ring_record record = ring_add(&lane->out, size);

    __builtin_prefetch(lane->out.at + LINES_AHEAD * (size_t)RING_LINE, 1);
    lane->has_unflushed = true;
    if (size > RING_LINE - RING_PREFIX)
        for (size_t line = 1; line < LINES_AHEAD; line++)
            __builtin_prefetch(lane->out.at + (LINES_AHEAD + line) * (size_t)RING_LINE, 1);
    if (lane->batch_room > 0) {
        ring_publish(record);
        if (--lane->batch_room == 0)
            ring_publish(lane->batch_head);
    } else if (lane->streak >= STREAK_PER_FRAME && size <= BATCHED_MAX) {
        lane->batch_head = record;
        lane->batch_room = (unsigned)min_size(lane->streak / STREAK_PER_FRAME, BATCH_ROOM_MAX);
    } else {
        ring_publish(record);
    }
}

/* Whoever sends is likely to get an answer, so it polls. */
static void shm_flush(shunt_lane *base)
{
    struct shm_lane *lane = lane_of(base);

    if (unlikely(!lane->has_unflushed || !lane->is_open))
        return;
    lane->has_unflushed = false;
    end_batch(lane);
    if (unlikely(!lane->is_polled))
        start_polling(lane);
    wake_peer(lane, WAKE_FOR_FRAMES);
}

/* ---- Receiving ---- */

/* A writer without room has a third of a ring outstanding, so every eighth is often enough. */
static inline void release_frames(struct shm_lane *lane)
{
    uint64_t position = ring_position(&lane->in);

    ring_release(&lane->in);
    if (unlikely(position - lane->announced >= lane->in.size / 8)) {
        lane->announced = position;
        wake_peer(lane, WAKE_FOR_ROOM);
    }
}

/* Asks at once for what would be missed in turn: its other lines, the next record, the answer. */
static inline void prefetch_for(const struct shm_lane *lane, const uint8_t *frame, size_t size)
{
    for (size_t at = RING_LINE; at < min_size(size + RING_LINE, FETCH_AHEAD_MAX); at += RING_LINE)
        __builtin_prefetch(frame + at);
    for (size_t at = RING_LINE; at < min_size(size + RING_LINE, CLAIM_AHEAD_MAX); at += RING_LINE)
        __builtin_prefetch(lane->out.at + at, 1);
}

/* A batch ends with the lap, or after about BYTES_PER_POLL. */
__attribute__((noinline)) static unsigned deliver_frames(struct shm_lane *lane)
{
    uintptr_t stop_at = (uintptr_t)lane->in.at + BYTES_PER_POLL;
    const uint8_t *frame;
    enum ring_result result;
    unsigned count = 0;
    size_t size;

    __builtin_prefetch(lane->out.at, 1); /* an answer is likely, and its line is far away */
    size = ring_peek(&lane->in);
    lane->expects_line = size <= RING_LINE - RING_PREFIX;
    if (!lane->expects_line)
        prefetch_for(lane, lane->in.at + RING_PREFIX, size);
    lane->streak = lane->last_streak;
    while ((result = ring_read(&lane->in, &frame, &size)) == RING_FRAME) {
        lane->lane.events->frame(&lane->lane, frame, size);
        lane->streak++;
        count++;
        if (unlikely((uintptr_t)lane->in.at >= stop_at))
            break;
    }
    lane->last_streak = result == RING_EMPTY ? 0 : lane->streak;
    lane->streak = 0;
    end_batch(lane);
    lane->has_heard |= count > 0;
    release_frames(lane);
    if (unlikely(result == RING_CORRUPT))
        shm_lane_fail(lane, "it broke the protocol: a record overruns its ring", true);
    return count + (result == RING_SKIPPED || result == RING_CORRUPT);
}

static bool has_wanted_room(struct shm_lane *lane)
{
    return unlikely(lane->wanted_room) && ring_fits(&lane->out, lane->wanted_room);
}

static unsigned shm_poll(shunt_poller *poller)
{
    struct shm_lane *lane = container_of(poller, struct shm_lane, poller);
    unsigned work = 0;

    if (has_wanted_room(lane)) {
        lane->wanted_room = 0;
        lane->lane.events->writable(&lane->lane);
        work++;
    }
    /* The look for a second record would miss, and hold back the answer to the first. */
    if (lane->expects_line)
        __builtin_prefetch(lane->in.at + RING_LINE);
    return ring_has_record(&lane->in) && !lane->is_paused ? work + deliver_frames(lane) : work;
}

static void shm_pause(shunt_lane *base, bool paused)
{
    lane_of(base)->is_paused = paused;
}

static unsigned shm_poll_for_proof(shunt_poller *poller)
{
    struct shm_lane *lane = container_of(poller, struct shm_lane, poller);
    unsigned work = shm_poll(poller);

    if (lane->has_heard) {
        watch_close(lane->host, &lane->name);
        poller->poll = shm_poll;
    }
    return work;
}

static uint64_t traffic(const struct shm_lane *lane)
{
    return ring_position(&lane->in) + ring_position(&lane->out);
}

static void trim_later(struct shm_lane *lane)
{
    lane->is_trim_due = true;
    lane->traffic_when_idle = traffic(lane);
    lane->host->alarm_start(lane->host, &lane->trim, TRIM_AFTER);
}

static bool shm_arm(shunt_poller *poller)
{
    struct shm_lane *lane = container_of(poller, struct shm_lane, poller);

    atomic_store_explicit(lane->own_wake_for,
                          WAKE_FOR_FRAMES | (lane->wanted_room ? WAKE_FOR_ROOM : 0),
                          memory_order_relaxed);
    full_fence();
    if (ring_has_record(&lane->in) || has_wanted_room(lane)) {
        atomic_store_explicit(lane->own_wake_for, 0, memory_order_relaxed);
        return false;
    }
    lane->is_polled = false;
    if (!lane->is_trim_due && traffic(lane) - lane->traffic_when_trimmed > TRIM_ABOVE)
        trim_later(lane);
    return true;
}

/* An idle connection gives its pages back. Only its writer may discard what a ring holds. */
static void trim(shunt_alarm *alarm)
{
    struct shm_lane *lane = container_of(alarm, struct shm_lane, trim);
    size_t size = lane->region.ring_size;

    lane->is_trim_due = false;
    if (lane->is_polled || size < (size_t)sysconf(_SC_PAGESIZE))
        return;
    if (traffic(lane) != lane->traffic_when_idle) {
        trim_later(lane);
        return;
    }
    madvise(lane->out.start, size, ring_is_drained(&lane->out) ? MADV_REMOVE : MADV_DONTNEED);
    madvise(lane->in.start, size, MADV_DONTNEED);
    lane->traffic_when_trimmed = traffic(lane);
}

/* ---- The socket ---- */

/* Reads wake-ups, up to and with the first descriptor. */
static ssize_t read_socket(struct shm_lane *lane)
{
    char wake_ups[64];
    ssize_t size = receive_into_queue(lane->socket.fd, &(struct iovec){wake_ups, sizeof wake_ups},
                                      1, &lane->passed_fds);

    lane->is_flooded |= size < 0 && errno == ETOOMANYREFS;
    return size;
}

static bool shm_send_fd(shunt_lane *base, int fd)
{
    struct shm_lane *lane = lane_of(base);

    if (!lane->is_open)
        return false;

    uint32_t taken = atomic_load_explicit(&region_end(&lane->region, !lane->end)->fds_taken,
                                          memory_order_relaxed);
    if (lane->fds_sent - taken >= FDS_AHEAD_MAX || send_with_fd(lane->socket.fd, "", 1, fd) != 1)
        return false;
    lane->fds_sent++;
    close(fd);
    return true;
}

/* A descriptor is in the socket before its frame is in the ring, but the ring is polled first. */
static int shm_take_fd(shunt_lane *base)
{
    struct shm_lane *lane = lane_of(base);

    for (int i = 0; i < READS_FOR_FD && lane->is_open && lane->passed_fds.count == 0; i++) {
        if (read_socket(lane) <= 0)
            break;
        start_polling(lane); /* that may have been a wake-up */
    }
    if (lane->passed_fds.count == 0)
        return -1;
    atomic_store_explicit(&region_end(&lane->region, lane->end)->fds_taken, ++lane->fds_taken,
                          memory_order_relaxed);
    return fd_queue_take(&lane->passed_fds);
}

static void on_socket_ready(shunt_watch *watch, uint32_t events)
{
    struct shm_lane *lane = container_of(watch, struct shm_lane, socket);
    ssize_t size = read_socket(lane);

    if (lane->is_flooded) {
        shm_lane_fail(lane, "it broke the protocol: " FD_FLOOD, true);
        return;
    }
    if (!(events & EPOLLHUP) && (size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR)))) {
        start_polling(lane);
        return;
    }
    for (uint64_t end = ring_position(&lane->in) + lane->in.size;
         lane->is_open && ring_position(&lane->in) < end && deliver_frames(lane);)
        continue;
    if (lane->is_open)
        shm_lane_fail(lane, PEER_LEFT, false);
}

/* ---- A lane's life ---- */

/* The memory stays until the close, since a frame in it may still be in use. */
static void shut(struct shm_lane *lane)
{
    lane->is_open = false;
    lane->out.stop = lane->out.at;
    lane->host->deactivate(lane->host, &lane->poller);
    lane->host->alarm_stop(lane->host, &lane->trim);
    if (lane->socket.fd >= 0)
        shutdown(lane->socket.fd, SHUT_RDWR); /* a child that is being spawned may hold a copy */
    watch_close(lane->host, &lane->socket);
}

void shm_lane_fail(struct shm_lane *lane, const char *why, bool fault)
{
    shut(lane);
    lane->lane.events->failed(&lane->lane, why, fault);
}

static void shm_close(shunt_lane *base)
{
    struct shm_lane *lane = lane_of(base);

    shut(lane);
    fd_queue_clear(&lane->passed_fds, close_passed);
    watch_close(lane->host, &lane->name);
    region_unmap(&lane->region);
    free(lane);
}

struct shm_lane *shm_lane_from(shunt_lane *lane)
{
    return lane->ops->close == shm_close ? lane_of(lane) : NULL;
}

struct shm_lane *shm_lane_new(shunt_host *host)
{
    static const shunt_lane_ops ops = {
        .size = sizeof ops,
        .reserve = shm_reserve,
        .commit = shm_commit,
        .flush = shm_flush,
        .close = shm_close,
        .send_fd = shm_send_fd,
        .take_fd = shm_take_fd,
        .pause = shm_pause,
    };
    struct shm_lane *lane = malloc(sizeof *lane);

    if (lane)
        *lane = (struct shm_lane){
            .lane = {&ops, .name = "shm", .passes_descriptors = true},
            .poller = {.poll = shm_poll, .arm = shm_arm},
            .host = host,
            .socket.fd = -1,
            .name.fd = -1,
            .trim.ring = trim,
        };
    return lane;
}

static void ignore_connections(shunt_watch *watch, uint32_t events)
{
    (void)watch, (void)events;
}

shunt_status shm_lane_keep_name(struct shm_lane *lane)
{
    lane->host->unwatch(lane->host, &lane->socket);
    lane->name = (shunt_watch){.fd = lane->socket.fd, .ready = ignore_connections};
    lane->socket.fd = -1;
    lane->poller.poll = shm_poll_for_proof;
    return lane->host->watch(lane->host, &lane->name, 0);
}

shunt_status shm_lane_open(struct shm_lane *lane, unsigned end)
{
    const struct region *region = &lane->region;
    struct region_end *own = region_end(region, end), *peer = region_end(region, !end);

    ring_init(&lane->out, region_ring(region, end), region->ring_size, &peer->consumed, true);
    ring_init(&lane->in, region_ring(region, !end), region->ring_size, &own->consumed, false);
    lane->end = end;
    lane->own_wake_for = &own->wake_for;
    lane->peer_wake_for = &peer->wake_for;
    lane->lane.max_frame = ring_max_frame(&lane->out);
    snprintf(lane->lane.detail, sizeof lane->lane.detail, "rings of %zu KiB",
             region->ring_size / 1024);
    lane->socket.ready = on_socket_ready;
    lane->is_open = true;
    start_polling(lane);
    return lane->host->watch(lane->host, &lane->socket, EPOLLIN);
}
