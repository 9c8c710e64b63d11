/* Counts the ofi plugin's copies, registrations and keys, on the wrapper. The client sends. */
#include <sched.h>

#include "ofi/wrapped.h"
#include "support/namespaces.h"

#define SIZE (4 * MIB)

static struct test_buffer buffer;

static void wrap_sharing(const char *providers)
{
    wrap(providers);
    setenv("SHUNT_SHARE_MEMORY", "anyone", 1);
}

static void watch(const void *data, size_t size)
{
    at_client->watched = data;
    at_client->watched_size = size;
}

static void make_buffer(bulk_Memory memory, size_t size, size_t segments)
{
    buffer = test_buffer_new(memory, size, segments, 7);
    watch(buffer.room, buffer.room_size);
}

static size_t keys_to_buffer(void)
{
    size_t count = 0;

    for (int i = 0; i < WRAPPER_WATCHED_KEYS; i++)
        count += at_client->watched_keys[i] != 0;
    return count;
}

/* Returns how many of the bytes the sender copied. */
static size_t send_value(shunt_bulk value)
{
    size_t read = at_server->bytes_read, in_place = at_server->bytes_read_in_place;

    CHECK_TEXT(check_inspect(client.call, &(bulk_Load){.data = value})->way.data, "ofi_read");
    CHECK_EQUAL(at_server->bytes_read - read, value.size);
    return value.size - (at_server->bytes_read_in_place - in_place);
}

static void end(void)
{
    test_buffer_free(&buffer);
    finish();
}

/* Shunt tells hosts apart by their boot ids. */
static void begin_on_two_hosts(void)
{
    isolate();
    start_wrapped_server();
    CHECK_EQUAL(unshare(CLONE_NEWNS), 0);
    shell("cat /proc/sys/kernel/random/uuid >%s/id && mount --bind %s/id "
          "/proc/sys/kernel/random/boot_id",
          test_folder(), test_folder());
    client = client_open(server.address, NULL);
}

/* ---- In place ---- */

/* The receiver has a buffer for each read that it has ever had under way: at most one a piece. */
static void check_warm_transfers(bulk_Memory memory)
{
    make_buffer(memory, SIZE, 0);
    CHECK_EQUAL(send_value(buffer.bulk), 0);

    size_t senders = at_client->registrations, receivers = at_server->registrations;
    for (int i = 0; i < 10; i++)
        CHECK_EQUAL(send_value(buffer.bulk), 0);
    CHECK_EQUAL(keys_to_buffer(), 1);
    CHECK_EQUAL(at_client->remote_keys, 1);
    CHECK(at_client->registrations - senders <= 2 * 8); /* for messages */
    CHECK(at_server->registrations - receivers <= 3 * 8);
    test_buffer_free(&buffer);
    AWAIT(client.worker, at_client->remote_keys == 0);
}

static void cxi_reads_a_region_in_place_with_one_registration(void)
{
    wrap_sharing("cxi");
    begin_wrapped();
    check_warm_transfers(bulk_Memory_REGISTERED);
    check_warm_transfers(bulk_Memory_SHARED);
    CHECK_EQUAL(at_client->registrations, 2 + 2); /* two find out whether keys are cached */
    CHECK_EQUAL(at_server->registrations, 0);
    finish();
}

static void efa_reads_in_place_between_hosts(void)
{
    wrap_sharing("efa");
    begin_on_two_hosts();
    check_warm_transfers(bulk_Memory_REGISTERED);
    finish();
}

static void a_receiver_keeps_its_buffers_registered(void)
{
    wrap("efa-direct");
    begin_wrapped();
    make_buffer(bulk_Memory_PLAIN, 512 * KIB, 0);
    send_value(buffer.bulk);

    size_t before = at_server->registrations;
    for (int i = 0; i < 20; i++)
        send_value(buffer.bulk);
    CHECK(at_server->registrations - before <= 4); /* for messages */
    end();
}

static void a_large_region_is_registered_only_where_it_is_sent(void)
{
    uint8_t *region;

    wrap_sharing("cxi");
    begin_wrapped();
    CHECK_OK(shunt_mem_alloc(SHUNT_HOST, 1024 * MIB, (void **)&region));
    watch(region, 1024 * MIB);

    uint8_t *value = region + 128 * MIB - 100001;
    fill_pattern(value, MIB, 3);
    CHECK_EQUAL(send_value(shunt_bulk_of(value, MIB)), 0);
    CHECK_EQUAL(at_client->registered_bytes, 128 * MIB);
    finish();
    CHECK_EQUAL(at_client->registered_bytes, 0);
    shunt_mem_free(region);
}

