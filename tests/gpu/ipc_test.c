/* cuda_ipc: which peers get it, its mapping cache, and its fallbacks. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gpu/gpu_service.h"
#include "support/hostile.h"
#include "support/namespaces.h"

#define SIZE (MIB + 17)

static const gpu_Shape legacy = {.memory = gpu_Memory_LEGACY, .size = SIZE};
static const gpu_Shape vmm = {.memory = gpu_Memory_VMM, .size = SIZE};

#define CHECK_BOTH_WAYS(from, into, is_direct) \
    (CHECK_PATH(put_new(from, into), is_direct, (from).memory, (into).memory), \
     CHECK_PATH(get_new(from, into), is_direct, (from).memory, (into).memory))

static shunt_status view(const struct test_memory *mem, uint64_t seed, const gpu_Summary **summary)
{
    return gpu_Service_View(client.call, &(gpu_Payload){.data = mem->bulk, .seed = seed}, summary);
}

static void check_view(const struct test_memory *mem, uint64_t seed, shunt_device device)
{
    const gpu_Summary *summary;

    CHECK_OK(view(mem, seed, &summary));
    CHECK_TEXT(summary->way.data, "cuda_ipc");
    CHECK_EQUAL(summary->device, device);
}

/* ---- The mapping cache ---- */

static void a_mapping_is_kept_until_it_is_released(void)
{
    static const char *const opens[] = {"cuIpcOpenMemHandle", "cuMemImportFromShareableHandle"};

    gpu_service_begin(NULL);
    for (size_t i = 0; i < 2; i++) {
        struct test_memory *mem = test_memory_new(i ? vmm : legacy, 1);

        check_view(mem, 1, SHUNT_CUDA(0));
        put(mem, 1, legacy);
        test_memory_fill(mem, 2);
        put(mem, 2, legacy);
        CHECK(ask("")->has_view);
        if (is_standin())
            CHECK_EQUAL(ask(opens[i])->calls, 1);
        shunt_mem_release(mem->bulk.data);
        AWAIT(client.worker, !ask("")->has_view);
        CHECK_PATH(put(mem, 2, legacy), true, mem->shape.memory, gpu_Memory_LEGACY);
        if (mem->shape.memory == gpu_Memory_LEGACY)
            shunt_mem_release(mem->base);
        test_memory_free(mem);
        AWAIT(client.worker, ask("")->imports == 0);
    }
    finish();
}

static void connections_share_a_mapping_until_the_last_closes(void)
{
    gpu_service_begin(NULL);

    struct client first = client, second = client_open(server.address, NULL);
    struct client third = client_open(server.address, NULL);
    struct test_memory *mem = test_memory_new(legacy, 1);

    check_view(mem, 1, SHUNT_CUDA(0));
    client = second;
    check_view(mem, 1, SHUNT_CUDA(0));
    client_close(&first);
    linger(client.worker, 20 * SHUNT_MS);
    CHECK(ask("")->has_view);
    if (is_standin())
        CHECK_EQUAL(ask("cuIpcOpenMemHandle")->calls, 1);
    client_close(&client);
    client = third;
    AWAIT(client.worker, !ask("")->has_view);
    test_memory_free(mem);
    finish();
}

/*
 * Each connection in turn sends new memory at an address whose old mapping the other still holds.
 */
static void a_reused_address_never_gives_the_old_bytes(void)
{
    gpu_service_begin(NULL);

    struct client clients[] = {client, client_open(server.address, NULL)};
    unsigned reuses = 0;
    uintptr_t previous = 0;

    for (uint64_t seed = 0; seed < 12; seed++) {
        gpu_Shape shape = {.memory = seed < 6 ? gpu_Memory_LEGACY : gpu_Memory_CHUNKED,
                           .size = SIZE};
        struct test_memory *mem = test_memory_new(shape, seed);

        client = clients[seed / 2 % 2];
        CHECK_PATH(put(mem, seed, legacy), true, shape.memory, gpu_Memory_LEGACY);
        reuses += (uintptr_t)mem->base == previous;
        previous = (uintptr_t)mem->base;
        test_memory_free(mem);
    }
    CHECK(reuses > 0);
    CHECK(ask("")->imports <= 6);
    client_close(&clients[0]);
    finish();
}

