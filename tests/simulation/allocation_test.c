/*
 * Fails each allocation and mapping in turn through the life of a real server and a real channel,
 * at one end at a time. The two share a thread, so that the allocations come in a steady order.
 */
#include <stdio.h>
#include <unistd.h>

#include "plugin/registry.h"
#include "sim.shunt.h"
#include "simulation/heap.h"
#include "simulation/watcher.h"
#include "support/peers.h"

enum {
    LARGE = 70000,      /* more than a frame or a stream's first window */
    BULK_SIZE = 300000, /* detached on every lane, and prefetched in a mapping of its own */
    MESSAGES = 3,
};

enum end {
    CLIENT,
    SERVER
};

struct ending {
    unsigned count, messages;
    shunt_status status;
    bool is_reading;
};

static enum end starved;
static bool stays_empty;
static const shunt_credentials *credentials;
static shunt_worker *workers[2];
static unsigned open_requests, errors;
static uint8_t pattern[BULK_SIZE], prefetched[BULK_SIZE];

/* The tls plugin is linked in, where there is one, so that its allocations are wrapped too. */
#pragma weak shunt_plugin
shunt_status __real_transport_find(const char *name, const shunt_transport **transport);
shunt_status __wrap_transport_find(const char *name, const shunt_transport **transport);

shunt_status __wrap_transport_find(const char *name, const shunt_transport **transport)
{
    if (strcmp(name, "tls") != 0)
        return __real_transport_find(name, transport);
    *transport = &shunt_plugin;
    return SHUNT_OK;
}

static void act_as(enum end end)
{
    the_heap.is_exempt = end != starved;
}

static void progress(void)
{
    act_as(SERVER);
    shunt_worker_progress(workers[SERVER]);
    act_as(CLIENT);
    shunt_worker_progress(workers[CLIENT]);
}

/* An error must have a failed allocation behind it, and a text. */
static bool went_well(shunt_status status, const char *text)
{
    if (status == SHUNT_OK)
        return true;
    if (the_heap.failures == 0 || !*text)
        test_fail(__FILE__, __LINE__, "%s with no cause or no text: %s", shunt_status_name(status),
                  text);
    errors++;
    return false;
}

static bool succeeds(shunt_status status)
{
    return went_well(status, shunt_last_error());
}

static void check_payload(const sim_Payload *payload)
{
    CHECK(payload->plain.size == payload->plan);
    CHECK(payload->plain.size == 0 ||
          memcmp(payload->plain.data, pattern, payload->plain.size) == 0);
    for (size_t i = 0; i < payload->bulk.count; i++) {
        const shunt_bulk *value = &payload->bulk.items[i];

        CHECK(value->size == BULK_SIZE &&
              (!value->data || memcmp(value->data, pattern, BULK_SIZE) == 0));
    }
}

/* ---- The server ---- */

static void on_request_done(shunt_request *rq, void *arg)
{
    (void)rq, (void)arg;
    open_requests--;
}

static void count_request(shunt_request *rq)
{
    open_requests++;
    shunt_request_on_done(rq, on_request_done, NULL);
}

static void echo(shunt_request *rq, const sim_Payload *request, void *state)
{
    (void)state;
    count_request(rq);
    check_payload(request);
    succeeds(shunt_metadata_add(shunt_request_trailers(rq), "key", shunt_str_of("value")));
    succeeds(sim_Test_Unary_reply(rq, request));
}

static void send_bulk(shunt_request *rq, const sim_Payload *request, void *state)
{
    shunt_bulk bulk = shunt_bulk_of(pattern, BULK_SIZE);

    (void)request, (void)state;
    count_request(rq);
    succeeds(sim_Test_Again_reply(rq, &(sim_Payload){.bulk = {&bulk, 1}}));
}

static void echo_message(shunt_request *rq, const sim_Payload *message, void *arg)
{
    (void)arg;
    if (!message) {
        shunt_request_finish(rq);
        return;
    }
    check_payload(message);
    if (!succeeds(sim_Test_Both_write(rq, message)))
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "%s", shunt_last_error());
}

static void echo_stream(shunt_request *rq, void *state)
{
    (void)state;
    count_request(rq);
    sim_Test_Both_on_message(rq, echo_message, NULL);
}

