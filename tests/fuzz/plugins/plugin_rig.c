#include "fuzz/plugins/plugin_rig.h"

#include "fuzz/worker.h"
#include "worker/worker.h"

enum {
    STEPS_MAX = 200,
    ROUNDS_MAX = 20000,
    QUIET_ROUNDS = 2, /* the CUDA stand-in ends a copy only when it is asked again */
    PROOF_SHAPE = 3,
};

unsigned plugin_rig_mode;
bool plugin_rig_is_honest, device_is_stalled;

static uint64_t random_state;

ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags);

/* Tokens and keys are the same in each run, so that an input can be replayed. */
ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags)
{
    (void)flags;
    for (size_t i = 0; i < size; i++) {
        random_state = random_state * 6364136223846793005 + 1;
        ((uint8_t *)bytes)[i] = (uint8_t)(random_state >> 56);
    }
    return (ssize_t)size;
}

static bool run_round(void)
{
    bool has_worked = device_progress();

    has_worked |= fuzz_worker_run_round();
    has_worked |= ends_progress();
    return first_lanes_read() || has_worked;
}

/* While the clock stands still, work must come to an end. */
static void settle(unsigned packets)
{
    for (unsigned rounds = 0, quiet = 0; quiet < QUIET_ROUNDS; rounds++) {
        REQUIRE(rounds < ROUNDS_MAX);
        if (run_round()) {
            quiet = 0;
        } else if (packets > 0 && packet_pass()) {
            packets--;
            quiet = 0;
        } else {
            quiet++;
        }
    }
}

static void disconnect(void)
{
    end_disconnect(CLIENT);
    end_disconnect(SERVER);
}

static void forget(unsigned piece, unsigned shape)
{
    static struct buffer source;

    memory_make_source(&source, shape, piece);
    for (enum side side = SERVER; side <= CLIENT; side++)
        if (end_bulk_lane(side) && !source.block)
            shunt_plugin.bulk->forget(end_bulk_lane(side), source.allocations);
    free(source.block);
    source.block = NULL;
}

static void take_programs_step(enum step step, enum side side, shunt_bytes *script)
{
    unsigned first = step <= STEP_FORGET ? take_byte(script) : 0;
    unsigned second = step <= STEP_READ ? take_byte(script) : 0;

    if (step == STEP_SEND) {
        end_send_frames(side, first % 64, 1 + 32 * (size_t)second);
    } else if (step == STEP_READ) {
        piece_read(side, first % PIECES, second, take_byte(script));
    } else if (step == STEP_CANCEL) {
        piece_cancel(first % PIECES);
    } else if (step == STEP_REVOKE) {
        piece_revoke(first % PIECES);
    } else if (step == STEP_FORGET) {
        forget(first % PIECES, take_byte(script));
    } else if (step == STEP_CLOSE) {
        end_disconnect(side);
    } else {
        disconnect();
        plugin_rig_is_honest = false; /* the last connection's packets may still come */
        ends_connect();
    }
}

static void take_step(shunt_bytes *script)
{
    unsigned byte = take_byte(script);
    enum step step = byte / 2 % STEP_COUNT;
    enum side side = byte % 2;

    if (step == STEP_RUN) {
        settle(ROUNDS_MAX);
    } else if (step == STEP_PASS && side == CLIENT) {
        packet_pass();
    } else if (step == STEP_PASS) {
        settle(take_byte(script) % 32);
    } else if (step <= STEP_RESIZE) {
        packets_edit(step, side, script);
    } else if (step == STEP_WAIT) {
        fuzz_worker_sleep((shunt_time)1 << take_byte(script) % 38);
        settle(0);
    } else if (step == STEP_STALL) {
        device_is_stalled = !device_is_stalled;
    } else {
        take_programs_step(step, side, script);
    }
}

static void wind_down(void)
{
    device_is_stalled = false;
    disconnect();
    settle(ROUNDS_MAX);
    fuzz_worker_sleep(600 * SHUNT_SECOND);
    settle(ROUNDS_MAX);
    packets_clear();
    pieces_clear();
    device_check_idle();
}

/* Whatever the last peer did, both contexts must serve the next one. */
static void check_next_connection(void)
{
    plugin_rig_is_honest = true;
    plugin_rig_mode |= MODE_SERVER_SHARES | MODE_CLIENT_SHARES;
    plugin_rig_mode &= ~(unsigned)MODE_OTHER_HOST;
    ends_connect();
    settle(ROUNDS_MAX);
    end_send_frames(CLIENT, 1, 1000);
    piece_read(SERVER, 0, PROOF_SHAPE, PROOF_SHAPE);
    settle(ROUNDS_MAX);
    REQUIRE(ends_are_in_step() && piece_has_arrived(0));
    disconnect();
    pieces_clear();
}

void plugin_rig_play(shunt_bytes script)
{
    plugin_rig_mode = (unsigned)take_number(&script, 2);
    plugin_rig_is_honest = true;
    device_open();
    random_state = 0;
    ends_open(&fuzz_worker_open()->host);
    ends_connect();
    settle(plugin_rig_mode & MODE_FROM_START ? 0 : ROUNDS_MAX);
    for (unsigned steps = 0; script.size > 0 && steps < STEPS_MAX; steps++)
        take_step(&script);
    settle(ROUNDS_MAX);
    wind_down();
    check_next_connection();
    ends_close();
    fuzz_worker_close();
    packets_clear();
    device_close();
    fuzz_worker_check_descriptors();
}