static void mappings_that_share_a_buffer_id_are_told_apart(void)
{
    need_standin("choose its buffer ids");
    setenv("STANDIN_CUDA_ONE_ID", "1", 1);
    gpu_service_begin(NULL);
    CHECK_BOTH_WAYS(SHAPE(.memory = gpu_Memory_CHUNKED, .size = 5 * MIB), vmm, true);
    finish();
}

static void a_registered_part_of_an_allocation_is_sent_and_forgotten(void)
{
    gpu_service_begin(NULL);

    struct test_memory *mem = test_memory_new(legacy, 1);
    uint8_t *part = (uint8_t *)mem->bulk.data;

    for (size_t size = SIZE / 2; size <= SIZE; size += SIZE - SIZE / 2) {
        CHECK_OK(shunt_mem_register(part, size));
        CHECK_PATH(put(mem, 1, vmm), true, gpu_Memory_LEGACY, gpu_Memory_VMM);
        if (size == SIZE)
            check_view(mem, 1, SHUNT_CUDA(0));
        CHECK_OK(shunt_mem_unregister(part));
        AWAIT(client.worker, ask("")->imports == 0);
    }
    test_memory_free(mem);
    finish();
}

/* The speed of a large transfer rests on this. */
static void a_large_range_is_one_copy(void)
{
    gpu_Shape large = {.memory = gpu_Memory_VMM, .size = 20 * MIB};

    need_standin("count copies");
    gpu_service_begin(NULL);
    CHECK_PATH(put_new(large, large), true, large.memory, large.memory);
    CHECK_EQUAL(ask("cuMemcpyAsync")->calls, 1);
    finish();
}

static void a_view_outlasts_its_senders_memory_and_connection(void)
{
    shunt_bytes copy = pattern_new(0, SIZE);
    const gpu_Payload *reply;
    const void *data;

    gpu_service_begin(NULL);
    need_gpus(1);
    CHECK_OK(gpu_Service_Get(client.call, &(gpu_Payload){.seed = 4, .shape = &vmm}, &reply));
    CHECK_OK(shunt_bulk_map(&reply->data, &data));
    server_stop(&server);
    AWAIT(client.worker, shunt_channel_get_state(client.channel) != SHUNT_CHANNEL_READY);
    CHECK_OK(shunt_mem_copy((void *)copy.data, data, SIZE));
    CHECK(pattern_matches(copy, 4));
    client_close(&client);
    CHECK_EQUAL(shunt_mem_device(data), SHUNT_HOST);
    pattern_free(copy);
}

/* ---- Who gets it ---- */

static void *run_server(void *own)
{
    CHECK_OK(shunt_server_run(own));
    return NULL;
}

static void one_process_copies_by_pointer_whatever_the_memory_and_lane(void)
{
    shunt_server *own;
    pthread_t thread;
    int gpus;

    CHECK_OK(shunt_server_new(NULL, &own));
    gpu_service_register(own);
    CHECK_OK(shunt_server_listen(own, "tcp://127.0.0.1:0"));
    CHECK_EQUAL(pthread_create(&thread, NULL, run_server, own), 0);
    client = client_open(shunt_server_address(own, 0), NULL);
    shunt_call_set_delivery(client.call, SHUNT_DELIVER_SIZES);
    for (gpu_Memory memory = gpu_Memory_LEGACY; memory <= gpu_Memory_PRIVATE; memory++)
        CHECK_BOTH_WAYS(SHAPE(.memory = memory, .size = SIZE, .page = 5000), vmm, true);
    CHECK_CUDA(cuDeviceGetCount(&gpus));
    CHECK_BOTH_WAYS(SHAPE(.memory = gpu_Memory_VMM, .gpu = (uint32_t)gpus - 1, .size = SIZE), vmm,
                    true);
    for (size_t i = 0; i < 2; i++) {
        struct test_memory *mem = test_memory_new(i ? vmm : legacy, 1);

        check_view(mem, 1, SHUNT_CUDA(0));
        test_memory_free(mem);
    }
    CHECK_CONTAINS(client_explain(&client), "by its pointer");
    client_close(&client);
    shunt_server_stop(own);
    pthread_join(thread, NULL);
    shunt_server_free(own);
}

static void share_with_nobody(void)
{
    setenv("SHUNT_SHARE_MEMORY", "nobody", 1);
}

