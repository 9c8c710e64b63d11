/* Addresses, the choice of lanes, and what is said when a connection cannot be had. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/fixture.h"
#include "support/namespaces.h"

static const char *with_prefix(const char *prefix, const char *address)
{
    static char text[300];

    snprintf(text, sizeof text, "%s%s", prefix, address);
    return text;
}

static void check_lane(const char *address, const shunt_channel_options *options, const char *lane)
{
    client = client_open(address, options);
    CHECK_TEXT(shunt_channel_lane(client.channel), lane);
    CHECK_TEXT(client_describe(&client, "lane")->text.data, lane);
    client_close(&client);
}

static void check_refusal(const char *address, shunt_status status, const char *reason)
{
    shunt_channel *channel = (shunt_channel *)&channel;

    CHECK_STATUS(shunt_connect(address, NULL, &channel), status);
    CHECK_CONTAINS(shunt_last_error(), reason);
    CHECK(channel == NULL);
}

static void check_listen_refusal(const char *address, shunt_status status, const char *reason)
{
    shunt_server *made;

    CHECK_OK(shunt_server_new(NULL, &made));
    CHECK_STATUS(shunt_server_listen(made, address), status);
    CHECK_CONTAINS(shunt_last_error(), reason);
    CHECK(shunt_server_address(made, 0) == NULL);
    CHECK_STATUS(shunt_server_run(made), SHUNT_FAILED_PRECONDITION);
    shunt_server_free(made);
}

static void loopback_ends_up_on_shm_unless_a_lane_is_demanded(void)
{
    server = server_start(NULL);
    check_lane(server.address, NULL, "shm");
    check_lane(with_prefix("tcp://", server.address), NULL, "tcp");
    check_lane(with_prefix("shm://", server.address), NULL, "shm");
    check_lane(server.address, SHUNT_CHANNEL_OPTIONS(.lanes = "tcp,shm"), "tcp");
    setenv("SHUNT_LANES", " tcp\r", 1);
    check_lane(server.address, NULL, "tcp");
    check_lane(with_prefix("shm://", server.address), NULL, "shm");
    server_stop(&server);
}

static void a_fallback_is_explained_and_a_demand_fails(void)
{
    capture_own_log();
    begin_with(SHUNT_SERVER_OPTIONS(.lanes = "tcp"), NULL);
    CHECK_CONTAINS(client_explain(&client), "state: ready\n127.0.0.1:");
    CHECK_CONTAINS(client_explain(&client), "wireup tcp: connected");
    CHECK_CONTAINS(client_explain(&client),
                   "lane shm: not used: on the server, the lanes option rules it out");
    CHECK_CONTAINS(client_explain(&client), "lane tcp: chosen");
    CHECK_CONTAINS(own_log(), "lane shm is not used");
    CHECK_EQUAL(shunt_channel_explain(client.channel, NULL, 0), strlen(client_explain(&client)));
    check_refusal(with_prefix("shm://", server.address), SHUNT_UNAVAILABLE,
                  "no lane that shm:// allows can be used");
    check_refusal(with_prefix("pigeon://", server.address), SHUNT_INVALID_ARGUMENT,
                  "there is no transport called pigeon");
    CHECK_CONTAINS(shunt_last_error(), "there are shm, tcp");
    finish();
}

/* It leaves room for the worker's three descriptors and two sockets, but not for the memfd. */
static void a_lane_that_fails_falls_back_with_a_warning(void)
{
    struct rlimit limit;

    capture_own_log();
    server = server_start(NULL);
    CHECK_EQUAL(getrlimit(RLIMIT_NOFILE, &limit), 0);

    rlim_t before = limit.rlim_cur;
    limit.rlim_cur = 0;
    for (int free_count = 0; free_count < 5; limit.rlim_cur++)
        free_count += fcntl((int)limit.rlim_cur, F_GETFD) < 0;
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &limit), 0);
    client = client_open(server.address, NULL);
    limit.rlim_cur = before;
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &limit), 0);
    CHECK_TEXT(shunt_channel_lane(client.channel), "tcp");
    CHECK_CONTAINS(own_log(), "warning: 127.0.0.1:");
    CHECK_CONTAINS(own_log(), "ulimit -n");
    finish();
}