static bool open_server(shunt_server **server)
{
    static const sim_Test_handlers handlers = {
        .Unary = echo, .Again = send_bulk, .Both = echo_stream};
    char address[32];

    snprintf(address, sizeof address, "%.3s://127.0.0.1:0", test_variant());
    act_as(SERVER);
    return succeeds(shunt_worker_new(NULL, &workers[SERVER])) &&
           succeeds(shunt_server_new(
               SHUNT_SERVER_OPTIONS(.worker = workers[SERVER], .credentials = credentials),
               server)) &&
           succeeds(sim_Test_register(*server, &handlers, NULL)) &&
           succeeds(shunt_server_listen(*server, address));
}

/* ---- The client ---- */

static void on_end(shunt_call *call, shunt_status status, void *arg)
{
    struct ending *ending = arg;

    went_well(status, shunt_call_error(call));
    ending->status = status;
    ending->count++;
}

static void on_read(shunt_status status, void *arg)
{
    ((struct ending *)arg)->is_reading = false;
    CHECK(!succeeds(status) || memcmp(prefetched, pattern, BULK_SIZE) == 0);
}

static void on_reply(shunt_call *call, shunt_status status, const sim_Payload *reply, void *arg)
{
    struct ending *ending = arg;

    on_end(call, status, arg);
    if (!reply)
        return;
    check_payload(reply);
    if (reply->bulk.count > 0 && !reply->bulk.items[0].data)
        ending->is_reading = succeeds(shunt_bulk_read_start(
            &reply->bulk.items[0], 0, shunt_bulk_of(prefetched, BULK_SIZE), on_read, ending));
}

static void on_message(shunt_call *call, const sim_Payload *message, void *arg)
{
    (void)call;
    check_payload(message);
    CHECK_EQUAL(message->index, ((struct ending *)arg)->messages++);
}

/* No call has a deadline, so one that is forgotten hangs. */
static void await_end(const struct ending *ending)
{
    while (ending->count == 0 || ending->is_reading)
        progress();
    progress();
    CHECK_EQUAL(ending->count, 1);
}

static sim_Payload payload_of(size_t size, const shunt_bulk *bulk)
{
    return (sim_Payload){size, .plain = shunt_bytes_of(pattern, size), .bulk = {bulk, !!bulk}};
}

static void make_call(shunt_call *call, const shunt_method *method, sim_Payload request)
{
    struct ending ending = {0};

    if (succeeds(shunt_stub_start(call, method, &request, NULL, (shunt_fn)on_reply, &ending)))
        await_end(&ending);
}

static void make_stream(shunt_call *call, const shunt_bulk *bulk)
{
    sim_Payload messages[MESSAGES] = {payload_of(10, NULL), payload_of(10, bulk),
                                      payload_of(LARGE, NULL)};
    struct ending ending = {0};
    unsigned sent = 0;

    if (!succeeds(sim_Test_Both_start(call, on_message, on_end, &ending)))
        return;
    for (; sent < MESSAGES; sent++) {
        messages[sent].index = sent;
        if (!succeeds(sim_Test_Both_send(call, &messages[sent])))
            break;
    }
    shunt_call_close_send(call);
    await_end(&ending);
    CHECK(ending.status != SHUNT_OK || ending.messages == sent);
}

static void make_calls(shunt_call *call)
{
    shunt_bulk bulk = shunt_bulk_of(pattern, BULK_SIZE);
    void *shared = NULL;

    make_call(call, &sim_Test_Unary_method, payload_of(10, NULL));
    succeeds(shunt_metadata_add(shunt_call_metadata(call), "key", shunt_str_of("value")));
    make_call(call, &sim_Test_Unary_method, payload_of(LARGE, NULL));
    if (credentials)
        return; /* TLS lies below all that the rest would add */
    make_stream(call, &bulk);
    make_call(call, &sim_Test_Unary_method, payload_of(10, &bulk));
    if (succeeds(shunt_mem_alloc(SHUNT_HOST, BULK_SIZE, &shared))) {
        bulk.data = memcpy(shared, pattern, BULK_SIZE);
        make_call(call, &sim_Test_Unary_method, payload_of(10, &bulk));
        shunt_mem_free(shared);
    }
    shunt_call_set_delivery(call, SHUNT_DELIVER_SIZES);
    make_call(call, &sim_Test_Again_method, payload_of(10, NULL));
}

