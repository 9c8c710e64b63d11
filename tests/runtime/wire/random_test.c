/*
 * Seeded properties: random frames crash neither end, and random use ends each call exactly once.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "support/fixture.h"
#include "support/raw.h"

static uint64_t state;

/* RANDOM_TEST_SEEDS=N tries more. */
static uint64_t seed_count(uint64_t usual)
{
    const char *text = getenv("RANDOM_TEST_SEEDS");

    return text ? strtoull(text, NULL, 10) : usual;
}

static void seed_with(uint64_t seed)
{
    state = seed * 0x9e3779b97f4a7c15U + 1;
}

static uint32_t below(uint32_t bound)
{
    return (uint32_t)(next_random(&state) >> 16) % bound;
}

/*
 * ---- Random frames. Most are nearly right, so that a connection lives long enough to matter. ----
 */

static void make_frame(struct raw_frame *frame, const uint8_t *types, uint32_t type_count)
{
    frame->type = types[below(type_count)];
    frame->flags = below(8) ? 0 : (uint8_t)below(40);
    frame->code = (uint16_t)below(4);
    frame->slot = below(6);
    frame->arg = frame->type == RAW_BEGIN ? 12 + below(60) : below(20) ? 0 : below(10);
    frame->size = 0;
    if (frame->type == RAW_BEGIN) {
        raw_add(
            frame,
            (uint32_t[]){types[below(type_count)] | below(4) << 16, below(8) ? frame->slot : 9, 0},
            12);
        frame->arg = below(30) ? frame->arg : UINT32_MAX;
    }
    for (uint32_t size = below(3) ? 0 : below(24); size > 0; size--)
        frame->body[frame->size++] = (uint8_t)(below(2) ? 0 : below(256));
}

static void random_frames_leave_a_server_sound(void)
{
    static const char *const methods[] = {"probe.Probe/Hold", "probe.Probe/Sum",
                                          "probe.Probe/Chat"};
    static const uint8_t types[] = {RAW_CALL,   RAW_CALL,   RAW_MESSAGE,    RAW_MESSAGE,
                                    RAW_CANCEL, RAW_CANCEL, RAW_CLOSE_SEND, RAW_CREDIT,
                                    RAW_BEGIN,  RAW_MORE};
    static struct raw_frame frame;

    begin();
    for (uint64_t seed = 0; seed < seed_count(300); seed++) {
        int fd = raw_open(server.address, "probe.Probe/Generate", 2);

        seed_with(seed);
        for (uint16_t i = 0; i < 3; i++) {
            frame = (struct raw_frame){RAW_BIND, .code = i + 1, .arg = i == 2 ? 3 : i};
            raw_add(&frame, methods[i], strlen(methods[i]));
            raw_send(fd, &frame);
        }
        for (int i = 0; i < 30; i++) {
            make_frame(&frame, types, sizeof types);
            raw_send(fd, &frame);
        }
        shutdown(fd, SHUT_WR);
        raw_await_close(fd);
        client_release(&client);
    }
    finish();
}

static _Noreturn void serve_random_frames(int listener)
{
    static const uint8_t types[] = {RAW_REPLY,  RAW_REPLY,  RAW_MESSAGE, RAW_MESSAGE, RAW_MESSAGE,
                                    RAW_CREDIT, RAW_GOAWAY, RAW_BEGIN,   RAW_MORE};
    static struct raw_frame frame;

    for (uint64_t seed = 0;; seed++) {
        int fd = accept(listener, NULL, NULL);
        char ignored[4096];

        seed_with(seed);
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        recv(fd, ignored, sizeof ignored, 0);
        raw_send_handshake(fd, RAW_WELCOME, 1);
        raw_send(fd, &(struct raw_frame){.type = RAW_ACCEPT});
        recv(fd, ignored, sizeof ignored, 0);
        for (int i = 0; i < 12; i++) {
            make_frame(&frame, types, sizeof types);
            raw_send(fd, &frame);
        }
        close(fd);
    }
}

/* ---- Random use ---- */

enum {
    ACTORS = 6,
    KINDS = 7
};

struct actor {
    shunt_call *call;
    bool is_running, is_starting;
    unsigned kind;
};

static struct actor actors[ACTORS];
static shunt_channel *channel;
static shunt_bytes payload;
static unsigned mischief_left;

static void act(void);

static void maybe_act(void)
{
    if (mischief_left > 0 && below(3) == 0) {
        mischief_left--;
        act();
    }
}

static void on_done(shunt_call *call, shunt_status status, void *arg)
{
    struct actor *actor = arg;

    CHECK(actor->is_running && !actor->is_starting);
    CHECK_EQUAL(shunt_call_error(call)[0] == '\0', status == SHUNT_OK);
    actor->is_running = false;
    maybe_act();
}

