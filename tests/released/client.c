/*
 * Tests calls to the program ./server, which may be of another version and listens on PAIR_HOST, or
 * else on loopback. PAIR_VARIANT is the lane that must carry them, and any of these after it:
 *
 *   +psk, +certificates   TLS
 *   +auto                 the address does not demand the lane, and the ends choose rdma or tcp
 *   +offer                the same, and the connection begins on TCP
 */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <shunt/bulk.h>

#include "support/certificates.h"
#include "support/harness.h"
#include "values.h"

static char lane[32];
static shunt_proof proof;
static pid_t server_pid;
static shunt_channel *channel;
static shunt_call *call;
static shunt_arena *arena;

/* ---- The two ends ---- */

static void use_certificates(void)
{
    struct identity root = make_identity((struct certificate_spec){.common_name = "root"});
    struct identity identity = make_identity((struct certificate_spec){
        .common_name = "pair", .other_names = "DNS:pair.example", .issuer = &root});

    setenv("SHUNT_CERT_FILE", identity.cert_file, 1);
    setenv("SHUNT_KEY_FILE", identity.key_file, 1);
    setenv("SHUNT_CA_FILE", root.cert_file, 1);
    setenv("SHUNT_SERVER_NAME", "pair.example", 1);
}

static bool variant_has(const char *option)
{
    return strstr(test_variant(), option) != NULL;
}

/* Sets the environment for both ends, and writes the address to listen on. */
static void apply_variant(char *address, size_t size)
{
    static const char key[] = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f\n";
    const char *host = getenv("PAIR_HOST") ? getenv("PAIR_HOST") : "127.0.0.1";

    CHECK_EQUAL(sscanf(test_variant(), "%31[^+]", lane), 1);
    if (variant_has("+psk")) {
        proof = SHUNT_PROOF_PSK;
        setenv("SHUNT_PSK_FILE", make_secret_file(key, strlen(key)), 1);
    } else if (variant_has("+certificates")) {
        proof = SHUNT_PROOF_CERTIFICATE;
        use_certificates();
    }
    if (variant_has("+offer"))
        setenv("SHUNT_WIREUP", "tcp", 1);
    if (variant_has("+auto") || variant_has("+offer")) {
        setenv("SHUNT_LANES", "rdma,tcp", 1);
        snprintf(address, size, "%s:0", host);
    } else if (strcmp(lane, "unix") == 0) {
        snprintf(address, size, "tcp://unix:%s/socket", test_folder());
    } else {
        snprintf(address, size, "%s://%s:0", lane, host);
    }
}

