/*
 * Transfers that are cut short, in every way and at every stage. The senders and receivers of
 * support/services/handling.h do most of the checking: no wrong byte passes as good, and nothing
 * writes after a read has ended. BULK_ROUNDS=N repeats each test N times, at other instants.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/nursery.h"
#include "support/services/wharf.h"

enum route {
    REQUEST,
    REPLY,
    UPLOAD,
    DOWNLOAD,
    ROUTES
};

enum blow {
    CANCEL,
    DEADLINE,
    CLOSE,
    KILL_CLIENT,
    STOP_SERVER,
    KILL_SERVER,
    NO_BLOW
};

struct round {
    enum route route;
    enum blow blow;
    shunt_delivery delivery;
    wharf_Order order;
    shunt_time delay; /* from the stage to the blow */

    shunt_call *call;
    struct cargo cargo;
    struct conveyor conveyor;
    struct intake intake;
    struct sink sink;
    unsigned ends;
    shunt_status status;
    bool has_reply;
};

static uint64_t random_state = 0x5eed;
static shunt_worker *worker;
static shunt_time transfer_time;

/* ---- The client's callbacks ---- */

static void on_done(shunt_call *call, shunt_status status, void *arg)
{
    struct round *round = arg;

    (void)call;
    cargo_free(&round->cargo);
    conveyor_free(&round->conveyor);
    round->status = status;
    round->ends++;
}

static void on_receipt(shunt_call *call, shunt_status status, const wharf_Receipt *receipt,
                       void *round)
{
    (void)receipt;
    on_done(call, status, round);
}

static void on_made(shunt_call *call, shunt_status status, const wharf_Load *made, void *arg)
{
    struct round *round = arg;

    on_done(call, status, round);
    if (!made)
        return;
    round->has_reply = true;
    round->intake =
        (struct intake){.from = made->data, .seed = made->seed, .stage = round->order.stage};
    intake_begin(&round->intake);
}

static void on_message(shunt_call *call, const wharf_Load *message, void *round)
{
    (void)call;
    sink_take(&((struct round *)round)->sink, message);
}

static shunt_status send_now(void *call, const wharf_Load *message)
{
    return wharf_Wharf_Gather_send(call, message);
}

static void send_more(shunt_call *call, void *arg)
{
    struct round *round = arg;

    CHECK_EQUAL(round->ends, 0);
    conveyor_push(&round->conveyor, send_now, call);
}

static void on_released(shunt_call *call, uint64_t count, void *round)
{
    conveyor_release(&((struct round *)round)->conveyor, count);
    send_more(call, round);
}

/* ---- A round ---- */

static void start(struct round *round)
{
    const wharf_Order *order = &round->order;
    shunt_call *call = round->call;

    if (round->route == REQUEST) {
        wharf_Load load = {.data = round->cargo.bulk, .seed = order->seed, .order = order};

        CHECK_OK(wharf_Wharf_Take_start(call, &load, on_receipt, round));
    } else if (round->route == REPLY) {
        CHECK_OK(wharf_Wharf_Make_start(call, order, on_made, round));
    } else if (round->route == UPLOAD) {
        shunt_call_on_writable(call, send_more, round);
        shunt_call_on_released(call, on_released, round);
        CHECK_OK(wharf_Wharf_Gather_start(call, on_receipt, round));
        send_more(call, round);
    } else {
        CHECK_OK(wharf_Wharf_Pour_start(call, order, on_message, on_done, round));
    }
}

static bool is_at_stage(const struct round *round)
{
    if (round->ends > 0 && !round->has_reply)
        return true;
    if (round->route == UPLOAD || round->route == DOWNLOAD)
        return ledger->taken > 0;
    return round->order.stage == wharf_Stage_NOWHERE || ledger->is_at_stage;
}

static void progress_for(shunt_time duration)
{
    for (shunt_time end = shunt_now() + duration, left = duration; left > 0;
         left = end - shunt_now())
        shunt_worker_wait(worker, left);
}

