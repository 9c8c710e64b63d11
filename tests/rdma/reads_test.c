/* Bulk on the rdma lane in one guest: what the conformance suite cannot know to look for. */
#include <infiniband/verbs.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rdma/gpus.h"
#include "rdma/resources.h"

#define SERVER (&(struct server_spec){.address = "rdma://10.77.0.1:0"})

static void check_no_fallback(void)
{
    if (strstr(client_explain(&client), "falls back"))
        test_fail(__FILE__, __LINE__, "%s", client_explain(&client));
}

static const char *send_buffer(bulk_Memory memory, size_t size, size_t segments)
{
    struct test_buffer buffer = test_buffer_new(memory, size, segments, 3);
    const bulk_Summary *summary = check_inspect(client.call, &(bulk_Load){.data = buffer.bulk});

    test_buffer_free(&buffer);
    return summary->way.data;
}

static const bulk_Load *order(bulk_Memory memory, size_t size, uint32_t segments)
{
    const bulk_Load *made;

    shunt_call_set_delivery(client.call, SHUNT_DELIVER_SIZES);
    CHECK_OK(bulk_Service_Make(
        client.call, &(bulk_Order){.size = size, .seed = 4, .memory = memory, .segments = segments},
        &made));
    return made;
}

static const char *fetch_buffer(bulk_Memory memory, size_t size, uint32_t segments)
{
    const bulk_Load *made = order(memory, size, segments);
    struct test_buffer buffer = test_buffer_blank(memory, size, segments, 9);

    CHECK_OK(shunt_bulk_read(&made->data, 0, buffer.bulk));
    CHECK(test_buffer_holds(&buffer, 4));
    test_buffer_free(&buffer);
    shunt_bulk_release(&made->data);
    return shunt_bulk_get_path(&made->data).way;
}

static void check_reads_both_ways(bulk_Memory memory, size_t size, uint32_t segments)
{
    CHECK_TEXT(send_buffer(memory, size, segments), "rdma_read");
    CHECK_TEXT(fetch_buffer(memory, size, segments), "rdma_read");
    check_no_fallback();
}

/* ---- Host memory ---- */

static void a_qp_each_way_opens_when_first_needed_and_nothing_is_left_behind(void)
{
    bulk_service_begin_with(SHUNT_DELIVER_BYTES, SERVER, NULL);

    long qps = resource_count("qp"), cqs = resource_count("cq");
    CHECK_TEXT(send_buffer(bulk_Memory_PLAIN, 32 * KIB, 0), "message");
    CHECK_EQUAL(resource_count("qp"), qps);

    struct client lasting = client;
    long before = 0, mrs = 0;
    /* The message lanes' pools may grow in any of the first rounds; a leak grows in every one. */
    for (int i = 0; i < 3 || mrs > before; i++) {
        CHECK(i < 10);
        client = client_open(server.address, SHUNT_CHANNEL_OPTIONS(.worker = lasting.worker));
        FOR_EACH_MEMORY (memory)
            check_reads_both_ways(memory, 200 * KIB, i ? 300 : 0);
        CHECK_EQUAL(resource_count("qp"), qps + 6);
        client_close(&client);
        AWAIT(lasting.worker, resource_count("qp") == qps && resource_count("cq") == cqs);
        before = mrs;
        mrs = resource_count("mr");
    }
    client = lasting;
    finish();
}

static size_t max_message_size(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *verbs = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    struct ibv_port_attr port;

    CHECK(verbs && ibv_query_port(verbs, 1, &port) == 0);
    ibv_close_device(verbs);
    ibv_free_device_list(devices);
    return port.max_msg_sz;
}

static void a_value_may_exceed_the_devices_largest_message(void)
{
    size_t size = max_message_size() + MIB + 1;

    if (size > 64 * MIB)
        test_skip("this device has a max_msg_sz that takes too long to exceed");
    bulk_service_begin_with(SHUNT_DELIVER_BYTES, SERVER, NULL);
    CHECK_TEXT(send_buffer(bulk_Memory_PLAIN, size, 0), "rdma_read");
    check_no_fallback();
    finish();
}

/* It pins plain memory only while READs into it are posted. */
static bool is_server_reading(void)
{
    return process_status(server.pid, "VmPin") > 2048; /* KiB */
}