static void on_reply(shunt_call *call, shunt_status status, const probe_Answer *reply, void *arg)
{
    CHECK_EQUAL(reply != NULL, status == SHUNT_OK);
    on_done(call, status, arg);
}

static void on_message(shunt_call *call, const probe_Answer *message, void *arg)
{
    (void)call;
    CHECK(message && ((struct actor *)arg)->is_running);
    maybe_act();
}

static probe_Order random_order(void)
{
    return (probe_Order){
        .data = {payload.data, below(5) ? below(100) : below((uint32_t)payload.size)},
        .number = below(3),
        .size = below(100000)};
}

static shunt_status start_kind(struct actor *actor, const probe_Order *order)
{
    switch (actor->kind) {
    case 0:
        return probe_Probe_Chat_start(actor->call, on_message, on_done, actor);
    case 1:
        return probe_Probe_Sum_start(actor->call, on_reply, actor);
    case 2:
        return probe_Probe_Generate_start(actor->call, order, on_message, on_done, actor);
    case 3:
        return probe_Probe_HoldIdempotent_start(actor->call, order, on_reply, actor);
    case 4:
        return probe_Probe_Release_start(actor->call, order, on_reply, actor);
    default:
        return probe_Probe_Echo_start(actor->call, order, on_reply, actor);
    }
}

static void start(struct actor *actor)
{
    probe_Order order = random_order();

    if (!actor->call && channel)
        actor->call = shunt_call_new(channel);
    if (!actor->call)
        return;
    shunt_call_set_timeout(actor->call, below(4) ? SHUNT_FOREVER : below(2000) * SHUNT_US);
    actor->kind = below(KINDS);
    actor->is_starting = true;
    actor->is_running = start_kind(actor, &order) == SHUNT_OK;
    actor->is_starting = false;
}

static void free_call(struct actor *actor)
{
    shunt_call *call = actor->call;

    actor->call = NULL;
    shunt_call_free(call);
}

static void close_channel(void)
{
    shunt_channel *closing = channel;

    channel = NULL;
    shunt_channel_close(closing);
}

static void act(void)
{
    static void (*const nudges[])(shunt_call *) = {shunt_call_cancel, shunt_call_close_send,
                                                   shunt_call_pause, shunt_call_resume};
    struct actor *actor = &actors[below(ACTORS)];
    probe_Order order = random_order();
    uint32_t choice = below(100);

    if (choice == 0)
        close_channel();
    else if (choice < 10)
        free_call(actor);
    else if (!actor->is_running)
        start(actor);
    else if (actor->call && choice < 60 && actor->kind < 2)
        (actor->kind ? probe_Probe_Sum_send : probe_Probe_Chat_send)(actor->call, &order);
    else if (actor->call)
        nudges[below(4)](actor->call);
}

static void use_at_random(const char *address, uint64_t seeds)
{
    shunt_worker *worker;

    shunt_log_set_level(SHUNT_LOG_ERROR);
    payload = pattern_new(0, 300 * KIB);
    CHECK_OK(shunt_worker_new(NULL, &worker));
    for (uint64_t seed = 0; seed < seeds; seed++) {
        seed_with(seed);
        mischief_left = 100;
        CHECK_OK(shunt_channel_new(address,
                                   SHUNT_CHANNEL_OPTIONS(.worker = worker,
                                                         .lanes = seed % 2 ? "tcp" : NULL,
                                                         .min_backoff = SHUNT_MS),
                                   &channel));
        for (int step = 0; step < 150 && channel; step++) {
            act();
            if (below(2))
                shunt_worker_wait(worker, 50 * SHUNT_US);
        }
        close_channel();
        for (size_t i = 0; i < ACTORS; i++) {
            if (actors[i].is_running)
                test_fail(__FILE__, __LINE__, "with seed %d a call outlived its channel",
                          (int)seed);
            free_call(&actors[i]);
        }
    }
    shunt_worker_free(worker);
    pattern_free(payload);
}

static void random_use_ends_each_call_exactly_once(void)
{
    begin_with(SHUNT_SERVER_OPTIONS(.max_calls_per_connection = 4), NULL);
    use_at_random(server.address, seed_count(100));
    finish();
}

static void random_frames_leave_a_client_sound(void)
{
    char address[32], demand[40];
    int listener = raw_listen(address);

    if (fork() == 0)
        serve_random_frames(listener);
    snprintf(demand, sizeof demand, "tcp://%s", address);
    use_at_random(demand, seed_count(100));
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(random_frames_leave_a_server_sound),
        TEST(random_frames_leave_a_client_sound),
        TEST(random_use_ends_each_call_exactly_once),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
