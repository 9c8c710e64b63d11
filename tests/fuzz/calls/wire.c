/* What lies between the two ends. All that one sends waits here until the script passes it on. */
#include <errno.h>
#include <unistd.h>

/* The runtime and the transports each have their own. */
#define min_size runtime_min_size
#include "worker/worker.h"
#undef min_size

#include "fuzz/calls/call_rig.h"
#include "tcp/tcp.h"

enum {
    QUEUE_MAX = 16, /* items; then the sender's lane is full */
    READ_MAX = 1 << 14
};

struct item {
    struct list link;
    size_t size;
    uint8_t *bytes; /* apart, so that ASan guards both of its ends */
};

struct end {
    shunt_lane lane;
    shunt_poller poller;
    struct end *peer;
    struct list sent; /* by this end */
    size_t sent_count, passed_count;
    bool is_stalled, wants_room, is_failed, is_broken, is_closed;
    int passed_fd; /* for this end to take */
    int socket;    /* on tcp, the far side of this end's socket pair; else -1 */
    uint8_t room[SHUNT_LANE_MIN_FRAME];
};

static struct link {
    struct link *older;
    struct end ends[2]; /* by the direction in which each sends */
} * newest;

static shunt_host *host;
static shunt_listener *listener;
static void *tcp_context; /* NULL unless that is the kind of lane */

/* ---- Queues ---- */

static struct item *first_item(struct end *end)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that a freed item was unlinked. */
    return end->sent_count ? container_of(end->sent.next, struct item, link) : NULL;
}

static void add_item(struct end *end, struct list *before, shunt_bytes bytes, size_t zeros)
{
    struct item *item = malloc(sizeof *item);

    REQUIRE(item);
    *item = (struct item){.size = bytes.size + zeros, .bytes = copy_exactly(bytes, zeros)};
    list_append(before, &item->link);
    end->sent_count++;
}

static void remove_item(struct end *end, struct item *item)
{
    list_remove(&item->link);
    end->sent_count--;
    free(item->bytes);
    free(item);
}

static bool has_room(const struct end *end)
{
    return !end->is_stalled && end->sent_count < QUEUE_MAX;
}

/* ---- A lane of frames ---- */

static struct end *end_of(shunt_lane *lane)
{
    return container_of(lane, struct end, lane);
}

static void *reserve(shunt_lane *lane, size_t size, size_t *room)
{
    struct end *end = end_of(lane);

    REQUIRE(!end->is_closed && size <= lane->max_frame);
    *room = lane->max_frame;
    end->wants_room |= !has_room(end);
    return has_room(end) && !end->is_failed ? end->room : NULL;
}

static void commit(shunt_lane *lane, size_t size)
{
    struct end *end = end_of(lane);

    REQUIRE(!end->is_closed && size <= lane->max_frame);
    add_item(end, &end->sent, (shunt_bytes){end->room, size}, 0);
}

static void flush(shunt_lane *lane)
{
    REQUIRE(!end_of(lane)->is_closed);
}

static void close_lane(shunt_lane *lane)
{
    struct end *end = end_of(lane);

    REQUIRE(!end->is_closed);
    end->is_closed = true;
    host->deactivate(host, &end->poller);
}

static bool send_fd(shunt_lane *lane, int fd)
{
    struct end *peer = end_of(lane)->peer;

    if (peer->passed_fd >= 0)
        return false;
    peer->passed_fd = fd;
    return true;
}

static int take_fd(shunt_lane *lane)
{
    int fd = end_of(lane)->passed_fd;

    end_of(lane)->passed_fd = -1;
    return fd;
}

static unsigned poll_end(shunt_poller *poller)
{
    struct end *end = container_of(poller, struct end, poller), *peer = end->peer;
    shunt_lane *lane = &end->lane;
    unsigned work = 0;

    if (end->is_failed || !lane->events)
        return 0;
    if (end->wants_room && has_room(end)) {
        end->wants_room = false;
        lane->events->writable(lane);
        work++;
    }
    for (struct item *item; peer->passed_count && (item = first_item(peer)); work++) {
        peer->passed_count--;
        lane->events->frame(lane, item->bytes, item->size);
        remove_item(peer, item);
    }
    peer->passed_count = 0;
    if (end->is_broken || (peer->is_closed && !peer->sent_count)) {
        end->is_failed = true;
        lane->events->failed(lane, "it closed the connection", false);
        work++;
    }
    return work;
}

static bool refuse_to_arm(shunt_poller *poller)
{
    (void)poller;
    return false;
}