static void ipv6_names_and_the_wildcard_all_connect(void)
{
    char output[500], address[100];

    isolate();
    set_hosts("::1 both only6\n127.0.0.1 both only4\n");
    shell_output(output, sizeof output, "ip -6 address show dev lo");
    if (!strstr(output, "::1"))
        test_skip("this kernel has no IPv6");
    for (size_t i = 0; i < 2; i++) {
        static const char *const hosts[] = {"127.0.0.1", "[::1]", "only4", "only6", "both"};

        server = server_start(&(struct server_spec){.address = i ? "both:0" : ":0"});
        check_lane(server.address, NULL, "shm");
        for (size_t j = 0; j < 5; j++) {
            snprintf(address, sizeof address, "tcp://%s%s", hosts[j], strrchr(server.address, ':'));
            check_lane(address, NULL, "tcp");
        }
        server_stop(&server);
    }
    server = server_start(&(struct server_spec){.address = "[::1]:0"});
    client = client_open(server.address, NULL);
    CHECK_CONTAINS(client_describe(&client, "peer")->text.data, "[::1]:");
    finish();
}

static void grpcs_forms_of_address_work_at_both_ends(void)
{
    static const char *const forms[][2] = {
        {"dns:///node:7100", "dns:node:7100"},
        {"dns:node:7100", "tcp://dns:///node:7100"},
        {"127.0.0.2:443", "dns:///node"},
        {"dns:7100", "127.0.0.3:7100"}, /* a host of that name */
        {"ipv4:127.0.0.2:7100", "ipv4:127.0.0.9,127.0.0.2:7100"},
        {"unix-abstract:a://b", "unix:@a://b"},
        {"unix:@service", "unix-abstract:service"},
        {"unix:///mnt/socket", "unix:/mnt/socket"},
        {"ipv6:[::1]:443", "ipv6:[::1]:7100,::1"},
    };
    char output[500];

    isolate();
    set_hosts("127.0.0.2 node\n127.0.0.3 dns\n");
    shell("mount -t tmpfs none /mnt");
    shell_output(output, sizeof output, "ip -6 address show dev lo");
    for (size_t i = 0; i < sizeof forms / sizeof forms[0]; i++) {
        if (strstr(forms[i][0], "ipv6") && !strstr(output, "::1"))
            test_skip("this kernel has no IPv6");
        server = server_start(&(struct server_spec){.address = forms[i][0]});
        for (size_t j = 0; j < 2; j++) {
            client = client_open(forms[i][j], NULL);
            CHECK_EQUAL(client_describe(&client, "pid")->number, server.pid);
            client_close(&client);
        }
        server_stop(&server);
    }
}

static void an_unknown_host_is_named(void)
{
    isolate();
    set_hosts("127.0.0.1 localhost\n");
    check_refusal("no-such-node:7100", SHUNT_UNAVAILABLE, "cannot resolve host no-such-node");
    check_listen_refusal("no-such-node:7100", SHUNT_UNAVAILABLE,
                         "cannot resolve host no-such-node");
    check_refusal("10.9.8.7:7100", SHUNT_UNAVAILABLE, "Network is unreachable");
    check_listen_refusal("10.9.8.7:7100", SHUNT_UNAVAILABLE, "no interface of this host has it");
}

static void a_name_is_resolved_again_after_a_failure(void)
{
    isolate();
    set_hosts("127.0.0.2 service\n127.0.0.3 service\n");

    struct server first = server_start(&(struct server_spec){.address = "127.0.0.3:7100"});
    server = server_start(&(struct server_spec){.address = "127.0.0.4:7100"});
    client = client_open("service:7100", SHUNT_CHANNEL_OPTIONS(.wait_for_ready = true));
    CHECK_EQUAL(client_describe(&client, "pid")->number, first.pid);
    server_kill(&first);
    AWAIT(client.worker, shunt_channel_get_state(client.channel) == SHUNT_CHANNEL_FAILED);
    set_hosts("127.0.0.4 service\n");
    CHECK_EQUAL(client_describe(&client, "pid")->number, server.pid);
    finish();
}

