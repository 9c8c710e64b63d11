/*
 * Transfers that are cut short, in every way and at every stage. The senders and receivers of
 * support/services/bulk_peers.h do most of the checking: no wrong byte passes as good, and nothing
 * writes after a read has ended. BULK_ROUNDS=N repeats each test N times, at other instants.
 */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fork_server.h"
#include "support/services/bulk_service.h"

enum route {
    REQUEST,
    REPLY,
    UPLOAD,
    DOWNLOAD,
    ROUTES
};

enum interruption {
    CANCEL,
    DEADLINE,
    CLOSE,
    KILL_CLIENT,
    STOP_SERVER,
    KILL_SERVER,
    NO_INTERRUPTION
};

struct round {
    enum route route;
    enum interruption interruption;
    shunt_delivery delivery;
    bulk_Order order;
    shunt_time delay; /* from the stage to the interruption */

    shunt_call *call;
    struct test_buffer buffer;
    struct stream_sender sender;
    struct staged_reader reader;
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
    test_buffer_free(&round->buffer);
    stream_sender_free(&round->sender);
    round->status = status;
    round->ends++;
}

static void on_summary(shunt_call *call, shunt_status status, const bulk_Summary *summary,
                       void *round)
{
    (void)summary;
    on_done(call, status, round);
}

static void on_made(shunt_call *call, shunt_status status, const bulk_Load *made, void *arg)
{
    struct round *round = arg;

    on_done(call, status, round);
    if (!made)
        return;
    round->has_reply = true;
    round->reader =
        (struct staged_reader){.from = made->data, .seed = made->seed, .stage = round->order.stage};
    staged_reader_begin(&round->reader);
}

static void on_message(shunt_call *call, const bulk_Load *message, void *round)
{
    (void)call;
    sink_take(&((struct round *)round)->sink, message);
}

static shunt_status send_now(void *call, const bulk_Load *message)
{
    return bulk_Service_Upload_send(call, message);
}

static void send_more(shunt_call *call, void *arg)
{
    struct round *round = arg;

    CHECK_EQUAL(round->ends, 0);
    stream_sender_push(&round->sender, send_now, call);
}

static void on_released(shunt_call *call, uint64_t count, void *round)
{
    stream_sender_release(&((struct round *)round)->sender, count);
    send_more(call, round);
}

/* ---- A round ---- */

static void start(struct round *round)
{
    const bulk_Order *order = &round->order;
    shunt_call *call = round->call;

    if (round->route == REQUEST) {
        bulk_Load load = {.data = round->buffer.bulk, .seed = order->seed, .order = order};

        CHECK_OK(bulk_Service_Take_start(call, &load, on_summary, round));
    } else if (round->route == REPLY) {
        CHECK_OK(bulk_Service_Make_start(call, order, on_made, round));
    } else if (round->route == UPLOAD) {
        shunt_call_on_writable(call, send_more, round);
        shunt_call_on_released(call, on_released, round);
        CHECK_OK(bulk_Service_Upload_start(call, on_summary, round));
        send_more(call, round);
    } else {
        CHECK_OK(bulk_Service_Download_start(call, order, on_message, on_done, round));
    }
}

