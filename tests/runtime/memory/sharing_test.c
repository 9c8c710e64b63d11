/* The memory API, what a peer on this host gets to see, and what shm does when it may not copy. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/services/bulk_service.h"

enum {
    NOBODY = 65534
};

static const bulk_Order plain = {.size = 300 * KIB, .seed = 1, .segments = 5};
static const bulk_Order shared = {.size = 300 * KIB, .seed = 2, .memory = bulk_Memory_SHARED};

/* How /proc/PID/maps names the file that this process has mapped at `address`. */
static const char *file_at(const void *address)
{
    static char line[512], name[64];
    FILE *maps = fopen("/proc/self/maps", "re");
    bool is_found = false;

    CHECK(maps);
    while (!is_found && fgets(line, sizeof line, maps)) {
        char *rest, device[16], inode[24];
        uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);

        is_found = start <= (uintptr_t)address && (uintptr_t)address < end;
        CHECK_EQUAL(sscanf(rest, "%*s %*s %15s %23s", device, inode), 2);
        snprintf(name, sizeof name, " %s %s ", device, inode);
    }
    fclose(maps);
    CHECK(is_found);
    return name;
}

/* Checks the way of a request and of a reply, and whether the server has mapped the former. */
static void check_ways(const bulk_Order *order, const char *there, const char *back)
{
    struct test_buffer buffer =
        test_buffer_new(order->memory, order->size, order->segments, order->seed);

    for (int i = 0; i < 3; i++) {
        CHECK_TEXT(check_inspect(client.call, &(bulk_Load){.data = buffer.bulk})->way.data, there);
        CHECK_TEXT(shunt_bulk_get_path(&check_make(client.call, order)->data).way, back);
    }
    if (order->memory == bulk_Memory_SHARED)
        CHECK_EQUAL(process_mappings(server.pid, file_at(buffer.room)) > 0,
                    strcmp(there, "shm_region") == 0);
    test_buffer_free(&buffer);
}

/* Once for each end at most, however many transfers there have been. */
static void check_said(const char *log, const char *words)
{
    unsigned lines = 0;

    CHECK_CONTAINS(log, words);
    for (const char *at = log; at && (at = strstr(at, words)); at = strchr(at, '\n'))
        lines++;
    CHECK(lines <= 2);
}

static void deny_copying(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof rules[0], rules};

    CHECK_EQUAL(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    CHECK_EQUAL(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

static void need_copying(void)
{
    if (!may_copy_across_processes())
        test_skip("this kernel already denies process_vm_readv");
}

static void a_server_that_may_not_copy_falls_back_and_says_so(void)
{
    need_copying();
    capture_own_log();
    FOR_EACH_DELIVERY (delivery) {
        bulk_service_begin_with(delivery, &(struct server_spec){.before_new = deny_copying}, NULL);
        check_ways(&plain, "frames", "shm_copy");
        check_ways(&shared, "shm_region", "shm_region");
        check_said(server_log(&server), "process_vm_readv");
        check_said(client_explain(&client), "process_vm_readv");
        finish();
    }
}

static void a_client_that_may_not_copy_falls_back_and_says_so(void)
{
    need_copying();
    capture_own_log();
    bulk_service_begin(SHUNT_DELIVER_BYTES);
    deny_copying();
    check_ways(&plain, "shm_copy", "frames");
    check_ways(&shared, "shm_region", "shm_region");
    check_said(own_log(), "process_vm_readv");
    check_said(client_explain(&client), "process_vm_readv");
    finish();
}

/* One thread plays both ends, so they spin together however busy the machine is. */
static void ends_that_spin_turn_to_the_ring_after_the_first_transfer(void)
{
    struct test_buffer buffer =
        test_buffer_new(plain.memory, plain.size, plain.segments, plain.seed);
    bulk_Load load = {.data = buffer.bulk};
    shunt_worker *worker;
    shunt_server *own;

    need_copying();
    shared_counts_open();
    CHECK_OK(shunt_worker_new(SHUNT_WORKER_OPTIONS(.wait = SHUNT_WAIT_SPIN), &worker));
    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.worker = worker), &own));
    bulk_service_register(own, SHUNT_DELIVER_BYTES);
    CHECK_OK(shunt_server_listen(own, "shm://127.0.0.1:0"));
    client = client_open(shunt_server_address(own, 0), SHUNT_CHANNEL_OPTIONS(.worker = worker));
    linger(worker, 20 * SHUNT_MS);
    CHECK_TEXT(check_inspect(client.call, &load)->way.data, "shm_copy");
    AWAIT(worker, strcmp(check_inspect(client.call, &load)->way.data, "frames") == 0);
    CHECK_CONTAINS(client_explain(&client), "slower while both ends spin");
    usleep(5000);
    CHECK_TEXT(check_inspect(client.call, &load)->way.data, "shm_copy");

    AWAIT(worker, strcmp(check_inspect(client.call, &load)->way.data, "frames") == 0);
    check_inspect(client.call, &(bulk_Load){0}); /* frames would hold up such a call */
    for (int i = 0; i < 20; i++)
        CHECK_TEXT(check_inspect(client.call, &load)->way.data, "shm_copy");
    AWAIT(worker, strcmp(check_inspect(client.call, &load)->way.data, "frames") == 0);
    test_buffer_free(&buffer);
    client_close(&client);
    shunt_server_free(own);
    shunt_worker_free(worker);
}