static void a_call_that_ends_amid_reads_spares_the_connection_and_its_other_calls(void)
{
    bulk_Order large = {.size = 8 * MIB, .seed = 1, .stage = bulk_Stage_AMID_READING};
    bulk_Order small = {.size = 600 * KIB, .seed = 2};
    struct async_call victim, bystander;

    bulk_service_begin_with(SHUNT_DELIVER_SIZES, SERVER, NULL);
    for (large.memory = 0; large.memory <= bulk_Memory_REGISTERED; large.memory++) {
        async_call_start(&victim, client.channel, &bulk_Service_Take_method, &large);
        AWAIT(client.worker, is_server_reading());
        async_call_start(&bystander, client.channel, &bulk_Service_Inspect_method, &small);
        shunt_call_cancel(victim.call);
        async_call_finish(&victim, SHUNT_CANCELLED);
        async_call_finish(&bystander, SHUNT_OK);
        AWAIT(client.worker, shared_counts->live == 0);
        CHECK_STATUS(shared_counts->last_read, SHUNT_ABORTED);
        check_reads_both_ways(large.memory, 100 * KIB, 0);
    }
    CHECK(!strstr(server_log(&server), "dropped"));
    finish();
}

static void a_client_killed_amid_reads_leaves_nothing_at_the_server(void)
{
    bulk_Order large = {.size = 8 * MIB, .seed = 1, .stage = bulk_Stage_AMID_READING};
    struct async_call victim;

    server = bulk_service_start(SHUNT_DELIVER_SIZES, SERVER);

    long qps = resource_count("qp"), ids = resource_count("cm_id");
    pid_t pid = fork();
    if (pid == 0) {
        client = client_open(server.address, NULL);
        async_call_start(&victim, client.channel, &bulk_Service_Take_method, &large);
        AWAIT(client.worker, is_server_reading());
        raise(SIGKILL);
    }
    CHECK(waitpid(pid, NULL, 0) == pid && shared_counts->is_at_stage);
    AWAIT(NULL, shared_counts->live == 0 && resource_count("qp") == qps);
    CHECK(shared_counts->last_read != SHUNT_OK);
    CHECK(resource_count("cm_id") <= ids + 2); /* where bulk QPs are dialled, by IPv4 and IPv6 */
    CHECK(process_status(server.pid, "VmPin") < 1024); /* KiB, of message buffers */
    client = client_open(server.address, NULL);
    check_reads_both_ways(bulk_Memory_PLAIN, 100 * KIB, 0);
    finish();
}

/* With CAP_IPC_LOCK any amount may be locked. It must go before rdma_cm is opened. */
static void drop_capability(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    CHECK_EQUAL(syscall(SYS_capget, &header, sets), 0);
    sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective &= ~(uint32_t)CAP_TO_MASK(CAP_IPC_LOCK);
    CHECK_EQUAL(syscall(SYS_capset, &header, sets), 0);
}

static void limit_memlock(size_t limit)
{
    CHECK_EQUAL(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}), 0);
}

static void the_usual_memlock_limit_is_enough_for_any_size(void)
{
    drop_capability();
    limit_memlock(8 * MIB);
    bulk_service_begin_with(SHUNT_DELIVER_BYTES, SERVER, NULL);
    CHECK_TEXT(send_buffer(bulk_Memory_REGISTERED, 9 * MIB, 0), "rdma_read");
    check_reads_both_ways(bulk_Memory_PLAIN, 300 * KIB, 1500); /* a page or two for each */
    finish();
}

static void memory_that_cannot_be_pinned_goes_as_frames_and_says_why(void)
{
    drop_capability();
    bulk_service_begin_with(SHUNT_DELIVER_BYTES, SERVER, NULL);
    check_reads_both_ways(bulk_Memory_PLAIN, 300 * KIB, 0);
    limit_memlock(64 * KIB);
    CHECK_TEXT(send_buffer(bulk_Memory_PLAIN, 300 * KIB, 0), "frames");
    CHECK_TEXT(fetch_buffer(bulk_Memory_PLAIN, 300 * KIB, 0), "frames");
    CHECK_CONTAINS(client_explain(&client),
                   "cannot make a registration of bulk memory: RLIMIT_MEMLOCK is only 64 KiB");
    finish();
}

/* ---- GPU memory, on the stand-in ---- */

enum {
    GPU_SIZE = 300 << 10
};

static void begin_with_gpus(void)
{
    bulk_service_begin_with(SHUNT_DELIVER_BYTES, SERVER, NULL);
}

static void check_sends_from_gpu(size_t size)
{
    uint8_t *data = woven_on(SHUNT_CUDA(0), size, 6);
    const bulk_Load *echo;

    shunt_call_set_delivery(client.call, SHUNT_DELIVER_BYTES);
    CHECK_OK(
        bulk_Service_Echo(client.call, &(bulk_Load){.data = shunt_bulk_of(data, size)}, &echo));
    CHECK(echo->data.size == size && value_holds(&echo->data, 6));
    shunt_mem_free(data);
}