static void one_end_that_does_not_share_means_staging(void)
{
    const gpu_Summary *summary;

    gpu_service_begin(share_with_nobody);
    CHECK_BOTH_WAYS(legacy, vmm, false);
    CHECK_BOTH_WAYS(vmm, legacy, false);
    CHECK_CONTAINS(client_explain(&client), "SHUNT_SHARE_MEMORY");

    struct test_memory *mem = test_memory_new(vmm, 1);
    CHECK_STATUS(view(mem, 1, &summary), SHUNT_FAILED_PRECONDITION);
    test_memory_free(mem);
    finish();
}

static void tcp_on_one_host_carries_legacy_handles_if_allowed(void)
{
    setenv("SHUNT_SHARE_MEMORY", "anyone", 1);
    gpu_service_begin_at("tcp://127.0.0.1:0", NULL);
    CHECK_BOTH_WAYS(legacy, vmm, true);
    CHECK_BOTH_WAYS(SHAPE(.memory = gpu_Memory_CHUNKED, .size = SIZE), vmm, false);
    CHECK_CONTAINS(client_explain(&client), "no unix socket");
    finish();
}

static void enter_own_namespaces(void)
{
    char output[200];

    if (shell_output(output, sizeof output, "command -v ip") != 0)
        test_skip("it takes the ip command");
    isolate();
}

static void check_containers(const char *lane)
{
    char address[200];

    enter_own_namespaces();
    setenv("SHUNT_SHARE_MEMORY", "same-user-any-container", 1);
    snprintf(address, sizeof address, "%s://unix:%s/socket", lane, test_folder());
    gpu_service_begin_at(address, become_container);
    CHECK_BOTH_WAYS(vmm, legacy, true);
    CHECK_CONTAINS(client_explain(&client), "by a descriptor");
    CHECK_BOTH_WAYS(legacy, vmm, false);
    CHECK_CONTAINS(client_explain(&client), "PID namespaces");
    CHECK_EQUAL(ask("cuIpcOpenMemHandle")->calls, 0);
    finish();
}

static void become_container_that_shares(void)
{
    become_container();
    setenv("SHUNT_SHARE_MEMORY", "same-user-any-container", 1);
}

static void pid_namespaces_get_no_handle_unless_both_allow_it(void)
{
    char address[200];

    enter_own_namespaces();
    snprintf(address, sizeof address, "shm://unix:%s/socket", test_folder());
    gpu_service_begin_at(address, become_container_that_shares);
    CHECK_BOTH_WAYS(vmm, legacy, false);
    CHECK_BOTH_WAYS(legacy, vmm, false);
    CHECK_CONTAINS(client_explain(&client), "SHUNT_SHARE_MEMORY=same-user-any-container");
    CHECK_EQUAL(ask("cuMemExportToShareableHandle")->calls, 0);
    CHECK_EQUAL(ask("cuMemImportFromShareableHandle")->calls, 0);
    finish();
}

static void pid_namespaces_share_by_descriptor_on_shm(void)
{
    check_containers("shm");
}

static void pid_namespaces_share_by_descriptor_on_a_unix_socket(void)
{
    check_containers("tcp");
}

static void become_container_on_this_network(void)
{
    int network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);

    become_container();
    network_enter(network);
    close(network);
}

/* In this process's own mount namespace. */
static void hide_imex_channels(void)
{
    CHECK_EQUAL(mount("none", "/dev", "tmpfs", 0, NULL), 0);
}

static void prepare_fabric(void)
{
    enter_own_namespaces();
    setenv("SHUNT_SHARE_MEMORY", "anyone", 1);
    if (!is_standin())
        return;
    setenv("STANDIN_CUDA_FABRIC", test_folder(), 1);
    hide_imex_channels();
    CHECK_EQUAL(mkdir("/dev/nvidia-caps-imex-channels", 0700), 0);
    CHECK_EQUAL(mknod("/dev/nvidia-caps-imex-channels/channel0", S_IFREG | 0600, 0), 0);
}

static void pid_namespaces_with_no_unix_socket_share_by_fabric_handle(void)
{
    int has_fabric = 0;

    prepare_fabric();
    gpu_service_begin_at("tcp://127.0.0.1:0", become_container_on_this_network);
    need_gpus(1);
    cuDeviceGetAttribute(&has_fabric, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 0);
    if (!has_fabric || access("/dev/nvidia-caps-imex-channels/channel0", R_OK | W_OK) != 0)
        test_skip("this machine has no fabric handles, or no IMEX channel 0");
    CHECK_BOTH_WAYS(vmm, legacy, true);
    CHECK_CONTAINS(client_explain(&client), "by a fabric handle");
    CHECK_BOTH_WAYS(legacy, vmm, false);
    finish();
}

