/* Both ends of an rdma bulk lane on one worker, with the test in the place of the runtime. */
#ifndef TESTS_RDMA_BULK_ENDS_H
#define TESTS_RDMA_BULK_ENDS_H

#include <dlfcn.h>
#include <stdarg.h>

/* The runtime and the transports each have their own. */
#define min_size runtime_min_size
#include "worker/worker.h"
#undef min_size

#include "rdma/bulk/grants.h"
#include "support/fixture.h"

enum {
    SIZE = 20000,
    MARGIN = 100,
    NOTES_MAX = 4 * RC_BULK_QPS_MAX
};

/* What the granted bytes lie in. Any other number is a region like EXACT_REGION. */
enum {
    NO_REGION,
    EXACT_REGION, /* its keys are windows, once there is a QP */
    LARGER_REGION
};

struct end {
    shunt_bulk_link link;
    void *context;
    struct rc_bulk *bulk;
    bool is_connected;
    struct rc_note notes[NOTES_MAX]; /* that it has sent */
    size_t note_count;
    char told[WHY_MAX];
    bool is_released_peer; /* its wishes and notes lack their ends */
};

struct piece {
    struct end *sender, *receiver;
    shunt_segment source, sink;
    shunt_grant grant;
    struct rc_ticket ticket;
    size_t ticket_size;
    shunt_status granting; /* WOULD_BLOCK until the lane has said */
    bool is_retiring;
    const shunt_allocation *sources[SHUNT_SPAN_MAX], *sinks[1];
    shunt_fetch fetch;
    unsigned ends;
    shunt_status status;
    char error[WHY_MAX];
};

static const shunt_transport *rdma;
static const shunt_bulk_ops *ops;
static shunt_worker *worker;
static struct end client_end, server_end;
static void (*tamper)(struct rc_note *note);
static uint8_t source[SIZE + 2 * MARGIN], sink[SIZE + 2 * MARGIN];

/* ---- The two ends ---- */

static inline bool queue_note(shunt_bulk_link *link, const void *data, size_t size, int fd)
{
    struct end *end = container_of(link, struct end, link);

    CHECK(fd == -1 && size == sizeof *end->notes && end->note_count < NOTES_MAX);
    memcpy(&end->notes[end->note_count++], data, size);
    return true;
}

SHUNT_PRINTF(3, 4)
static inline void keep_telling(shunt_bulk_link *link, shunt_log_level level, const char *format,
                                ...)
{
    va_list args;

    (void)level;
    va_start(args, format);
    vsnprintf(container_of(link, struct end, link)->told, WHY_MAX, format, args);
    va_end(args);
}

static inline void ignore_rail(shunt_bulk_link *link, const char *port, const char *peer,
                               shunt_rail_state state, uint64_t sent, uint64_t received)
{
    (void)link, (void)port, (void)peer, (void)state, (void)sent, (void)received;
}

static inline void deliver(struct end *from, struct end *to)
{
    for (size_t i = 0; i < from->note_count; i++) {
        if (tamper)
            tamper(&from->notes[i]);
        CHECK(from->notes[i].index == RC_TWO_WAY || !to->is_released_peer);
        ops->note(to->bulk, (const uint8_t *)&from->notes[i],
                  from->is_released_peer ? offsetof(struct rc_note, index) : sizeof *from->notes,
                  -1);
    }
    from->note_count = 0;
}

static inline void deliver_notes(void)
{
    while (client_end.note_count + server_end.note_count > 0) {
        deliver(&client_end, &server_end);
        deliver(&server_end, &client_end);
    }
}

static inline void on_writable(shunt_lane *lane)
{
    ((struct end *)lane->owner)->is_connected = true;
}

static inline void on_failed(shunt_lane *lane, const char *why, bool fault)
{
    (void)lane, (void)fault;
    test_fail(__FILE__, __LINE__, "a message lane failed: %s", why);
}

static inline void own(struct end *end, shunt_lane *lane)
{
    static const shunt_lane_events events = {
        .size = sizeof events, .writable = on_writable, .failed = on_failed};

    lane->owner = end;
    lane->events = &events;
    end->link = (shunt_bulk_link){.size = sizeof end->link,
                                  .is_client = end == &client_end,
                                  .lane = lane,
                                  .send_note = queue_note,
                                  .tell = keep_telling,
                                  .count_rail = ignore_rail};
}

static inline void on_arrived(shunt_listener *listener, void *incoming)
{
    shunt_lane *lane;

    (void)listener;
    CHECK_OK(rdma->cm->adopt(server_end.context, incoming, &lane));
    own(&server_end, lane);
}

static inline void connect_ends(void)
{
    struct sockaddr_in address = {AF_INET, 0, {inet_addr("10.77.0.1")}, {0}};
    void *plugin = dlopen(BUILD_FOLDER "/lib/shunt/libshunt-rdma.so", RTLD_NOW);
    shunt_listener *listener;
    shunt_lane *lane;

    CHECK(plugin && (rdma = dlsym(plugin, "shunt_plugin")));
    ops = rdma->bulk;
    setenv("SHUNT_DEVICES", "rxe0", 0); /* one rail, unless the test wants more */
    CHECK_OK(shunt_worker_new(NULL, &worker));
    CHECK_OK(rdma->open(&worker->host, &client_end.context));
    CHECK_OK(rdma->open(&worker->host, &server_end.context));
    CHECK_OK(rdma->cm->listen(server_end.context, (struct sockaddr *)&address, sizeof address,
                              &listener));
    listener->arrived = on_arrived;
    CHECK_OK(rdma->cm->connect(client_end.context, (struct sockaddr *)&listener->address,
                               sizeof address, &lane));
    own(&client_end, lane);
    AWAIT(worker, client_end.is_connected && server_end.is_connected);
    rdma->cm->unlisten(listener);
    CHECK_OK(ops->open(client_end.context, &client_end.link, (void **)&client_end.bulk));
    CHECK_OK(ops->open(server_end.context, &server_end.link, (void **)&server_end.bulk));
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = pattern_at(1, i) | 1;
}