static bool is_at_stage(const struct round *round)
{
    if (round->ends > 0 && !round->has_reply)
        return true;
    if (round->route == UPLOAD || round->route == DOWNLOAD)
        return shared_counts->taken > 0;
    return round->order.stage == bulk_Stage_NOWHERE || shared_counts->is_at_stage;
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

static void interrupt(struct round *round, shunt_time deadline)
{
    if (round->interruption == CANCEL) {
        shunt_call_cancel(round->call);
    } else if (round->interruption == DEADLINE) {
        sleep_until(deadline);
    } else if (round->interruption == CLOSE) {
        client_close(&client);
    } else if (round->interruption == KILL_CLIENT) {
        raise(SIGKILL);
    } else if (round->interruption == STOP_SERVER) {
        server_stop(&server);
    } else if (round->interruption == KILL_SERVER) {
        server_kill(&server);
    }
}

static void check_status(const struct round *round)
{
    static const shunt_status statuses[] = {
        [CANCEL] = SHUNT_CANCELLED,        [DEADLINE] = SHUNT_DEADLINE_EXCEEDED,
        [CLOSE] = SHUNT_CANCELLED,         [STOP_SERVER] = SHUNT_UNAVAILABLE,
        [KILL_SERVER] = SHUNT_UNAVAILABLE, [NO_INTERRUPTION] = SHUNT_OK,
    };
    bool may_win = round->route == REPLY ||
                   (round->route == REQUEST && round->order.stage == bulk_Stage_NOWHERE);

    CHECK_EQUAL(round->ends, 1);
    if (!may_win || round->status != SHUNT_OK)
        CHECK_STATUS(round->status, statuses[round->interruption]);
}

/* A receiver that stopped at a stage has tried one more read, after its sender had gone. */
static void check_late_read(const struct round *round)
{
    shunt_status status = (shunt_status)shared_counts->last_read;

    if (round->delivery == SHUNT_DELIVER_BYTES || round->order.stage == bulk_Stage_NOWHERE ||
        is_on_grpc()) /* where the bytes came with their message */
        return;
    if (round->route == REQUEST && round->interruption == CANCEL)
        CHECK_STATUS(status, SHUNT_ABORTED);
    else if (round->route == REQUEST && round->interruption == KILL_CLIENT)
        CHECK_STATUS(status, SHUNT_UNAVAILABLE);
    else if (round->route == REPLY && round->interruption >= STOP_SERVER)
        CHECK_STATUS(status, SHUNT_UNAVAILABLE);
    else if (round->interruption == CLOSE ||
             (round->route == REQUEST && round->interruption == STOP_SERVER))
        CHECK(status != SHUNT_OK);
}

static void play_as_client(struct round *round)
{
    const bulk_Order *order = &round->order;

    if (!client.channel)
        client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = worker));
    if (round->route == REQUEST)
        round->buffer = test_buffer_new(order->memory, order->size, order->segments, order->seed);
    if (round->route == UPLOAD)
        round->sender = stream_sender_new(order);
    round->call = shunt_call_new(client.channel);
    shunt_call_set_delivery(round->call, round->delivery);

    bool has_stage = order->stage != bulk_Stage_NOWHERE || round->route >= UPLOAD;
    shunt_time deadline = shunt_now() + round->delay + 100 * SHUNT_US;
    deadline += has_stage ? 2 * transfer_time : 0;
    if (round->interruption == DEADLINE)
        shunt_call_set_deadline(round->call, deadline);
    start(round);
    for (shunt_time since = shunt_now(); !is_at_stage(round);) {
        CHECK(shunt_now() - since < 60 * SHUNT_SECOND);
        shunt_worker_wait(worker, 100 * SHUNT_US);
    }
    progress_for(round->delay);
    interrupt(round, deadline);
    AWAIT(worker, round->ends > 0);
    check_status(round);

    /* A call that has its reply is past cancelling; there the interruption is to free it. */
    if (round->has_reply && round->interruption != CANCEL) {
        staged_reader_interrupt(&round->reader, true);
        AWAIT(worker, round->reader.has_ended);
    }
    if (round->has_reply)
        staged_reader_interrupt(&round->reader, false);
    shunt_call_free(round->call);
    AWAIT(worker, !round->reader.is_reading && round->sink.reading == 0);
}

/* What a child from the fork server has missed. */
struct child_args {
    struct round round;
    struct server server;
    shunt_time transfer_time;
};

static void play_as_child(void *opaque, int fd)
{
    struct child_args *args = opaque;

    (void)fd;
    server = args->server;
    transfer_time = args->transfer_time;
    CHECK_OK(shunt_worker_new(NULL, &worker));
    client = (struct client){0};
    play_as_client(&args->round);
    _exit(EXIT_FAILURE);
}