static void large_segments_are_read_in_place_and_small_ones_gathered(void)
{
    shunt_segment segments[64];

    wrap_sharing("cxi");
    begin_wrapped();
    make_buffer(bulk_Memory_REGISTERED, SIZE, 0);
    for (size_t size = KIB; size <= 32 * KIB; size *= 32) {
        for (size_t i = 0; i < 64; i++)
            segments[i] = (shunt_segment){buffer.room + (63 - i) * 50 * KIB, size};
        CHECK_EQUAL(send_value(shunt_bulk_of_segments(segments, 64)), size == KIB ? 64 * KIB : 0);
    }
    end();
}

/* ---- Copies ---- */

static void check_copied(const char *reason)
{
    make_buffer(bulk_Memory_REGISTERED, SIZE, 0);
    CHECK_EQUAL(send_value(buffer.bulk), SIZE);
    CHECK_EQUAL(keys_to_buffer(), 0);
    CHECK_CONTAINS(client_explain(&client), reason);
}

static void a_peer_that_may_not_share_gets_copies_and_no_lasting_key(void)
{
    wrap("cxi");
    begin_wrapped();
    check_copied("set SHUNT_SHARE_MEMORY=anyone");
    AWAIT(client.worker, at_client->remote_keys == 0);
    end();
}

static void a_provider_that_caches_keys_gets_copies(void)
{
    wrap_sharing("cxi");
    at_client->caches_keys = true;
    begin_wrapped();
    check_copied("the provider caches keys");
    end();
}

static void opx_gets_copies(void)
{
    wrap_sharing("opx");
    begin_wrapped();
    check_copied("in software");
    end();
}

static void efa_gets_copies_within_a_host(void)
{
    wrap_sharing("efa");
    begin_wrapped();
    check_copied("in software");
    end();
}

static void a_receiver_whose_reads_are_emulated_gets_copies(void)
{
    wrap_sharing("efa");
    at_server->lacks_device_reads = true;
    begin_on_two_hosts();
    check_copied("the receiver does not say that its device does the reading");
    end();
}

static void a_region_past_the_memlock_limit_is_copied(void)
{
    wrap_sharing("cxi");
    at_client->memlock = 8 * MIB;
    begin_wrapped();
    make_buffer(bulk_Memory_REGISTERED, 9 * MIB, 0);
    CHECK_EQUAL(send_value(shunt_bulk_slice(buffer.bulk, 0, MIB)), MIB);
    CHECK_CONTAINS(client_explain(&client), "ulimit -l");
    end();
}

static void kept_registrations_give_way_to_a_copy_that_needs_the_room(void)
{
    static uint8_t plain[512 * KIB];

    wrap_sharing("cxi");
    at_client->memlock = SIZE + 256 * KIB;
    begin_wrapped();
    make_buffer(bulk_Memory_REGISTERED, SIZE, 0);
    CHECK_EQUAL(send_value(buffer.bulk), 0);
    client_check_echo(&client, 10); /* by now every piece is released */
    CHECK_EQUAL(send_value(shunt_bulk_of(plain, sizeof plain)), sizeof plain);
    end();
}

static void a_copy_keeps_its_key_for_one_connection_only(void)
{
    wrap_sharing("opx");
    begin_wrapped();
    make_buffer(bulk_Memory_PLAIN, 100 * KIB, 0);
    for (int i = 0; i < 5; i++) {
        send_value(buffer.bulk);
        client_check_echo(&client, 10);
    }
    CHECK_EQUAL(at_client->registrations, 1);

    shunt_channel_options options = {.size = sizeof options, .worker = client.worker};
    struct client second = client_open(server.address, &options);
    check_inspect(second.call, &(bulk_Load){.data = buffer.bulk});
    CHECK(at_client->registrations == 2 && at_client->remote_keys == 1);
    client_close(&second);
    AWAIT(client.worker, at_client->remote_keys == 0);
    end();
}