static void a_refused_connection_and_a_port_in_use_are_named(void)
{
    server = server_start(NULL);
    check_listen_refusal(server.address, SHUNT_ALREADY_EXISTS, "Address already in use");
    check_listen_refusal(server.address, SHUNT_ALREADY_EXISTS, server.address);
    server_stop(&server);
    check_refusal(server.address, SHUNT_UNAVAILABLE,
                  "Connection refused; is a server listening there?");
    CHECK_CONTAINS(shunt_last_error(), server.address);
}

static void malformed_addresses_are_named(void)
{
    static const char *const cases[][2] = {
        {"", "it is empty"},
        {"node7", "its port is missing"},
        {"node7:", "its port is missing"},
        {"[::1]", "its port is missing"},
        {"node7:http", "not a number from 0 to 65535"},
        {"node7:65536", "not a number from 0 to 65535"},
        {"node7:-1", "not a number from 0 to 65535"},
        {"::1:7100", "needs brackets"},
        {"[::1:7100", "bracket is not closed"},
        {"[node7]:7100", "no IPv6 address"},
        {"no\x1b[0mde:7100", "\"no\\x1b[0mde:7100\" is not an address"},
        {"unix:", "its path is missing"},
        {"../x://127.0.0.1:1", "a transport's name"},
        {"dns://127.0.0.1/node7:7100", "two slashes name an authority"},
        {"dns:///", "its host is missing"},
        {"ipv4:127.0.0.1:1,node7:2", "only IPv4 addresses"},
        {"ipv6:127.0.0.1:1", "only IPv6 addresses"},
        {"unix-abstract:", "its name is missing"},
        {"tcp://", "it is empty"},
        {"127.0.0.1:1,,127.0.0.1:2", "it is empty"},
        {"tcp://127.0.0.1:1,shm://127.0.0.1:2", "the same transport"},
    };
    char long_path[200] = "unix:/";

    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        check_refusal(cases[i][0], SHUNT_INVALID_ARGUMENT, cases[i][1]);
        check_listen_refusal(cases[i][0], SHUNT_INVALID_ARGUMENT, cases[i][1]);
    }
    memset(long_path + 6, 'x', 107);
    check_refusal(long_path, SHUNT_INVALID_ARGUMENT, "at most 107 bytes");
    check_refusal(NULL, SHUNT_INVALID_ARGUMENT, "it is empty");
    check_refusal("127.0.0.1:0", SHUNT_INVALID_ARGUMENT, "port 0 is only for listening");
    check_listen_refusal("127.0.0.1:0,127.0.0.2:0", SHUNT_INVALID_ARGUMENT,
                         "a list is for clients");
}

static void a_unix_path_is_reclaimed_but_never_stolen(void)
{
    char address[100];
    const char *path = address + strlen("unix:");

    snprintf(address, sizeof address, "unix:%s/socket", test_folder());
    check_refusal(address, SHUNT_UNAVAILABLE, "No such file or directory");
    server = server_start(&(struct server_spec){.address = address});
    check_listen_refusal(address, SHUNT_ALREADY_EXISTS, "in use");
    server_kill(&server);
    server = server_start(&(struct server_spec){.address = address});
    check_lane(address, NULL, "shm");
    server_stop(&server);
    CHECK(access(path, F_OK) != 0);
    shell("echo precious >%s", path);
    check_listen_refusal(address, SHUNT_ALREADY_EXISTS, "in use");
    shell("grep -q precious %s", path);
}