static void run_client(const char *address)
{
    shunt_channel *channel = NULL;

    act_as(CLIENT);
    if (!succeeds(shunt_worker_new(NULL, &workers[CLIENT])) ||
        !succeeds(shunt_channel_new(
            address, SHUNT_CHANNEL_OPTIONS(.worker = workers[CLIENT], .credentials = credentials),
            &channel)))
        return;

    shunt_call *call = shunt_call_new(channel);
    if (went_well(call ? SHUNT_OK : SHUNT_RESOURCE_EXHAUSTED, "no call"))
        make_calls(call);
    CHECK(the_heap.failures > 0 || strncmp(shunt_channel_lane(channel), test_variant(), 3) == 0);
    shunt_call_free(call);
    shunt_channel_close(channel);
    progress();
}

/* ---- Trials ---- */

static void live_once(void)
{
    shunt_server *server = NULL;

    workers[CLIENT] = workers[SERVER] = NULL;
    if (open_server(&server))
        run_client(shunt_server_address(server, 0));
    shunt_worker_free(workers[CLIENT]);
    act_as(SERVER);
    shunt_server_free(server);
    shunt_worker_free(workers[SERVER]);
    CHECK_EQUAL(open_requests, 0);
}

/* Up to the life in which none fails. That one also shows that the others have damaged nothing. */
static void fail_each_in_turn(void)
{
    size_t descriptors = process_descriptors(getpid());
    long tables = credentials ? 1 : 2; /* of descriptors, and with bulk of regions; they stay */
    unsigned nth = 1, trials = 0, with_errors = 0;

    the_heap = (struct heap){0};
    do {
        long blocks = the_heap.blocks;

        begin_trial(nth);
        the_heap = (struct heap){blocks, .countdown = nth, .stays_empty = stays_empty};
        errors = 0;
        live_once();
        CHECK(the_heap.blocks <= tables);
        CHECK_EQUAL(the_heap.mappings, 0);
        CHECK_EQUAL(process_descriptors(getpid()), descriptors);
        trials++;
        with_errors += errors > 0;
        nth += the_heap.blocks == blocks; /* a table that has been made renumbers what follows */
    } while (the_heap.failures > 0);
    CHECK_EQUAL(the_heap.blocks, tables);
    CHECK(with_errors > nth / 2);
    printf("      %u failures, of which %u led to an error\n", trials - 1, with_errors);
}

static void use_key(void)
{
    static const char key[] = "00112233445566778899aabbccddeeff";
    static shunt_credentials own = {.size = sizeof own};

    if (!&shunt_plugin)
        test_skip("the tls plugin was not built");
    own.psk_hex = shunt_str_of(key); /* a file would start a thread, and the heap is for one */
    credentials = &own;
}

static void sweep(enum end end, bool do_later_ones_fail)
{
    uint64_t nth;

    starved = end;
    stays_empty = do_later_ones_fail;
    setenv("SHUNT_WIREUP", "tcp", 1);
    shunt_log_set_level(SHUNT_LOG_OFF);
    for (size_t i = 0; i < BULK_SIZE; i++)
        pattern[i] = pattern_at(1, i);
    if (strstr(test_variant(), "psk"))
        use_key();
    if (!watch_trials(fail_each_in_turn, &nth))
        test_fail(__FILE__, __LINE__, "that was when allocation %u failed", (unsigned)nth);
}

static void a_client_survives_one_failure(void)
{
    sweep(CLIENT, false);
}

static void a_server_survives_one_failure(void)
{
    sweep(SERVER, false);
}

static void a_client_survives_when_all_later_ones_fail(void)
{
    sweep(CLIENT, true);
}

static void a_server_survives_when_all_later_ones_fail(void)
{
    sweep(SERVER, true);
}

int main(int argc, char **argv)
{
    static const char *const variants[] = {"shm", "tcp", "shm+psk", "tcp+psk", NULL};
    static const struct test tests[] = {
        TEST(a_client_survives_one_failure),
        TEST(a_server_survives_one_failure),
        TEST(a_client_survives_when_all_later_ones_fail),
        TEST(a_server_survives_when_all_later_ones_fail),
    };
    return RUN_TESTS(argc, argv, tests, variants);
}