static void add_link(const char *name)
{
    static const shunt_lane_ops ops = {
        sizeof ops,         reserve,           commit, flush, .close = close_lane,
        .send_fd = send_fd, .take_fd = take_fd};
    struct link *link = malloc(sizeof *link);

    REQUIRE(link);
    for (unsigned i = 0; i < 2; i++) {
        link->ends[i] = (struct end){
            .lane = {&ops, .max_frame = SHUNT_LANE_MIN_FRAME, .name = name,
                     .peer_address.ss_family = AF_UNIX, .has_peer_uid = true, .peer_uid = geteuid(),
                     .peer_pid = (uint32_t)getpid()},
            .poller = {.poll = poll_end, .arm = refuse_to_arm},
            .peer = &link->ends[!i],
            .wants_room = i == TO_SERVER,
            .passed_fd = -1,
            .socket = -1,
        };
        list_init(&link->ends[i].sent);
    }
    link->older = newest;
    newest = link;
}

/* ---- The tcp lane, between socket pairs ---- */

static bool read_socket(struct end *end)
{
    static uint8_t bytes[READ_MAX];

    if (end->is_closed || !has_room(end))
        return false;

    ssize_t size = recv(end->socket, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size > 0)
        add_item(end, &end->sent, (shunt_bytes){bytes, (size_t)size}, 0);
    else if (size == 0 || errno != EAGAIN)
        end->is_closed = true;
    return size > 0 || end->is_closed;
}

static bool write_socket(struct end *end)
{
    struct end *peer = end->peer;
    struct item *item = first_item(peer);

    if (!end->is_failed && (end->is_broken || (peer->is_closed && !item))) {
        shutdown(end->socket, SHUT_WR);
        return end->is_failed = true;
    }
    if (!item || !peer->passed_count)
        return false;

    ssize_t size = send(end->socket, item->bytes, item->size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0 && errno == EAGAIN)
        return false;
    peer->passed_count = 0;
    if (size < 0 || (size_t)size == item->size)
        remove_item(peer, item);
    else
        memmove(item->bytes, item->bytes + size, item->size -= (size_t)size);
    return true;
}

static shunt_status open_end(struct end *end, shunt_lane **lane)
{
    int pair[2];

    *lane = &end->lane;
    if (!tcp_context) {
        host->activate(host, &end->poller);
        return SHUNT_OK;
    }
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    end->socket = pair[1];
    return tcp_lane_new(tcp_context, pair[0], &end->lane.peer_address,
                        end->wants_room ? TCP_LANE_CONNECTING : TCP_LANE_OPEN, lane);
}

/* ---- The transports ---- */

static shunt_status listen_nowhere(void *context, const struct sockaddr *address, socklen_t length,
                                   shunt_listener **made)
{
    (void)context;
    *made = listener = calloc(1, sizeof *listener);
    REQUIRE(listener);
    memcpy(&listener->address, address, length);
    return SHUNT_OK;
}

static void unlisten(shunt_listener *closed)
{
    free(closed);
    listener = NULL;
}

static shunt_status adopt(void *context, void *incoming, shunt_lane **lane)
{
    (void)context;
    return open_end(incoming, lane);
}

static void reject(void *incoming)
{
    ((struct end *)incoming)->is_closed = true;
}

static shunt_status handshake(void *context, const struct sockaddr *address, socklen_t length,
                              shunt_lane **lane)
{
    (void)context, (void)address, (void)length;
    if (!listener)
        return shunt_error(SHUNT_UNAVAILABLE, "nobody listens");
    add_link("tcp");
    listener->arrived(listener, &newest->ends[TO_CLIENT]);
    return open_end(&newest->ends[TO_SERVER], lane);
}

static shunt_status offer(void *context, const shunt_peer *peer, uint8_t details[SHUNT_OFFER_MAX],
                          size_t *size, shunt_lane **lane)
{
    (void)context, (void)peer;
    details[0] = 1;
    *size = 1;
    add_link("shm");
    return open_end(&newest->ends[TO_CLIENT], lane);
}

static shunt_status join(void *context, const shunt_peer *peer, const uint8_t *details, size_t size,
                         shunt_lane **lane)
{
    struct end *end = &newest->ends[TO_SERVER];

    (void)context, (void)peer;
    if (size != 1 || details[0] != 1 || end->lane.events)
        return shunt_error(SHUNT_UNAVAILABLE, "no such lane was offered");
    return open_end(end, lane);
}

static void close_context(void *context)
{
    if (context)
        tcp_transport.close(context);
}

/* The worker takes a driver that it has for the transport of that name. */
static void add_transport(shunt_worker *worker, const shunt_transport *transport, void *context)
{
    struct transport_context *opened = malloc(sizeof *opened);

    REQUIRE(opened);
    *opened = (struct transport_context){worker->transports.opened, transport, context};
    worker->transports.opened = opened;
}