static void move_to_another_host(void)
{
    CHECK_EQUAL(unshare(CLONE_NEWNS), 0);
    shell("cp /proc/sys/kernel/random/uuid %s/boot_id && "
          "mount --bind %s/boot_id /proc/sys/kernel/random/boot_id",
          test_folder(), test_folder());
}

static void check_hosts_with_a_key(bool is_direct)
{
    need_standin("work without /dev");
    prepare_fabric();
    use_tls();
    gpu_service_begin_at("tcp://127.0.0.1:0", move_to_another_host);
    CHECK_BOTH_WAYS(vmm, vmm, is_direct);
    CHECK_EQUAL(ask("cuMemImportFromShareableHandle")->calls > 0, is_direct);
    CHECK_CONTAINS(server_log(&server),
                   is_direct ? "warning: lane cuda to" : "SHUNT_REQUIRE_ENCRYPTION=no");
    finish();
}

static void credentials_keep_gpu_memory_off_the_fabric_between_hosts(void)
{
    check_hosts_with_a_key(false);
}

static void a_trusted_fabric_carries_gpu_memory_with_a_warning(void)
{
    setenv("SHUNT_REQUIRE_ENCRYPTION", "no", 1);
    check_hosts_with_a_key(true);
}

static void memory_is_made_without_a_fabric_handle_that_the_driver_refuses(void)
{
    char missing[200];

    need_standin("work without /dev");
    prepare_fabric();
    snprintf(missing, sizeof missing, "%s/missing", test_folder());
    setenv("STANDIN_CUDA_FABRIC", missing, 1);
    gpu_service_begin(NULL);
    CHECK_BOTH_WAYS(vmm, vmm, true);
    CHECK_CONTAINS(server_log(&server), "gets no fabric handle");
    finish();
}

static void become_container_without_a_channel(void)
{
    become_container_on_this_network();
    hide_imex_channels();
}

static void an_end_without_an_imex_channel_means_staging(void)
{
    need_standin("work without /dev");
    prepare_fabric();
    gpu_service_begin_at("tcp://127.0.0.1:0", become_container_without_a_channel);
    CHECK_BOTH_WAYS(vmm, legacy, false);
    CHECK_CONTAINS(server_log(&server), "IMEX channel");
    CHECK_EQUAL(ask("cuMemImportFromShareableHandle")->calls, 0);
    finish();
}

/* ---- Several GPUs ---- */

static void reverse_the_gpus(void)
{
    setenv("CUDA_VISIBLE_DEVICES", "1,0", 1);
}

static void gpus_are_known_by_uuid_and_not_by_ordinal(void)
{
    int are_peers;

    setenv("CUDA_VISIBLE_DEVICES", "0,1", 1);
    gpu_service_begin(reverse_the_gpus);
    need_gpus(2);
    CHECK_CUDA(cuDeviceCanAccessPeer(&are_peers, 1, 0));
    for (size_t i = 0; i < 2; i++) {
        struct test_memory *mem = test_memory_new(i ? vmm : legacy, 1);

        check_view(mem, 1, SHUNT_CUDA(1));
        CHECK_PATH(put(mem, 1, SHAPE(.memory = gpu_Memory_VMM, .gpu = 1, .size = SIZE)), true,
                   mem->shape.memory, gpu_Memory_VMM);
        CHECK_PATH(put(mem, 1, vmm), are_peers, mem->shape.memory, gpu_Memory_VMM);
        shunt_mem_release(mem->base);
        test_memory_free(mem);
    }
    finish();
}

static void a_failed_pair_of_gpus_does_not_poison_another(void)
{
    gpu_Shape second = {.memory = gpu_Memory_LEGACY, .gpu = 1, .size = SIZE};

    need_standin("deny peer access");
    setenv("STANDIN_CUDA_NO_PEERS", "1", 1);
    gpu_service_begin(NULL);
    CHECK_BOTH_WAYS(legacy, second, false);
    CHECK_BOTH_WAYS(vmm, second, false);
    CHECK_BOTH_WAYS(legacy, legacy, true);
    CHECK_BOTH_WAYS(second, second, true);
    CHECK_BOTH_WAYS(vmm, legacy, true);
    finish();
}