static void play_in_a_child(const struct round *round)
{
    struct child_args args = {*round, server, transfer_time};
    int status = 0;

    fflush(NULL);

    pid_t pid =
        fork_server_is_wanted() ? fork_server_spawn(play_as_child, &args, sizeof args, -1) : fork();
    if (pid == 0)
        play_as_child(&args, -1);
    CHECK(pid > 0 && waitpid(pid, &status, 0) == pid);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void play(struct round round)
{
    shared_counts->is_at_stage = false;
    shared_counts->taken = 0;
    shared_counts->last_read = SHUNT_OK;
    if (round.interruption == KILL_CLIENT)
        play_in_a_child(&round);
    else
        play_as_client(&round);

    if (round.interruption == STOP_SERVER || round.interruption == KILL_SERVER) {
        client_close(&client);
        CHECK(round.interruption == KILL_SERVER || shared_counts->live == 0);
        shared_counts->live = 0;
        checked_reads_verify();
        server = bulk_service_start(round.delivery, NULL);
    } else if (client.channel) {
        client_check_echo(&client, 1);
    }
    AWAIT(worker, shared_counts->live == 0);
    check_late_read(&round);
}

static struct round round_of(enum route route, enum interruption interruption,
                             shunt_delivery delivery, bulk_Stage stage)
{
    uint64_t random = next_random(&random_state);
    bool is_stream = route == UPLOAD || route == DOWNLOAD;
    shunt_time delay = (shunt_time)(next_random(&random_state) % (uint64_t)(transfer_time + 1));

    if (stage == bulk_Stage_AMID_READING)
        delay /= 4;
    else if (stage != bulk_Stage_NOWHERE)
        delay = 0;
    return (struct round){
        .route = route,
        .interruption = interruption,
        .delivery = delivery,
        .order = {.size = is_stream ? large_size() / 4 : large_size(),
                  .seed = random % 1000,
                  .memory = (bulk_Memory)(random / 1000 % 3),
                  .segments = random / 3000 % 2 * 150,
                  .count = UINT64_MAX,
                  .stage = stage},
        .delay = delay,
    };
}

/*
 * Starts the server, and finds how long a transfer takes here, to spread the interruptions over
 * that.
 */
static void set_up(shunt_delivery delivery)
{
    server = bulk_service_start(delivery, NULL);
    CHECK_OK(shunt_worker_new(NULL, &worker));
    transfer_time = 0;

    shunt_time least = SHUNT_FOREVER;
    for (int i = 0; i < 2; i++) {
        shunt_time since = shunt_now();

        play(round_of(REQUEST, NO_INTERRUPTION, delivery, bulk_Stage_NOWHERE));
        least = shunt_now() - since < least ? shunt_now() - since : least;
    }
    transfer_time = least;
}

static void tear_down(void)
{
    if (!client.channel)
        client = client_open(server.address, NULL);
    check_make(client.call, &(bulk_Order){.size = large_size()});
    finish();
    shunt_worker_free(worker);
    checked_reads_verify();
}

static void play_every_stage(enum interruption interruption, shunt_delivery delivery)
{
    for (enum route route = REQUEST; route < ROUTES; route++) {
        play(round_of(route, interruption, delivery, bulk_Stage_NOWHERE));
        if (route >= UPLOAD)
            continue;
        play(round_of(route, interruption, delivery, bulk_Stage_AFTER_READING));

        /* Where Shunt does the reading, only chance can find the other stages. */
        bool can_stop = delivery == SHUNT_DELIVER_SIZES;
        struct round early = round_of(route, interruption, delivery,
                                      can_stop ? bulk_Stage_BEFORE_READING : bulk_Stage_NOWHERE);
        early.delay /= 8;
        play(early);
        play(round_of(route, interruption, delivery,
                      can_stop ? bulk_Stage_AMID_READING : bulk_Stage_NOWHERE));
    }
}

static void interrupt_at_every_stage(enum interruption interruption)
{
    const char *setting = getenv("BULK_ROUNDS");
    unsigned long rounds = setting ? strtoul(setting, NULL, 10) : 1;

    random_state += interruption;
    FOR_EACH_DELIVERY (delivery) {
        set_up(delivery);
        for (unsigned long i = 0; i < rounds; i++)
            play_every_stage(interruption, delivery);
        tear_down();
    }
}

static void a_cancel_may_come_at_any_stage(void)
{
    interrupt_at_every_stage(CANCEL);
}

static void a_deadline_may_come_at_any_stage(void)
{
    interrupt_at_every_stage(DEADLINE);
}

static void the_channel_may_close_at_any_stage(void)
{
    interrupt_at_every_stage(CLOSE);
}

static void the_client_may_be_killed_at_any_stage(void)
{
    interrupt_at_every_stage(KILL_CLIENT);
}

static void the_server_may_stop_at_any_stage(void)
{
    interrupt_at_every_stage(STOP_SERVER);
}

static void the_server_may_be_killed_at_any_stage(void)
{
    interrupt_at_every_stage(KILL_SERVER);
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
    static const enum interruption interruptions[] = {CANCEL, KILL_CLIENT, CANCEL, CLOSE, CANCEL};

    for (unsigned i = 0; i < count; i++) {
        enum route route = (enum route)(i % ROUTES);
        bulk_Stage stage = (bulk_Stage)(route < UPLOAD ? next_random(&random_state) % 4 : 0);

        play(round_of(route, interruptions[i % 5], delivery, stage));
    }
    play(round_of(REQUEST, CANCEL, delivery, bulk_Stage_AFTER_READING)); /* leaves it connected */
    checked_reads_verify();
}

static void many_interruptions_leave_nothing_behind(void)
{
    FOR_EACH_DELIVERY (delivery) {
        set_up(delivery);

        struct footprint own = footprint_of(getpid()), servers = footprint_of(server.pid);
        play_at_random(8, delivery);
        own.resident_kib = process_status(getpid(), "VmRSS");
        servers.resident_kib = process_status(server.pid, "VmRSS");
        play_at_random(40, delivery);

        /* Where values ride, a stream queues megabytes, and malloc keeps those pages once freed. */
        shared_counts->trims_heap = true;
        play(round_of(REQUEST, NO_INTERRUPTION, delivery, bulk_Stage_NOWHERE));
        shared_counts->trims_heap = false;
        AWAIT(worker, has_shrunk_to(server.pid, &servers));
        AWAIT(worker, (malloc_trim(0), has_shrunk_to(getpid(), &own)));
        tear_down();
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_cancel_may_come_at_any_stage),          TEST(a_deadline_may_come_at_any_stage),
        TEST(the_channel_may_close_at_any_stage),      TEST(the_client_may_be_killed_at_any_stage),
        TEST(the_server_may_stop_at_any_stage),        TEST(the_server_may_be_killed_at_any_stage),
        TEST(many_interruptions_leave_nothing_behind),
    };
    return RUN_TESTS(argc, argv, tests, conformance_lanes());
}