static void a_process_may_share_with_nobody(void)
{
    const bulk_Summary *summary;

    need_copying();
    capture_own_log();
    server = bulk_service_start(SHUNT_DELIVER_SIZES, NULL);
    setenv("SHUNT_SHARE_MEMORY", "nobody", 1);
    client = client_open(server.address, NULL);
    check_ways(&plain, "frames", "shm_copy");
    check_ways(&shared, "frames", "shm_region");
    check_said(own_log(), "SHUNT_SHARE_MEMORY");
    check_said(client_explain(&client), "SHUNT_SHARE_MEMORY");

    struct test_buffer buffer = test_buffer_new(shared.memory, shared.size, 0, 0);
    CHECK_OK(bulk_Service_View(client.call, &(bulk_Load){.data = buffer.bulk}, &summary));
    CHECK_CONTAINS(summary->refusal.data, "SHUNT_SHARE_MEMORY");
    test_buffer_free(&buffer);
    finish();
}

static void become_nobody(void)
{
    CHECK(setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
    CHECK_EQUAL(prctl(PR_SET_DUMPABLE, 1), 0); /* as after an exec */
}

static void begin_with_another_user(void)
{
    if (geteuid() != 0)
        test_skip("only root can run a server as another user");
    need_copying();
    capture_own_log();
    bulk_service_begin_with(SHUNT_DELIVER_SIZES, &(struct server_spec){.before_new = become_nobody},
                            NULL);
}

static void another_user_gets_only_copies(void)
{
    const void *view;

    begin_with_another_user();
    check_ways(&plain, "frames", "frames");
    check_ways(&shared, "frames", "frames");
    CHECK_STATUS(shunt_bulk_map(&check_make(client.call, &shared)->data, &view),
                 SHUNT_FAILED_PRECONDITION);
    CHECK_CONTAINS(shunt_last_error(), "SHUNT_SHARE_MEMORY");
    CHECK_CONTAINS(own_log(), "SHUNT_SHARE_MEMORY");
    CHECK_CONTAINS(server_log(&server), "SHUNT_SHARE_MEMORY");
    CHECK_CONTAINS(client_explain(&client), "SHUNT_SHARE_MEMORY");
    finish();
}

static void another_user_gets_regions_on_request_but_no_more_rights(void)
{
    setenv("SHUNT_SHARE_MEMORY", "anyone", 1);
    begin_with_another_user();
    check_ways(&shared, "shm_region", "shm_region");
    check_ways(&plain, "frames", "frames");
    check_said(server_log(&server), "cross-process copy is denied");
    check_said(client_explain(&client), "cross-process copy is denied");
    finish();
}

static void a_region_is_read_only_to_its_peer(void)
{
    size_t page = (size_t)getpagesize();
    const void *view;

    bulk_service_begin(SHUNT_DELIVER_SIZES);
    CHECK_OK(shunt_bulk_map(&check_make(client.call, &shared)->data, &view));

    void *start = (void *)((uintptr_t)view / page * page);
    CHECK(mprotect(start, page, PROT_READ | PROT_WRITE) != 0 && errno == EACCES);
    CHECK(has_pattern(view, shared.size, shared.seed));
    finish();
}

static void a_peer_drops_a_region_that_is_freed_or_released(void)
{
    char file[64];

    bulk_service_begin(SHUNT_DELIVER_BYTES);
    for (uint64_t i = 0; i < 4; i++) { /* the addresses are likely to repeat */
        struct test_buffer buffer = test_buffer_new(shared.memory, shared.size, 0, i);

        snprintf(file, sizeof file, "%s", file_at(buffer.room));
        for (int turn = 0; turn < 2; turn++) {
            check_inspect(client.call, &(bulk_Load){.data = buffer.bulk});
            CHECK(process_mappings(server.pid, file) > 0);
            if (turn == 0)
                shunt_mem_release(buffer.bulk.data);
            else
                test_buffer_free(&buffer);
            AWAIT(client.worker, process_mappings(server.pid, file) == 0);
        }
    }
    finish();
}

static void an_allocation_is_aligned_zeroed_and_not_inherited(void)
{
    size_t page = (size_t)getpagesize(), size = 3 * page + 1;
    size_t descriptors = process_descriptors(getpid());
    uint8_t *zeros = calloc(1, size), resident;
    int status = -1;
    void *data;

    CHECK_OK(shunt_mem_alloc(SHUNT_HOST, size, &data));
    CHECK(zeros && (uintptr_t)data % page == 0 && memcmp(data, zeros, size) == 0);
    CHECK_EQUAL(process_descriptors(getpid()), descriptors + 1);
    CHECK(shunt_mem_device(data) == SHUNT_HOST && shunt_mem_device(zeros) == SHUNT_HOST);
    fill_pattern(zeros, size, 1);
    CHECK_OK(shunt_mem_copy(data, zeros, size));
    CHECK(has_pattern(data, size, 1));

    pid_t pid = fork();
    if (pid == 0)
        _exit(mincore(data, page, &resident) == 0);
    CHECK(pid > 0 && waitpid(pid, &status, 0) == pid && status == 0);
    shunt_mem_free(data);
    shunt_mem_free(NULL);
    CHECK(mincore(data, page, &resident) != 0);
    CHECK_EQUAL(process_descriptors(getpid()), descriptors);
    free(zeros);
}

static void the_memory_api_refuses_what_it_cannot_do(void)
{
    static uint8_t own[3000];
    void *data;

    CHECK_STATUS(shunt_mem_alloc(SHUNT_CUDA(60000), 1, &data), SHUNT_UNAVAILABLE);
    CHECK_STATUS(shunt_mem_alloc((shunt_device)77 << 16, 1, &data), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_mem_alloc(SHUNT_HOST, SIZE_MAX, &data), SHUNT_INVALID_ARGUMENT);
    CHECK_STATUS(shunt_mem_alloc(SHUNT_HOST, SIZE_MAX / 4, &data), SHUNT_RESOURCE_EXHAUSTED);
    CHECK_STATUS(shunt_mem_register(own, SIZE_MAX), SHUNT_INVALID_ARGUMENT);

    CHECK_OK(shunt_mem_register(own + 1000, 1000));
    CHECK_STATUS(shunt_mem_register(own + 1000, 1000), SHUNT_ALREADY_EXISTS);
    CHECK_STATUS(shunt_mem_register(own, 1001), SHUNT_ALREADY_EXISTS);
    CHECK_STATUS(shunt_mem_register(own + 1999, 2), SHUNT_ALREADY_EXISTS);
    CHECK_STATUS(shunt_mem_register(own, 3000), SHUNT_ALREADY_EXISTS);
    CHECK_OK(shunt_mem_register(own, 1000));
    CHECK_OK(shunt_mem_register(own + 2000, 1000));
    CHECK_STATUS(shunt_mem_unregister(own + 1), SHUNT_NOT_FOUND);
    for (size_t at = 0; at < sizeof own; at += 1000)
        CHECK_OK(shunt_mem_unregister(own + at));
    CHECK_STATUS(shunt_mem_unregister(own), SHUNT_NOT_FOUND);

    CHECK_OK(shunt_mem_alloc(SHUNT_HOST, 100, &data));
    CHECK_STATUS(shunt_mem_register(data, 10), SHUNT_ALREADY_EXISTS);
    CHECK_STATUS(shunt_mem_unregister(data), SHUNT_NOT_FOUND);
    shunt_mem_free(data);
}

int main(int argc, char **argv)
{
    static const char *const lanes[] = {"shm", NULL};
    static const struct test tests[] = {
        TEST(a_server_that_may_not_copy_falls_back_and_says_so),
        TEST(a_client_that_may_not_copy_falls_back_and_says_so),
        TEST(ends_that_spin_turn_to_the_ring_after_the_first_transfer),
        TEST(a_process_may_share_with_nobody),
        TEST(another_user_gets_only_copies),
        TEST(another_user_gets_regions_on_request_but_no_more_rights),
        TEST(a_region_is_read_only_to_its_peer),
        TEST(a_peer_drops_a_region_that_is_freed_or_released),
        TEST(an_allocation_is_aligned_zeroed_and_not_inherited),
        TEST(the_memory_api_refuses_what_it_cannot_do),
    };
    setenv("SHUNT_WAIT", "sleep", 1); /* ends that spin may prefer the ring */
    return RUN_TESTS(argc, argv, tests, lanes);
}