static void have_only_the_second_gpu(void)
{
    setenv("STANDIN_CUDA_GPUS", "0000:5e:00.0", 1);
}

static void a_failed_open_falls_back_says_so_and_is_not_tried_again(void)
{
    gpu_Shape scattered = {.memory = gpu_Memory_LEGACY, .size = 2 * MIB, .page = 1024};
    const gpu_Summary *summary;

    need_standin("leave a GPU out of a container");
    gpu_service_begin(have_only_the_second_gpu);
    for (int i = 0; i < 3; i++)
        CHECK_PATH(put_new(scattered, scattered), false, gpu_Memory_LEGACY, gpu_Memory_LEGACY);
    CHECK_EQUAL(ask("cuIpcOpenMemHandle")->calls, 1);
    CHECK_CONTAINS(server_log(&server), "cannot open memory of GPU-");

    struct test_memory *mem = test_memory_new(vmm, 1);
    CHECK_STATUS(view(mem, 1, &summary), SHUNT_FAILED_PRECONDITION);
    CHECK_CONTAINS(shunt_call_error(client.call), "does not see GPU-");
    test_memory_free(mem);
    finish();
}

static void an_open_that_fails_for_no_known_cause_is_tried_twice(void)
{
    need_standin("fail an open");
    setenv("STANDIN_CUDA_FAIL", "cuIpcOpenMemHandle", 1);
    gpu_service_begin(NULL);
    for (int i = 0; i < 3; i++)
        CHECK_PATH(put_new(legacy, vmm), false, gpu_Memory_LEGACY, gpu_Memory_VMM);
    CHECK_EQUAL(ask("cuIpcOpenMemHandle")->calls, 2);
    CHECK_CONTAINS(server_log(&server), "cannot open memory of GPU-");
    finish();
}

static void a_failed_export_falls_back(void)
{
    need_standin("fail an export");
    setenv("STANDIN_CUDA_FAIL", "cuIpcGetMemHandle,cuMemExportToShareableHandle", 1);
    gpu_service_begin(NULL);
    CHECK_BOTH_WAYS(legacy, vmm, false);
    CHECK_BOTH_WAYS(vmm, legacy, false);
    CHECK_CONTAINS(client_explain(&client), "cuIpcGetMemHandle failed");
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_mapping_is_kept_until_it_is_released),
        TEST(connections_share_a_mapping_until_the_last_closes),
        TEST(a_reused_address_never_gives_the_old_bytes),
        TEST(mappings_that_share_a_buffer_id_are_told_apart),
        TEST(a_registered_part_of_an_allocation_is_sent_and_forgotten),
        TEST(a_large_range_is_one_copy),
        TEST(a_view_outlasts_its_senders_memory_and_connection),
        TEST(one_process_copies_by_pointer_whatever_the_memory_and_lane),
        TEST(one_end_that_does_not_share_means_staging),
        TEST(tcp_on_one_host_carries_legacy_handles_if_allowed),
        TEST(pid_namespaces_get_no_handle_unless_both_allow_it),
        TEST(pid_namespaces_share_by_descriptor_on_shm),
        TEST(pid_namespaces_share_by_descriptor_on_a_unix_socket),
        TEST(pid_namespaces_with_no_unix_socket_share_by_fabric_handle),
        TEST(credentials_keep_gpu_memory_off_the_fabric_between_hosts),
        TEST(a_trusted_fabric_carries_gpu_memory_with_a_warning),
        TEST(memory_is_made_without_a_fabric_handle_that_the_driver_refuses),
        TEST(an_end_without_an_imex_channel_means_staging),
        TEST(gpus_are_known_by_uuid_and_not_by_ordinal),
        TEST(a_failed_pair_of_gpus_does_not_poison_another),
        TEST(a_failed_open_falls_back_says_so_and_is_not_tried_again),
        TEST(an_open_that_fails_for_no_known_cause_is_tried_twice),
        TEST(a_failed_export_falls_back),
    };

    setenv("SHUNT_GPU_IDLE_TIMEOUT", "3600s", 1); /* mappings_test lets them expire */
    return RUN_TESTS(argc, argv, tests, NULL);
}