/* The server's buffer for a request will hold another client's bytes later. */
static void shunts_own_buffers_get_no_lasting_key(void)
{
    wrap_sharing("cxi");
    begin_wrapped();
    make_buffer(bulk_Memory_PLAIN, 2 * MIB, 0);
    check_echo(client.call, &(bulk_Load){.data = buffer.bulk});
    CHECK(at_server->remote_keys > 0);
    CHECK_EQUAL(at_server->registered_bytes, at_server->remote_keys * 512 * KIB); /* copies */
    end();
}

/* ---- The end of a call, and of a region ---- */

/* The server has a ticket to the buffer, and has yet to read. */
static void cancel_call_amid_read(void)
{
    begin_wrapped();
    make_buffer(bulk_Memory_REGISTERED, 512 * KIB, 0);
    at_server->holds_reads = true;
    CHECK_OK(
        bulk_Service_Inspect_start(client.call, &(bulk_Load){.data = buffer.bulk}, NULL, NULL));
    AWAIT(client.worker, at_server->held_reads > 0);
    shunt_call_cancel(client.call);
    CHECK_STATUS(shunt_call_wait(client.call), SHUNT_CANCELLED);
    CHECK_EQUAL(keys_to_buffer(), 1);
}

static void memory_that_is_reused_amid_a_read_is_not_delivered(void)
{
    wrap_sharing("cxi");
    cancel_call_amid_read();
    test_buffer_poison(&buffer);
    CHECK_OK(shunt_mem_unregister(buffer.room));
    client_check_echo(&client, 10);
    CHECK_EQUAL(keys_to_buffer(), 1); /* a void one would break the path */
    at_server->holds_reads = false;
    AWAIT(client.worker, keys_to_buffer() == 0);
    CHECK_EQUAL(at_server->bytes_read_in_place, 512 * KIB);
    client_check_echo(&client, 10);
    CHECK_EQUAL(shared_counts->arrived, 0);
    CHECK_OK(shunt_mem_register(buffer.room, buffer.room_size));
    end();
}

static void a_peer_cannot_keep_a_key_to_memory_that_was_unregistered(void)
{
    wrap_sharing("cxi");
    setenv("SHUNT_KEEPALIVE", "2s", 1);
    cancel_call_amid_read();
    server_freeze(&server);
    test_buffer_free(&buffer);
    AWAIT(client.worker, keys_to_buffer() == 0);
    CHECK_EQUAL(shunt_channel_get_state(client.channel), SHUNT_CHANNEL_READY);
    client_close(&client);
    server_kill(&server);
}

/* The worker is told of only so many regions between two of its rounds. */
static void a_key_ends_with_its_region_however_many_went_before(void)
{
    struct test_buffer busy;

    wrap_sharing("cxi");
    begin_wrapped();
    busy = test_buffer_new(bulk_Memory_REGISTERED, MIB, 0, 1);
    send_value(busy.bulk);
    make_buffer(bulk_Memory_REGISTERED, MIB, 0);
    CHECK_EQUAL(send_value(buffer.bulk), 0);
    CHECK_EQUAL(keys_to_buffer(), 1);
    for (int i = 0; i < 5000; i++)
        shunt_mem_release(busy.bulk.data);
    test_buffer_free(&buffer);
    AWAIT(client.worker, keys_to_buffer() == 0);
    test_buffer_free(&busy);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(cxi_reads_a_region_in_place_with_one_registration),
        TEST(efa_reads_in_place_between_hosts),
        TEST(a_receiver_keeps_its_buffers_registered),
        TEST(a_large_region_is_registered_only_where_it_is_sent),
        TEST(large_segments_are_read_in_place_and_small_ones_gathered),
        TEST(a_peer_that_may_not_share_gets_copies_and_no_lasting_key),
        TEST(a_provider_that_caches_keys_gets_copies),
        TEST(opx_gets_copies),
        TEST(efa_gets_copies_within_a_host),
        TEST(a_receiver_whose_reads_are_emulated_gets_copies),
        TEST(a_region_past_the_memlock_limit_is_copied),
        TEST(kept_registrations_give_way_to_a_copy_that_needs_the_room),
        TEST(a_copy_keeps_its_key_for_one_connection_only),
        TEST(shunts_own_buffers_get_no_lasting_key),
        TEST(memory_that_is_reused_amid_a_read_is_not_delivered),
        TEST(a_peer_cannot_keep_a_key_to_memory_that_was_unregistered),
        TEST(a_key_ends_with_its_region_however_many_went_before),
    };

    return RUN_TESTS(argc, argv, tests, ((const char *const[]){"ofi", NULL}));
}