/* Replaces `address` with the one that the server prints. */
static void start_server(char *address, int size)
{
    posix_spawn_file_actions_t actions;
    char program[] = "./server";
    int ends[2];

    CHECK_EQUAL(pipe2(ends, O_CLOEXEC), 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    CHECK_EQUAL(posix_spawn(&server_pid, program, &actions, NULL,
                            (char *[]){program, address, NULL}, environ),
                0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    FILE *output = fdopen(ends[0], "r");
    CHECK(output && fgets(address, size, output));
    address[strcspn(address, "\n")] = '\0';
    fclose(output);
}

static const pair_Facts *describe(void)
{
    const pair_Facts *facts;

    CHECK_OK(pair_Pair_Describe(call, &(pair_Order){0}, &facts));
    return facts;
}

static void check_connection(void)
{
    const pair_Facts *facts = describe();

    CHECK_TEXT(shunt_channel_lane(channel), lane);
    CHECK_TEXT(facts->lane.data, lane);
    CHECK_EQUAL(facts->proof, proof);
    CHECK_TEXT(facts->peer_name.data, proof == SHUNT_PROOF_CERTIFICATE ? "pair.example" : "");
}

static void begin(void)
{
    char address[500];

    apply_variant(address, sizeof address);
    start_server(address, sizeof address);
    CHECK_OK(shunt_connect(address, SHUNT_CHANNEL_OPTIONS(.connect_timeout = 60 * SHUNT_SECOND),
                           &channel));
    call = shunt_call_new(channel);
    arena = shunt_arena_new();
    CHECK(call && arena);
    check_connection();
}

static void close_and_await_server(void)
{
    int status = -1;

    shunt_arena_free(arena);
    shunt_call_free(call);
    shunt_channel_close(channel);
    CHECK_EQUAL(waitpid(server_pid, &status, 0), server_pid);
    CHECK_EQUAL(status, 0);
}

static void finish(void)
{
    check_connection();
    kill(server_pid, SIGTERM);
    close_and_await_server();
}

/* A new one for each message, so that the bytes of an earlier one cannot pass. */
static uint32_t next_seed(void)
{
    static uint32_t seed;

    return ++seed % MAX_SEED;
}

/* ---- Unary calls ---- */

/* The way of a single value, or NULL where that depends on the machine. */
static const char *expected_way(const pair_Shape *shape)
{
    bool is_socket = strcmp(lane, "tcp") == 0 || strcmp(lane, "unix") == 0;

    if (shape->value_count != 1 || shape->value_size == 0)
        return NULL;
    if (shape->value_size <= (is_socket ? 128 * KIB : 32 * KIB))
        return "message";
    if (strcmp(lane, "shm") == 0)
        return shape->memory == pair_Memory_SHARED ? "shm_region" : NULL;
    if (strcmp(lane, "rdma") == 0)
        return "rdma_read";
    if (strcmp(lane, "ofi") == 0)
        return "ofi_read";
    return is_socket || shape->value_size > 128 * KIB ? "frames" : NULL;
}

static void check_both_directions(pair_Shape shape, shunt_delivery delivery)
{
    const char *way = expected_way(&shape);
    const pair_Receipt *receipt;
    const pair_Data *reply;

    shape.seed = next_seed();

    pair_Data request = data_new(&shape, arena);
    CHECK_OK((delivery == SHUNT_DELIVER_SIZES ? pair_Pair_PutSizes : pair_Pair_Put)(call, &request,
                                                                                    &receipt));
    if (way)
        CHECK_TEXT(receipt->way.data, way);
    shunt_arena_reset(arena);

    shape.seed = next_seed();
    shunt_call_set_delivery(call, delivery);
    CHECK_OK(pair_Pair_Get(call, &(pair_Order){.shape = &shape}, &reply));
    CHECK(pair_Shape_equal(reply->shape, &shape) && is_intact(reply));
    if (way)
        CHECK_TEXT(way_of(reply), way);
}

/* A frame holds a power of two, less its headers, so many sizes just below each are tried. */
static void messages_of_every_size_arrive(void)
{
    begin();
    for (uint32_t power = 128; power <= 256 * KIB; power *= 2)
        for (uint32_t size = power - 64; size <= power + 1; size++)
            check_both_directions((pair_Shape){.plain_size = size}, SHUNT_DELIVER_BYTES);
    check_both_directions((pair_Shape){0}, SHUNT_DELIVER_BYTES);
    check_both_directions((pair_Shape){.plain_size = 3 * MIB + 1}, SHUNT_DELIVER_BYTES);
    finish();
}

static void check_mirror(const pair_Order *order)
{
    const pair_Receipt *receipt;

    CHECK_STATUS(pair_Pair_Mirror(call, order, &receipt), (shunt_status)order->status);
    CHECK_CONTAINS(shunt_call_error(call), order->status ? order->text.data : "");
}

static void errors_keep_their_codes_and_texts(void)
{
    const pair_Receipt *receipt;
    char long_text[501] = "";

    begin();
    for (uint32_t status = SHUNT_CANCELLED; status <= SHUNT_UNAUTHENTICATED; status++)
        check_mirror(&(pair_Order){.status = status, .text = shunt_str_of("as ordered, Zoë")});
    memset(long_text, 'x', sizeof long_text - 1);
    check_mirror(&(pair_Order){.status = SHUNT_ABORTED, .text = shunt_str_of(long_text)});
    CHECK_STATUS(pair_Pair_Unserved(call, &(pair_Order){0}, &receipt), SHUNT_UNIMPLEMENTED);
    CHECK_CONTAINS(shunt_call_error(call), "pair.Pair/Unserved");
    finish();
}

/* The versions have different limits for it, and the longer text must be cut, not refused. */
static void a_very_long_error_text_does_no_harm(void)
{
    static char text[20000];
    const pair_Receipt *receipt;

    begin();
    memset(text, 'x', sizeof text - 1);
    CHECK_STATUS(
        pair_Pair_Mirror(call, &(pair_Order){.status = SHUNT_ABORTED, .text = shunt_str_of(text)},
                         &receipt),
        SHUNT_ABORTED);
    CHECK_CONTAINS(shunt_call_error(call), text + sizeof text - 200);
    finish();
}

static void check_is_as_sent(const shunt_metadata *got)
{
    const char *key, *sent_key;
    shunt_str value, sent_value;
    size_t at = 0, sent_at = 0;

    while (shunt_metadata_next(shunt_call_metadata(call), &sent_at, &sent_key, &sent_value)) {
        CHECK(shunt_metadata_next(got, &at, &key, &value));
        CHECK_TEXT(key, sent_key);
        CHECK(value.size == sent_value.size &&
              memcmp(value.data, sent_value.data, value.size) == 0);
    }
    CHECK(!shunt_metadata_next(got, &at, &key, &value));
}

static void add_metadata(void)
{
    static char large[15 * KIB];
    shunt_metadata *metadata = shunt_call_metadata(call);

    for (size_t i = 0; i < sizeof large; i++)
        large[i] = (char)i;
    CHECK_OK(shunt_metadata_add(metadata, "twice", shunt_str_of("one")));
    CHECK_OK(shunt_metadata_add(metadata, "empty", shunt_str_of("")));
    CHECK_OK(shunt_metadata_add(metadata, "twice", shunt_str_of("two")));
    CHECK_OK(shunt_metadata_add(metadata, "large-bin", (shunt_str){large, sizeof large}));
}

static void metadata_comes_back_with_replies_and_errors(void)
{
    begin();
    CHECK_OK(shunt_metadata_add(shunt_call_metadata(call), "small", shunt_str_of("value")));
    for (int round = 0; round < 4; round++) {
        if (round == 2)
            add_metadata();
        check_mirror(
            &(pair_Order){.status = round % 2 ? SHUNT_NOT_FOUND : SHUNT_OK, .text = {"no", 2}});
        check_is_as_sent(shunt_call_headers(call));
        check_is_as_sent(shunt_call_trailers(call));
    }
    finish();
}

static void ignore_end(shunt_call *ended, shunt_status status, const pair_Receipt *reply, void *arg)
{
    (void)ended, (void)status, (void)reply, (void)arg;
}

/* The harness bounds the wait. */
static const pair_Facts *await_held(uint32_t count)
{
    const pair_Facts *facts;

    while ((facts = describe())->held != count)
        usleep(1000);
    return facts;
}

static shunt_call *start_holding(void)
{
    shunt_call *holding = shunt_call_new(channel);

    CHECK(holding);
    CHECK_OK(pair_Pair_Hold_start(holding, &(pair_Order){0}, ignore_end, NULL));
    return holding;
}

static void deadlines_and_cancels_reach_the_handler(void)
{
    const pair_Receipt *receipt;

    begin();
    CHECK_EQUAL(describe()->time_left, SHUNT_FOREVER);
    shunt_call_set_timeout(call, 1000 * SHUNT_SECOND);

    shunt_time left = describe()->time_left;
    CHECK(left > 880 * SHUNT_SECOND && left < 1001 * SHUNT_SECOND);
    shunt_call_set_timeout(call, 50 * SHUNT_MS);
    CHECK_STATUS(pair_Pair_Hold(call, &(pair_Order){0}, &receipt), SHUNT_DEADLINE_EXCEEDED);
    shunt_call_set_timeout(call, SHUNT_FOREVER);
    await_held(0);

    shunt_call *holding = start_holding();
    await_held(1);
    shunt_call_cancel(holding);
    CHECK_STATUS(shunt_call_wait(holding), SHUNT_CANCELLED);
    CHECK_EQUAL(await_held(0)->last_cancel, SHUNT_CANCELLED);
    shunt_call_free(holding);
    finish();
}

/* ---- Bulk ---- */

/* Every threshold of either version is a power of two. Large sizes take the kinds in turn. */
static void check_bulk_sizes(shunt_delivery delivery)
{
    uint32_t turn = 0;

    begin();
    for (uint32_t power = 1; power < MAX_VALUE_SIZE; power *= 2, turn++) {
        for (uint32_t size = power - 1; size <= power + 1; size++, turn++) {
            for (uint32_t kind = 0; kind < (power <= 256 * KIB ? 3 : 1); kind++) {
                pair_Memory memory = (pair_Memory)((turn + kind) % 3);

                check_both_directions(
                    (pair_Shape){.value_size = size, .value_count = 1, .memory = memory}, delivery);
            }
        }
    }
    finish();
}

static void bulk_of_every_size_is_delivered(void)
{
    check_bulk_sizes(SHUNT_DELIVER_BYTES);
}

static void bulk_of_every_size_can_be_read(void)
{
    check_bulk_sizes(SHUNT_DELIVER_SIZES);
}

/* Past 256 KiB a message, only the very smallest values ride in it: of 12 bytes, or 64 in 0.1.0. */
static void bulk_comes_in_many_values_and_segments(void)
{
    static const pair_Shape shapes[] = {
        {.value_size = 32 * KIB, .value_count = 8},
        {.value_size = 32 * KIB, .value_count = 9},
        {.value_size = 12, .value_count = 10, .plain_size = 256 * KIB},
        {.value_size = 13, .value_count = 10, .plain_size = 256 * KIB},
        {.value_size = 64, .value_count = 4200},
        {.value_size = 65, .value_count = 4200},
        {.value_size = 200 * KIB + 1, .value_count = 5, .plain_size = 100 * KIB},
        {.value_size = 1000, .value_count = 1, .segment_size = 7},
        {.value_size = 200 * KIB, .value_count = 1, .segment_size = 1000},
        {.value_size = MIB + 1, .value_count = 1, .segment_size = 16 * KIB - 1},
        {.value_size = MIB + 1, .value_count = 1, .segment_size = 16 * KIB + 1},
    };

    begin();
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        pair_Shape shape = shapes[i];

        check_both_directions(shape, SHUNT_DELIVER_BYTES);
        shape.memory = pair_Memory_SHARED;
        check_both_directions(shape,
                              shape.value_count > 100 ? SHUNT_DELIVER_BYTES : SHUNT_DELIVER_SIZES);
    }
    finish();
}

static void bulk_reaches_a_field_of_plain_bytes(void)
{
    static shunt_method method;
    const void *receipt;

    begin();
    method = pair_Pair_PutUnmarked_method;
    method.request = &pair_Data_type;
    for (uint32_t size = 100; size < 2 * MIB; size *= 20) {
        pair_Data data = data_new(
            &(pair_Shape){.seed = next_seed(), .value_size = size, .value_count = 3}, arena);

        CHECK_OK(shunt_stub_call(call, &method, &data, &receipt));
        CHECK_EQUAL(((const pair_Receipt *)receipt)->count, 3);
    }
    finish();
}

/* ---- Streams ---- */

/* Each but the first is more than a window; the second, more messages than a sender runs ahead. */
static const struct stream {
    uint32_t count;
    pair_Shape shape;
} streams[] = {
    {0, {0}},
    {300, {.value_size = 33 * KIB, .value_count = 1, .memory = pair_Memory_REGISTERED}},
    {3000, {.plain_size = 100}},
    {4, {.plain_size = 300 * KIB}},
    {100, {.value_size = 4 * KIB, .value_count = 1}},
    {9, {.value_size = MIB + 1, .value_count = 1}},
    {10, {.value_size = 129 * KIB, .value_count = 2, .memory = pair_Memory_SHARED}},
};

static const struct stream *const streams_end = streams + sizeof streams / sizeof *streams;

static void check_received(const pair_Data *data, pair_Shape shape, uint32_t seed)
{
    shape.seed = seed;
    CHECK(pair_Shape_equal(data->shape, &shape) && is_intact(data));
}

static void check_download(const struct stream *stream, shunt_status end)
{
    pair_Order order = {.shape = &stream->shape, .count = stream->count, .status = end};
    const pair_Data *data;

    CHECK_OK(pair_Pair_Download_open(call, &order));
    for (uint32_t i = 0; i < stream->count; i++) {
        CHECK_OK(pair_Pair_Download_recv(call, &data));
        check_received(data, stream->shape, i);
    }
    CHECK_STATUS(pair_Pair_Download_recv(call, &data), end ? end : SHUNT_END_OF_STREAM);
    check_is_as_sent(shunt_call_headers(call));
    check_is_as_sent(shunt_call_trailers(call));
}

static void a_server_streams(void)
{
    begin();
    add_metadata();
    for (const struct stream *stream = streams; stream < streams_end; stream++)
        check_download(stream, SHUNT_OK);
    check_download(&(struct stream){5, {.plain_size = 10}}, SHUNT_ABORTED);
    shunt_call_set_delivery(call, SHUNT_DELIVER_SIZES);
    check_download(&(struct stream){5, {.value_size = 200 * KIB, .value_count = 1}}, SHUNT_OK);
    finish();
}

/* It waits only when it must, so that it runs as far ahead as the two ends allow. */
static void a_client_streams(void)
{
    const pair_Receipt *receipt;

    begin();
    for (const struct stream *stream = streams; stream < streams_end; stream++) {
        CHECK_OK(pair_Pair_Upload_open(call));
        for (pair_Shape shape = stream->shape; shape.seed < stream->count; shape.seed++) {
            pair_Data data = data_new(&shape, arena);
            shunt_status status = pair_Pair_Upload_send(call, &data);

            CHECK_OK(status == SHUNT_WOULD_BLOCK ? pair_Pair_Upload_send_wait(call, &data)
                                                 : status);
        }
        CHECK_OK(pair_Pair_Upload_finish(call, &receipt));
        CHECK_EQUAL(receipt->count, stream->count);
    }
    finish();
}

static void check_exchange(pair_Shape shape)
{
    pair_Data data = data_new(&shape, arena);
    const pair_Data *answer;

    CHECK_OK(pair_Pair_Exchange_send_wait(call, &data));
    CHECK_OK(pair_Pair_Exchange_recv(call, &answer));
    check_received(answer, shape, shape.seed + 1);
}

static void end_exchange(void)
{
    const pair_Data *answer;

    shunt_call_close_send(call);
    CHECK_STATUS(pair_Pair_Exchange_recv(call, &answer), SHUNT_END_OF_STREAM);
}

static void both_ends_stream(void)
{
    begin();
    for (const struct stream *stream = streams; stream < streams_end; stream++) {
        CHECK_OK(pair_Pair_Exchange_open(call));
        for (pair_Shape shape = stream->shape; shape.seed < stream->count && shape.seed < 100;
             shape.seed++)
            check_exchange(shape);
        end_exchange();
    }
    finish();
}

static void a_stream_is_cancelled_amid_its_bulk(void)
{
    pair_Shape shape = {.value_size = MIB, .value_count = 1, .memory = pair_Memory_REGISTERED};
    const pair_Data *data;

    begin();
    CHECK_OK(pair_Pair_Download_open(call, &(pair_Order){.shape = &shape, .count = MAX_SEED}));
    CHECK_OK(pair_Pair_Download_recv(call, &data));
    shunt_call_cancel(call);
    CHECK_STATUS(shunt_call_wait(call), SHUNT_CANCELLED);
    check_both_directions((pair_Shape){.value_size = MIB, .value_count = 1}, SHUNT_DELIVER_BYTES);
    finish();
}

/* The drain has no timeout, so the server exits only if the two ends agree that it is over. */
static void a_drain_lets_a_stream_finish_and_then_ends(void)
{
    pair_Shape shape = {.value_size = 200 * KIB, .value_count = 1};
    siginfo_t info = {0};

    begin();
    CHECK_OK(pair_Pair_Exchange_open(call));
    check_exchange(shape);
    kill(server_pid, SIGTERM);
    while (shunt_channel_get_state(channel) == SHUNT_CHANNEL_READY)
        check_exchange(shape);
    check_exchange(shape);
    end_exchange();
    while (waitid(P_PID, (id_t)server_pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && !info.si_pid)
        shunt_worker_wait(shunt_channel_worker(channel), 5 * SHUNT_MS);
    close_and_await_server();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(messages_of_every_size_arrive),
        TEST(errors_keep_their_codes_and_texts),
        TEST(a_very_long_error_text_does_no_harm),
        TEST(metadata_comes_back_with_replies_and_errors),
        TEST(deadlines_and_cancels_reach_the_handler),
        TEST(bulk_of_every_size_is_delivered),
        TEST(bulk_of_every_size_can_be_read),
        TEST(bulk_comes_in_many_values_and_segments),
        TEST(bulk_reaches_a_field_of_plain_bytes),
        TEST(a_server_streams),
        TEST(a_client_streams),
        TEST(both_ends_stream),
        TEST(a_stream_is_cancelled_amid_its_bulk),
        TEST(a_drain_lets_a_stream_finish_and_then_ends),
    };
    const char *variant = getenv("PAIR_VARIANT");
    const char *variants[] = {variant ? variant : "shm", NULL};

    return RUN_TESTS(argc, argv, tests, variants);
}