/* The server goes on meanwhile, and the transfer is as far as it was when the deadline comes. */
static void sleep_until(shunt_time instant)
{
    while (shunt_now() <= instant)
        usleep(500);
}

static void strike(struct round *round, shunt_time deadline)
{
    if (round->blow == CANCEL) {
        shunt_call_cancel(round->call);
    } else if (round->blow == DEADLINE) {
        sleep_until(deadline);
    } else if (round->blow == CLOSE) {
        client_close(&client);
    } else if (round->blow == KILL_CLIENT) {
        raise(SIGKILL);
    } else if (round->blow == STOP_SERVER) {
        server_stop(&server);
    } else if (round->blow == KILL_SERVER) {
        server_kill(&server);
    }
}

static void check_status(const struct round *round)
{
    static const shunt_status statuses[] = {
        [CANCEL] = SHUNT_CANCELLED,        [DEADLINE] = SHUNT_DEADLINE_EXCEEDED,
        [CLOSE] = SHUNT_CANCELLED,         [STOP_SERVER] = SHUNT_UNAVAILABLE,
        [KILL_SERVER] = SHUNT_UNAVAILABLE, [NO_BLOW] = SHUNT_OK,
    };
    bool may_win = round->route == REPLY ||
                   (round->route == REQUEST && round->order.stage == wharf_Stage_NOWHERE);

    CHECK_EQUAL(round->ends, 1);
    if (!may_win || round->status != SHUNT_OK)
        CHECK_STATUS(round->status, statuses[round->blow]);
}

/* A receiver that stopped at a stage has tried one more read, after its sender had gone. */
static void check_late_read(const struct round *round)
{
    shunt_status status = (shunt_status)ledger->last_read;

    if (round->delivery == SHUNT_DELIVER_BYTES || round->order.stage == wharf_Stage_NOWHERE)
        return;
    if (round->route == REQUEST && round->blow == CANCEL)
        CHECK_STATUS(status, SHUNT_ABORTED);
    else if (round->route == REQUEST && round->blow == KILL_CLIENT)
        CHECK_STATUS(status, SHUNT_UNAVAILABLE);
    else if (round->route == REPLY && round->blow >= STOP_SERVER)
        CHECK_STATUS(status, SHUNT_UNAVAILABLE);
    else if (round->blow == CLOSE || (round->route == REQUEST && round->blow == STOP_SERVER))
        CHECK(status != SHUNT_OK);
}

static void play_as_client(struct round *round)
{
    const wharf_Order *order = &round->order;

    if (!client.channel)
        client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = worker));
    if (round->route == REQUEST)
        round->cargo = cargo_new(order->memory, order->size, order->segments, order->seed);
    if (round->route == UPLOAD)
        round->conveyor = conveyor_new(order);
    round->call = shunt_call_new(client.channel);
    shunt_call_set_delivery(round->call, round->delivery);

    bool has_stage = order->stage != wharf_Stage_NOWHERE || round->route >= UPLOAD;
    shunt_time deadline = shunt_now() + round->delay + 100 * SHUNT_US;
    deadline += has_stage ? 2 * transfer_time : 0;
    if (round->blow == DEADLINE)
        shunt_call_set_deadline(round->call, deadline);
    start(round);
    for (shunt_time since = shunt_now(); !is_at_stage(round);) {
        CHECK(shunt_now() - since < 60 * SHUNT_SECOND);
        shunt_worker_wait(worker, 100 * SHUNT_US);
    }
    progress_for(round->delay);
    strike(round, deadline);
    AWAIT(worker, round->ends > 0);
    check_status(round);

    /* A call that has its reply is past cancelling; there the blow is to free it. */
    if (round->has_reply && round->blow != CANCEL) {
        intake_interrupt(&round->intake, true);
        AWAIT(worker, round->intake.has_ended);
    }
    if (round->has_reply)
        intake_interrupt(&round->intake, false);
    shunt_call_free(round->call);
    AWAIT(worker, !round->intake.is_reading && round->sink.reading == 0);
}