static void nothing_is_left_after_kill_9(void)
{
    char before[4000], after[4000];
    const char *listing = "ls -A /dev/shm /tmp /run .; grep -c shunt /proc/net/unix";

    isolate();
    shell("for folder in /dev/shm /run /tmp; do mount -t tmpfs none $folder; done; mkdir %s",
          test_folder());
    for (size_t i = 0; i < 2; i++) {
        server =
            server_start(&(struct server_spec){.address = i ? "unix:@service" : "127.0.0.1:0"});
        shell_output(before, sizeof before, "%s", listing);
        client = client_open(server.address, NULL);
        CHECK_TEXT(shunt_channel_lane(client.channel), "shm");
        client_check_echo(&client, MIB);
        server_kill(&server);
        client_close(&client);
        shell_output(after, sizeof after, "%s", listing);
        CHECK_TEXT(after, before);
    }
}

static void an_idle_shm_connection_gives_its_memory_back(void)
{
    begin();
    client_check_echo(&client, MIB);
    CHECK(process_status(server.pid, "RssShmem") >= 200);
    AWAIT(NULL, process_status(server.pid, "RssShmem") <= 64);
    client_check_echo(&client, MIB);
    finish();
}

static void probes_do_not_keep_it_from_doing_so(void)
{
    char list[500];

    server = server_start(NULL);
    snprintf(list, sizeof list, "%s,%s", server.address, server.address);
    client = client_open(list, NULL);
    client_check_echo(&client, MIB);
    AWAIT(client.worker, process_status(server.pid, "RssShmem") <= 64);
    finish();
}

/* A copy of shunt-bench has no plugins beside it. */
static void without_a_device_or_the_plugin_rdma_ends_on_tcp_with_the_reason(void)
{
    const char *folder = test_folder();
    char output[2000];

    isolate();
    shell("ip address add 10.5.0.1/24 dev lo");
    setenv("SHUNT_DEVICES", "none", 1);
    setenv("SHUNT_LANES", "rdma,tcp", 1);
    server = server_start(&(struct server_spec){.address = "10.5.0.1:7100"});
    CHECK_CONTAINS(server_log(&server), "not listening by rdma");
    client = client_open(server.address, NULL);
    CHECK_CONTAINS(client_explain(&client), "wireup rdma: not used: ");
    CHECK(strstr(client_explain(&client), "RDMA device") ||
          strstr(client_explain(&client), "was not built"));
    CHECK_TEXT(shunt_channel_lane(client.channel), "tcp");
    check_refusal("rdma://10.5.0.1:7100", SHUNT_UNAVAILABLE, "rdma");

    shell("cp '" BUILD_FOLDER "/bin/shunt-bench' %s && echo no verbs >%s/libshunt-rdma.absent",
          folder, folder);
    setenv("SHUNT_PLUGIN_PATH", folder, 1);
    shell_output(output, sizeof output,
                 "SHUNT_LOG=info %s/shunt-bench run 10.5.0.1:7100 --seconds 0.01", folder);
    CHECK_CONTAINS(output, "wireup rdma is not used: the rdma plugin was not built: no verbs");
    CHECK_CONTAINS(output, "on lane tcp");
    shell("echo junk >%s/libshunt-rdma.so", folder);
    CHECK_EQUAL(
        shell_output(output, sizeof output, "%s/shunt-bench run rdma://10.5.0.1:7100", folder), 1);
    CHECK_CONTAINS(output, "the rdma plugin does not load");
    finish();
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(loopback_ends_up_on_shm_unless_a_lane_is_demanded),
        TEST(a_fallback_is_explained_and_a_demand_fails),
        TEST(a_lane_that_fails_falls_back_with_a_warning),
        TEST(ipv6_names_and_the_wildcard_all_connect),
        TEST(grpcs_forms_of_address_work_at_both_ends),
        TEST(an_unknown_host_is_named),
        TEST(a_name_is_resolved_again_after_a_failure),
        TEST(a_refused_connection_and_a_port_in_use_are_named),
        TEST(malformed_addresses_are_named),
        TEST(a_unix_path_is_reclaimed_but_never_stolen),
        TEST(nothing_is_left_after_kill_9),
        TEST(an_idle_shm_connection_gives_its_memory_back),
        TEST(probes_do_not_keep_it_from_doing_so),
        TEST(without_a_device_or_the_plugin_rdma_ends_on_tcp_with_the_reason),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
