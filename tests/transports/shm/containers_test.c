/* What a peer in another PID or user namespace gets to see, and who it is taken for. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/namespaces.h"
#include "support/services/bulk_service.h"

static const bulk_Order plain = {.size = 300 * KIB, .seed = 1, .segments = 5};
static const bulk_Order shared = {.size = 300 * KIB, .seed = 2, .memory = bulk_Memory_SHARED};

static void start(void (*before_new)(void))
{
    static char address[200];

    snprintf(address, sizeof address, "shm://unix:%s/socket", test_folder());
    server = bulk_service_start(
        SHUNT_DELIVER_SIZES, &(struct server_spec){.address = address, .before_new = before_new});
}

/* The bytes are checked too. */
static void check_ways(const bulk_Order *order, const char *there, const char *back)
{
    struct test_buffer buffer =
        test_buffer_new(order->memory, order->size, order->segments, order->seed);

    CHECK_TEXT(check_inspect(client.call, &(bulk_Load){.data = buffer.bulk})->way.data, there);
    CHECK_TEXT(shunt_bulk_get_path(&check_make(client.call, order)->data).way, back);
    test_buffer_free(&buffer);
}

static void check_only_copies(void)
{
    const void *view;

    client = client_open(server.address, NULL);
    check_ways(&shared, "frames", "frames");
    check_ways(&plain, "frames", "frames");
    CHECK_CONTAINS(client_explain(&client), "SHUNT_SHARE_MEMORY=same-user-any-container");
    shunt_call_set_delivery(client.call, SHUNT_DELIVER_SIZES);
    CHECK_STATUS(shunt_bulk_map(&check_make(client.call, &shared)->data, &view),
                 SHUNT_FAILED_PRECONDITION);
    CHECK_CONTAINS(shunt_last_error(), "SHUNT_SHARE_MEMORY=same-user-any-container");
    client_close(&client);
}

/* Runs it as the first process of a new PID namespace, which has this one's /proc. */
static void run_in_pid_namespace(void (*run)(void))
{
    int status = -1;

    fflush(NULL);

    pid_t outer = fork();
    if (outer == 0) {
        CHECK_EQUAL(unshare(CLONE_NEWPID), 0);

        pid_t inner = fork();
        if (inner == 0)
            run();
        _exit(inner == 0 || (waitpid(inner, &status, 0) == inner && status == 0) ? 0 : 1);
    }
    CHECK_EQUAL(waitpid(outer, &status, 0), outer);
    CHECK_EQUAL(status, 0);
}

static void a_server_in_a_container_and_a_client_outside_exchange_copies(void)
{
    isolate();
    start(become_container);
    check_only_copies();
    server_stop(&server);
}

static void a_client_in_a_container_and_a_server_outside_exchange_copies(void)
{
    isolate();
    start(NULL);
    run_in_pid_namespace(check_only_copies);
    server_stop(&server);
}

static void two_containers_exchange_copies(void)
{
    isolate();
    start(become_container);
    run_in_pid_namespace(check_only_copies);
    server_stop(&server);
}

/* Its hello then names the outer PID namespace. */
static void claim_outer_namespace_and_call(void)
{
    char outer[200];

    snprintf(outer, sizeof outer, "%s/outer", test_folder());
    CHECK_EQUAL(unshare(CLONE_NEWNS), 0);
    CHECK_EQUAL(mount(outer, "/proc/thread-self/ns", "none", MS_BIND | MS_REC, NULL), 0);
    check_only_copies();
}

static void a_hello_cannot_claim_the_namespace(void)
{
    isolate();
    start(NULL);
    shell("mkdir %s/outer && touch %s/outer/pid && mount --bind /proc/self/ns/pid %s/outer/pid",
          test_folder(), test_folder(), test_folder());
    run_in_pid_namespace(claim_outer_namespace_and_call);
    shell("umount %s/outer/pid", test_folder());
    server_stop(&server);
}

static void check_regions_within(void)
{
    start(NULL);
    client = client_open(server.address, NULL);
    check_ways(&shared, "shm_region", "shm_region");
    finish();
}

static void one_container_shares_regions_whichever_proc_it_has(void)
{
    isolate();
    run_in_pid_namespace(check_regions_within);
}

static void each_sender_may_widen_sharing_to_other_containers(void)
{
    isolate();
    setenv("SHUNT_SHARE_MEMORY", "same-user-any-container", 1);
    start(become_container);
    client = client_open(server.address, NULL);
    check_ways(&shared, "shm_region", "shm_region");
    client_close(&client);
    unsetenv("SHUNT_SHARE_MEMORY");
    client = client_open(server.address, NULL);
    check_ways(&shared, "frames", "shm_region");
    finish();
}

static void need_user_namespaces(void)
{
    char output[200];

    if (shell_output(output, sizeof output, "unshare --user true") != 0)
        test_skip("this user may not make user namespaces");
}

/* With no map, the server and every peer have the overflow uid. */
static void enter_user_namespace(void)
{
    CHECK_EQUAL(unshare(CLONE_NEWUSER), 0);
}

static void an_unmapped_user_is_no_user(void)
{
    if (IS_SANITIZED)
        test_skip("a sanitizer's threads keep a process from entering a user namespace");
    need_user_namespaces();
    setenv("SHUNT_SHARE_MEMORY", "same-user-any-container", 1);
    start(enter_user_namespace);
    client = client_open(server.address, NULL);
    CHECK_EQUAL(client_describe(&client, "peer")->number, UINT64_MAX);
    check_ways(&shared, "shm_region", "frames");
    CHECK_CONTAINS(client_explain(&client), "not known to be the same user");
    finish();
}

static void nobody_is_a_user_where_all_are_mapped(void)
{
    char output[200];

    if (geteuid() != 0 ||
        shell_output(output, sizeof output, "grep -qw 4294967295 /proc/self/uid_map") != 0)
        test_skip("it takes root, outside any user namespace");
    server = server_start(NULL);
    CHECK_EQUAL(seteuid(65534), 0);
    client = client_open(server.address, NULL);
    CHECK_EQUAL(client_describe(&client, "peer")->number, 65534);
    CHECK_EQUAL(seteuid(0), 0);
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_server_in_a_container_and_a_client_outside_exchange_copies),
        TEST(a_client_in_a_container_and_a_server_outside_exchange_copies),
        TEST(two_containers_exchange_copies),
        TEST(a_hello_cannot_claim_the_namespace),
        TEST(one_container_shares_regions_whichever_proc_it_has),
        TEST(each_sender_may_widen_sharing_to_other_containers),
        TEST(an_unmapped_user_is_no_user),
        TEST(nobody_is_a_user_where_all_are_mapped),
    };

    setenv("SHUNT_WAIT", "sleep", 1); /* ends that spin may prefer the ring */
    return RUN_TESTS(argc, argv, tests, NULL);
}