/* What a child from the nursery has missed. */
struct casting {
    struct round round;
    struct server server;
    shunt_time transfer_time;
};

static void play_as_child(void *opaque, int fd)
{
    struct casting *casting = opaque;

    (void)fd;
    server = casting->server;
    transfer_time = casting->transfer_time;
    CHECK_OK(shunt_worker_new(NULL, &worker));
    client = (struct client){0};
    play_as_client(&casting->round);
    _exit(EXIT_FAILURE);
}

static void play_in_a_child(const struct round *round)
{
    struct casting casting = {*round, server, transfer_time};
    int status = 0;

    fflush(NULL);

    pid_t pid =
        nursery_is_wanted() ? nursery_spawn(play_as_child, &casting, sizeof casting, -1) : fork();
    if (pid == 0)
        play_as_child(&casting, -1);
    CHECK(pid > 0 && waitpid(pid, &status, 0) == pid);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void play(struct round round)
{
    ledger->is_at_stage = false;
    ledger->taken = 0;
    ledger->last_read = SHUNT_OK;
    if (round.blow == KILL_CLIENT)
        play_in_a_child(&round);
    else
        play_as_client(&round);

    if (round.blow == STOP_SERVER || round.blow == KILL_SERVER) {
        client_close(&client);
        CHECK(round.blow == KILL_SERVER || ledger->live == 0);
        ledger->live = 0;
        landings_check();
        server = wharf_start(round.delivery, NULL);
    } else if (client.channel) {
        client_check_echo(&client, 1);
    }
    AWAIT(worker, ledger->live == 0);
    check_late_read(&round);
}

static struct round round_of(enum route route, enum blow blow, shunt_delivery delivery,
                             wharf_Stage stage)
{
    uint64_t random = next_random(&random_state);
    bool is_stream = route == UPLOAD || route == DOWNLOAD;
    shunt_time delay = (shunt_time)(next_random(&random_state) % (uint64_t)(transfer_time + 1));

    if (stage == wharf_Stage_AMID_READING)
        delay /= 4;
    else if (stage != wharf_Stage_NOWHERE)
        delay = 0;
    return (struct round){
        .route = route,
        .blow = blow,
        .delivery = delivery,
        .order = {.size = is_stream ? large_size() / 4 : large_size(),
                  .seed = random % 1000,
                  .memory = (wharf_Memory)(random / 1000 % 3),
                  .segments = random / 3000 % 2 * 150,
                  .count = UINT64_MAX,
                  .stage = stage},
        .delay = delay,
    };
}

/* Starts the server, and finds how long a transfer takes here, to spread the blows over that. */
static void set_up(shunt_delivery delivery)
{
    server = wharf_start(delivery, NULL);
    CHECK_OK(shunt_worker_new(NULL, &worker));
    transfer_time = 0;

    shunt_time least = SHUNT_FOREVER;
    for (int i = 0; i < 2; i++) {
        shunt_time since = shunt_now();

        play(round_of(REQUEST, NO_BLOW, delivery, wharf_Stage_NOWHERE));
        least = shunt_now() - since < least ? shunt_now() - since : least;
    }
    transfer_time = least;
}

static void tear_down(void)
{
    if (!client.channel)
        client = client_open(server.address, NULL);
    check_make(client.call, &(wharf_Order){.size = large_size()});
    finish();
    shunt_worker_free(worker);
    landings_check();
}

static void play_every_stage(enum blow blow, shunt_delivery delivery)
{
    for (enum route route = REQUEST; route < ROUTES; route++) {
        play(round_of(route, blow, delivery, wharf_Stage_NOWHERE));
        if (route >= UPLOAD)
            continue;
        play(round_of(route, blow, delivery, wharf_Stage_AFTER_READING));

        /* Where Shunt does the reading, only chance can find the other stages. */
        bool can_stop = delivery == SHUNT_DELIVER_SIZES;
        struct round early = round_of(route, blow, delivery,
                                      can_stop ? wharf_Stage_BEFORE_READING : wharf_Stage_NOWHERE);
        early.delay /= 8;
        play(early);
        play(round_of(route, blow, delivery,
                      can_stop ? wharf_Stage_AMID_READING : wharf_Stage_NOWHERE));
    }
}

static void strike_at_every_stage(enum blow blow)
{
    const char *setting = getenv("BULK_ROUNDS");
    unsigned long rounds = setting ? strtoul(setting, NULL, 10) : 1;

    random_state += blow;
    FOR_EACH_DELIVERY (delivery) {
        set_up(delivery);
        for (unsigned long i = 0; i < rounds; i++)
            play_every_stage(blow, delivery);
        tear_down();
    }
}

static void a_cancel_may_come_at_any_stage(void)
{
    strike_at_every_stage(CANCEL);
}

static void a_deadline_may_come_at_any_stage(void)
{
    strike_at_every_stage(DEADLINE);
}

static void the_channel_may_close_at_any_stage(void)
{
    strike_at_every_stage(CLOSE);
}

static void the_client_may_be_killed_at_any_stage(void)
{
    strike_at_every_stage(KILL_CLIENT);
}

static void the_server_may_stop_at_any_stage(void)
{
    strike_at_every_stage(STOP_SERVER);
}

static void the_server_may_be_killed_at_any_stage(void)
{
    strike_at_every_stage(KILL_SERVER);
}

/* ---- Leaks ---- */

struct footprint {
    size_t descriptors, shared_mappings;
    long resident_kib;
};

static struct footprint footprint_of(pid_t pid)
{
    return (struct footprint){process_descriptors(pid), process_mappings(pid, "/memfd:"),
                              process_status(pid, "VmRSS")};
}

static bool has_shrunk_to(pid_t pid, const struct footprint *before)
{
    struct footprint now = footprint_of(pid);

    /* Allocators keep some of what is freed, and a sanitizer's keeps it all. */
    return now.descriptors <= before->descriptors &&
           now.shared_mappings <= before->shared_mappings &&
           (IS_SANITIZED ||
            now.resident_kib < before->resident_kib + (long)(8 * large_size() / KIB));
}

static void play_at_random(unsigned count, shunt_delivery delivery)
{
    static const enum blow blows[] = {CANCEL, KILL_CLIENT, CANCEL, CLOSE, CANCEL};

    for (unsigned i = 0; i < count; i++) {
        enum route route = (enum route)(i % ROUTES);
        wharf_Stage stage = (wharf_Stage)(route < UPLOAD ? next_random(&random_state) % 4 : 0);

        play(round_of(route, blows[i % 5], delivery, stage));
    }
    play(round_of(REQUEST, CANCEL, delivery, wharf_Stage_AFTER_READING)); /* leaves it connected */
    landings_check();
}

static void many_blows_leave_nothing_behind(void)
{
    FOR_EACH_DELIVERY (delivery) {
        set_up(delivery);

        struct footprint own = footprint_of(getpid()), servers = footprint_of(server.pid);
        play_at_random(8, delivery);
        own.resident_kib = process_status(getpid(), "VmRSS");
        servers.resident_kib = process_status(server.pid, "VmRSS");
        play_at_random(40, delivery);
        AWAIT(worker, has_shrunk_to(server.pid, &servers));
        AWAIT(worker, has_shrunk_to(getpid(), &own));
        tear_down();
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_cancel_may_come_at_any_stage),     TEST(a_deadline_may_come_at_any_stage),
        TEST(the_channel_may_close_at_any_stage), TEST(the_client_may_be_killed_at_any_stage),
        TEST(the_server_may_stop_at_any_stage),   TEST(the_server_may_be_killed_at_any_stage),
        TEST(many_blows_leave_nothing_behind),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