static shunt_bulk_path read_into_gpu(size_t size)
{
    const bulk_Load *made = order(bulk_Memory_PLAIN, GPU_SIZE, 0);
    uint8_t *data = woven_on(SHUNT_CUDA(0), size, 0);

    CHECK_OK(shunt_bulk_read(&made->data, 0, shunt_bulk_of(data, size)));
    CHECK(is_woven_anywhere(data, size, 4));
    shunt_mem_free(data);
    return shunt_bulk_get_path(&made->data);
}

static long standin_count(void *standin, const char *name)
{
    void *symbol = dlsym(standin, "standin_calls");
    long (*calls)(const char *name);

    CHECK(symbol);
    memcpy(&calls, &symbol, sizeof calls);
    return calls(name);
}

static void with_peermem_a_gpu_is_read_into_and_then_flushed(void)
{
    void *standin = gpus_open_or_skip(true);

    begin_with_gpus();
    check_sends_from_gpu(GPU_SIZE);
    check_sends_from_gpu(1);
    CHECK_EQUAL(standin_count(standin, "cuFlushGPUDirectRDMAWrites"), 0);
    CHECK(!read_into_gpu(GPU_SIZE).staged_by_receiver);
    CHECK_EQUAL(standin_count(standin, "cuFlushGPUDirectRDMAWrites"), 2); /* one to try it */
    CHECK(!read_into_gpu(1).staged_by_receiver);
    CHECK_EQUAL(standin_count(standin, "cuFlushGPUDirectRDMAWrites"), 3);
    CHECK_CONTAINS(client_explain(&client), "rxe0 registers GPU memory by peermem");
    check_no_fallback();
    finish();
}

static void a_gpu_that_cannot_flush_is_staged_at_once(void)
{
    setenv("STANDIN_CUDA_FAIL", "cuFlushGPUDirectRDMAWrites", 1);
    gpus_open_or_skip(true);
    begin_with_gpus();
    CHECK(read_into_gpu(GPU_SIZE).staged_by_receiver);
    CHECK_CONTAINS(client_explain(&client), "cuFlushGPUDirectRDMAWrites failed");
    CHECK(!strstr(client_explain(&client), "registers GPU memory"));
    finish();
}

static void without_dmabuf_or_peermem_a_gpu_is_staged_and_still_read(void)
{
    setenv("STANDIN_CUDA_DMABUF", "1", 1);
    gpus_open_or_skip(false);
    begin_with_gpus();
    check_sends_from_gpu(GPU_SIZE);
    check_sends_from_gpu(1);

    shunt_bulk_path path = read_into_gpu(GPU_SIZE);
    CHECK(path.staged_by_receiver);
    CHECK_TEXT(path.way, "rdma_read");
    CHECK_CONTAINS(client_explain(&client), "rxe0 cannot register GPU memory: it takes no dma-buf, "
                                            "and the nvidia_peermem module is not loaded");
    finish();
}

/* The tree shows the module, but the memory cannot be pinned, as when BAR1 is full. */
static void a_gpu_buffer_that_peermem_refuses_is_staged(void)
{
    gpus_open_or_skip(true);
    unsetenv("STANDIN_CUDA_ACCESSIBLE");
    begin_with_gpus();
    check_sends_from_gpu(GPU_SIZE);
    CHECK(read_into_gpu(GPU_SIZE).staged_by_receiver);
    CHECK_CONTAINS(client_explain(&client), "peermem failed");
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_qp_each_way_opens_when_first_needed_and_nothing_is_left_behind),
        TEST(a_value_may_exceed_the_devices_largest_message),
        TEST(a_call_that_ends_amid_reads_spares_the_connection_and_its_other_calls),
        TEST(a_client_killed_amid_reads_leaves_nothing_at_the_server),
        TEST(the_usual_memlock_limit_is_enough_for_any_size),
        TEST(memory_that_cannot_be_pinned_goes_as_frames_and_says_why),
        TEST(with_peermem_a_gpu_is_read_into_and_then_flushed),
        TEST(a_gpu_that_cannot_flush_is_staged_at_once),
        TEST(without_dmabuf_or_peermem_a_gpu_is_staged_and_still_read),
        TEST(a_gpu_buffer_that_peermem_refuses_is_staged),
    };

    setenv("SHUNT_DEVICES", "rxe0", 1);
    return is_in_rig("one") ? RUN_TESTS(argc, argv, tests, NULL) : EXIT_FAILURE;
}