void wire_install(shunt_worker *worker, enum lane_kind lane_kind)
{
    static const shunt_cm_ops cm = {sizeof cm,      listen_nowhere,   .unlisten = unlisten,
                                    .adopt = adopt, .reject = reject, .connect = handshake};
    static const shunt_upgrade_ops upgrade = {sizeof upgrade, .offer = offer, .join = join};
    static const shunt_transport first = {.name = "tcp", .close = close_context, .cm = &cm};
    static const shunt_transport second = {
        .name = "shm", .close = close_context, .upgrade = &upgrade};

    host = &worker->host;
    tcp_context = NULL;
    REQUIRE(lane_kind != LANE_KIND_TCP || tcp_transport.open(host, &tcp_context) == SHUNT_OK);
    add_transport(worker, &first, tcp_context);
    if (lane_kind == LANE_KIND_UPGRADE)
        add_transport(worker, &second, NULL);
}

/* ---- The script's side ---- */

static void patch(struct item *item, shunt_bytes *script)
{
    size_t offset = take_number(script, 2);
    shunt_bytes bytes = take_bytes(script, take_byte(script) % 16);

    for (size_t i = 0; item && item->size && i < bytes.size; i++)
        item->bytes[(offset + i) % item->size] = bytes.data[i];
}

/* With `keeps_rest`, what is cut off is the next item. */
static void resize(struct end *end, struct item *item, size_t size, bool keeps_rest)
{
    shunt_bytes rest = {item->bytes, item->size}, start = take_bytes(&rest, size);

    add_item(end, &item->link, start, keeps_rest ? 0 : size - start.size);
    if (keeps_rest && rest.size)
        add_item(end, &item->link, rest, 0);
    remove_item(end, item);
}

/* During an upgrade, an end's first lane has its turn until it has nothing left to pass. */
static struct end *sender_for(enum direction direction)
{
    struct end *end = &newest->ends[direction];
    bool is_upgrade = strcmp(end->lane.name, "shm") == 0;

    return is_upgrade && newest->older->ends[direction].sent_count ? &newest->older->ends[direction]
                                                                   : end;
}

void wire_step(enum step step, enum direction direction, shunt_bytes *script)
{
    struct end *end = sender_for(direction);

    if (end->socket >= 0 && !end->sent_count)
        read_socket(end);

    struct item *item = first_item(end);
    size_t size = step == STEP_RESIZE || step == STEP_SPLIT ? take_number(script, 2) % 4096 : 0;

    if (step == STEP_PASS)
        end->passed_count = item != NULL;
    else if (step == STEP_STALL)
        end->is_stalled = !end->is_stalled;
    else if (step == STEP_BREAK)
        end->peer->is_broken = true;
    else if (step == STEP_PATCH)
        patch(item, script);
    else if (step == STEP_INSERT)
        add_item(end, end->sent.next, take_bytes(script, take_byte(script)), 0);
    else if (item && step == STEP_DROP)
        remove_item(end, item);
    else if (item && step == STEP_REPEAT)
        add_item(end, &item->link, (shunt_bytes){item->bytes, item->size}, 0);
    else if (item)
        resize(end, item, size, step == STEP_SPLIT);
    call_rig_is_honest &= step == STEP_PASS || step == STEP_STALL || step == STEP_BREAK ||
                          (step == STEP_SPLIT && tcp_context);
}

void wire_insert(enum direction direction, shunt_bytes bytes, bool passes)
{
    struct end *end = sender_for(direction);

    add_item(end, end->sent.next, bytes, 0);
    call_rig_is_honest = false;
    end->passed_count = passes;
}

bool wire_pump(bool passes_all)
{
    bool has_moved = false;

    for (struct link *link = newest; link; link = link->older) {
        for (struct end *end = link->ends; end < link->ends + 2; end++) {
            has_moved |= end->socket >= 0 && read_socket(end);
            if (passes_all)
                end->passed_count = end->sent_count;
            has_moved |= end->peer->socket >= 0 && write_socket(end->peer);
        }
    }
    return has_moved;
}

void wire_resume(void)
{
    for (struct link *link = newest; link; link = link->older)
        link->ends[0].is_stalled = link->ends[1].is_stalled = false;
}

void wire_clear(void)
{
    for (struct link *link; (link = newest); free(link)) {
        newest = link->older;
        for (struct end *end = link->ends; end < link->ends + 2; end++) {
            REQUIRE(end->is_closed || !end->lane.events);
            list_for_each (at, &end->sent)
                remove_item(end, container_of(at, struct item, link));
            if (end->passed_fd >= 0)
                close(end->passed_fd);
            if (end->socket >= 0)
                close(end->socket);
        }
    }
}