static inline void close_end(struct end *end)
{
    ops->close(end->bulk);
    end->link.lane->ops->close(end->link.lane);
    rdma->close(end->context);
}

static inline void close_ends(void)
{
    close_end(&client_end);
    close_end(&server_end);
    shunt_worker_free(worker);
}

/* ---- Pieces ---- */

static inline void on_fetched(shunt_fetch *fetch, shunt_status status)
{
    struct piece *piece = container_of(fetch, struct piece, fetch);

    piece->ends++;
    piece->status = status;
    snprintf(piece->error, sizeof piece->error, "%s", status ? shunt_last_error() : "");
}

static inline void on_granted(shunt_grant *grant, shunt_status status, const uint8_t *ticket,
                              size_t size)
{
    struct piece *piece = container_of(grant, struct piece, grant);

    piece->granting = status;
    piece->ticket_size = size;
    if (status == SHUNT_OK)
        memcpy(&piece->ticket, ticket, size);
}

static inline void on_retired(shunt_grant *grant)
{
    container_of(grant, struct piece, grant)->is_retiring = false;
}

static inline shunt_allocation allocation_of(uint64_t region)
{
    if (region == LARGER_REGION)
        return (shunt_allocation){source, sizeof source, .region = region, .is_shareable = true};
    return region ? (shunt_allocation){source + MARGIN, SIZE, .region = region}
                  : (shunt_allocation){0};
}

static inline void prepare(struct piece *piece, struct end *sender, uint64_t region)
{
    *piece = (struct piece){
        .sender = sender,
        .receiver = sender == &client_end ? &server_end : &client_end,
        .source = {source + MARGIN, SIZE},
        .sink = {sink + MARGIN, SIZE},
        .grant = {.from = {&piece->source, 1, SIZE, allocation_of(region)},
                  .granted = on_granted,
                  .retired = on_retired},
        .fetch = {.into = {&piece->sink, 1, SIZE, {0}}, .done = on_fetched},
    };
    piece->grant.allocations = piece->sources;
    piece->fetch.allocations = piece->sinks;
    piece->sinks[0] = &piece->fetch.into.allocation;
    for (size_t i = 0; i < SHUNT_SPAN_MAX; i++)
        piece->sources[i] = &piece->grant.from.allocation;
}

static inline shunt_status wish_and_grant(struct piece *piece)
{
    uint8_t wish[SHUNT_WISH_MAX], ticket[SHUNT_TICKET_MAX];
    size_t wish_size;

    CHECK_OK(ops->wish(piece->receiver->bulk, &piece->fetch.into, wish, &wish_size));
    wish_size -= piece->receiver->is_released_peer ? sizeof(struct rc_wish_end) : 0;
    deliver_notes();

    size_t size = 0;
    shunt_status status =
        ops->grant(piece->sender->bulk, &piece->grant, wish, wish_size, ticket, &size);
    on_granted(&piece->grant, status, ticket, size);
    AWAIT(worker, (deliver_notes(), piece->granting != SHUNT_WOULD_BLOCK));
    return piece->granting;
}

static inline void grant(struct piece *piece, struct end *sender, uint64_t region)
{
    prepare(piece, sender, region);
    CHECK_OK(wish_and_grant(piece));
    CHECK_EQUAL(piece->grant.size, SIZE);
}

static inline shunt_status start_fetch(struct piece *piece)
{
    memset(sink, 0, sizeof sink);
    piece->ends = 0;
    return ops->fetch(piece->receiver->bulk, &piece->fetch, (const uint8_t *)&piece->ticket,
                      piece->ticket_size);
}

static inline shunt_status await_fetch(struct piece *piece)
{
    AWAIT(worker, (deliver_notes(), piece->ends));
    CHECK_EQUAL(piece->ends, 1);
    return piece->status;
}

static inline shunt_status fetch(struct piece *piece)
{
    CHECK_OK(start_fetch(piece));
    return await_fetch(piece);
}

/* As when the sender needs its memory back at once. */
static inline void revoke_grant(struct piece *piece)
{
    ops->revoke(piece->sender->bulk, &piece->grant);
}

/* As after a DONE. */
static inline void end_grant(struct piece *piece)
{
    piece->grant.was_fetched = piece->ends && piece->status == SHUNT_OK;
    piece->is_retiring = ops->retire(piece->sender->bulk, &piece->grant);
    AWAIT(worker, (deliver_notes(), !piece->is_retiring));
    ops->revoke(piece->sender->bulk, &piece->grant);
}

static inline const struct rc_grant *inner_grant(const struct piece *piece)
{
    return (const struct rc_grant *)(uintptr_t)piece->grant.transport_state[0];
}

static inline bool is_blank(const uint8_t *bytes, size_t size)
{
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static inline void check_carries(struct piece *piece, struct end *sender, uint64_t region)
{
    grant(piece, sender, region);
    CHECK_OK(fetch(piece));
    CHECK(memcmp(sink + MARGIN, source + MARGIN, SIZE) == 0);
    CHECK(is_blank(sink, MARGIN) && is_blank(sink + MARGIN + SIZE, MARGIN));
    CHECK_TEXT(piece->fetch.way, "rdma_read");
    end_grant(piece);
}

#endif
