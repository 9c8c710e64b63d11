#include "fuzz/calls/call_rig.h"

#include <errno.h>
#include <sys/socket.h>

#include "fuzz/worker.h"

#define ADDRESS "unix:@fuzz" /* wire.c opens no socket for it */

enum {
    STEPS_MAX = 200,
    ROUNDS_MAX = 2000,
};

bool call_rig_is_honest;

static shunt_worker *worker;
static shunt_server *server;
static bool is_draining;
static rewrite_fn *rewrite;

int __wrap_connect(int fd, const struct sockaddr *address, socklen_t length);

/* A forged offer can name a socket. None is ever reached. */
int __wrap_connect(int fd, const struct sockaddr *address, socklen_t length)
{
    (void)fd, (void)address, (void)length;
    errno = ECONNREFUSED;
    return -1;
}

static void set_up(void)
{
    setenv("SHUNT_SHM_RING", "16K", true);
    setenv("SHUNT_BULK_WINDOW", "64K", true);
    loads_prepare();
}

static bool run_round(bool passes_all)
{
    bool has_moved = wire_pump(passes_all);

    return fuzz_worker_run_round() || has_moved;
}

/* While the clock stands still, work must come to an end. */
static void settle(bool passes_all)
{
    for (unsigned rounds = 0; run_round(passes_all); rounds++)
        REQUIRE(rounds < ROUNDS_MAX);
}

static void take_step(shunt_bytes *script)
{
    unsigned byte = take_byte(script);
    enum step step = byte / 2 % STEP_COUNT;
    enum direction direction = byte % 2;

    if (step == STEP_RUN) {
        settle(true);
    } else if (step == STEP_WAIT) {
        fuzz_worker_sleep((shunt_time)1 << take_byte(script) % 38);
        settle(false);
    } else if (step == STEP_REWRITE) {
        rewrite(direction, script);
    } else if (step == STEP_START) {
        client_start(script);
    } else if (step == STEP_CLIENT) {
        client_step(script);
    } else if (step == STEP_SERVER) {
        server_step(script);
    } else if (step == STEP_DRAIN) {
        is_draining = true;
        shunt_server_drain(server, SHUNT_SECOND);
    } else {
        wire_step(step, direction, script);
    }
    if (step == STEP_PASS || (step == STEP_REWRITE && rewrite != ring_rewrite))
        run_round(false);
}

static shunt_channel *open_channel(const char *lanes)
{
    shunt_channel *channel;

    REQUIRE(shunt_channel_new(ADDRESS,
                              SHUNT_CHANNEL_OPTIONS(.worker = worker, .lanes = lanes,
                                                    .max_message = CALL_RIG_MAX_MESSAGE,
                                                    .stream_window = 1 << 16, .max_bulk = 1 << 20),
                              &channel) == SHUNT_OK);
    client_open(channel);
    return channel;
}

static void open_server(const char *lanes)
{
    REQUIRE(shunt_server_new(SHUNT_SERVER_OPTIONS(.worker = worker, .lanes = lanes,
                                                  .max_calls_per_connection = CALL_RIG_CALLS - 1,
                                                  .max_buffered = 1 << 16, .max_bulk = 1 << 18,
                                                  .bulk_budget = 1 << 18),
                             &server) == SHUNT_OK);
    server_register(server);
    REQUIRE(shunt_server_listen(server, ADDRESS) == SHUNT_OK);
    is_draining = false;
}

/* Whatever the last client did, the server must serve the next one. */
static void check_next_client(void)
{
    ring_clear();
    server_answer_all();
    wire_resume();
    settle(true);
    server_answer_all();
    open_channel("tcp");
    call_rig_is_honest = true;
    client_start_proof();
    settle(true);
    client_close();
}

/* Of several lanes, the client must get the first. */
static void play(enum lane_kind lane_kind, const char *lanes, bool has_hello, shunt_bytes script)
{
    if (!worker)
        set_up();
    call_rig_is_honest = true;
    worker = fuzz_worker_open();
    wire_install(worker, lane_kind);
    open_server(lanes);

    shunt_channel *channel = open_channel(lanes);
    settle(has_hello);
    REQUIRE(!has_hello || shunt_channel_get_state(channel) == SHUNT_CHANNEL_READY);
    REQUIRE(!has_hello || !strchr(lanes, ',') ||
            strstr(lanes, shunt_channel_lane(channel)) == lanes);
    for (unsigned steps = 0; script.size > 0 && steps < STEPS_MAX; steps++)
        take_step(&script);
    settle(true);
    client_close();
    if (!is_draining)
        check_next_client();
    shunt_server_free(server);
    server_answer_all();
    fuzz_worker_close();
    wire_clear();
    ring_clear();
    server_check_done();
    loads_check_done();
    fuzz_worker_check_descriptors();
}

void call_rig_play(enum lane_kind lane_kind, bool has_hello, shunt_bytes script)
{
    rewrite = ring_rewrite;
    play(lane_kind, lane_kind >= LANE_KIND_UPGRADE ? "shm,tcp" : "tcp", has_hello, script);
}

void call_rig_play_grpc(rewrite_fn *forge, bool has_hello, shunt_bytes script)
{
    rewrite = forge;
    play(LANE_KIND_TCP, "grpc,tcp", has_hello, script);
}
