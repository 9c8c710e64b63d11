/* Listening on sockets that another process made, and the mode of those that a server makes. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "support/services/bulk_service.h"

struct socket {
    int fd;
    char by_number[32], address[160];
};

static struct socket make_socket(int family, int type)
{
    static unsigned count;
    struct sockaddr_in inet = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr_un path = {.sun_family = AF_UNIX};
    struct socket made = {.fd = socket(family, type, 0)};

    snprintf(path.sun_path, sizeof path.sun_path, "%s/%u", test_folder(), count++);
    if (family == AF_UNIX) {
        CHECK_EQUAL(bind(made.fd, (struct sockaddr *)&path, sizeof path), 0);
        snprintf(made.address, sizeof made.address, "unix:%s", path.sun_path);
    } else {
        CHECK_EQUAL(bind(made.fd, (struct sockaddr *)&inet, sizeof inet), 0);
        CHECK_EQUAL(getsockname(made.fd, (struct sockaddr *)&inet, &(socklen_t){sizeof inet}), 0);
        snprintf(made.address, sizeof made.address, "127.0.0.1:%u", ntohs(inet.sin_port));
    }
    snprintf(made.by_number, sizeof made.by_number, "fd:%d", made.fd);
    return made;
}

static struct socket make_listener(int family)
{
    struct socket made = make_socket(family, SOCK_STREAM);

    CHECK_EQUAL(listen(made.fd, 128), 0);
    return made;
}

/* The client does so only if the kernel has told it who the server is. */
static void check_shares_memory(void)
{
    struct test_buffer buffer = test_buffer_new(bulk_Memory_SHARED, MIB, 0, 1);

    CHECK_TEXT(check_inspect(client.call, &(bulk_Load){.data = buffer.bulk})->way.data,
               "shm_region");
    test_buffer_free(&buffer);
}

/* Bulk that a client copies from the server's process shows that it knows which that is. */
static void check_lane(const char *address, const char *lane)
{
    client = client_open(address, SHUNT_CHANNEL_OPTIONS(.lanes = lane));
    CHECK(strcmp(shunt_channel_lane(client.channel), lane) == 0 ||
          (strcmp(lane, "tcp") == 0 && strcmp(shunt_channel_lane(client.channel), "unix") == 0));
    check_make(client.call, &(bulk_Order){.size = MIB, .seed = 1});
    check_make(client.call, &(bulk_Order){.size = MIB, .memory = bulk_Memory_SHARED});
    if (strcmp(lane, "shm") == 0)
        check_shares_memory();
    client_close(&client);
}

static void every_lane_works_on_an_inherited_socket(void)
{
    for (int family = AF_UNIX; family <= AF_INET; family++) {
        struct socket own = make_listener(family);

        server = bulk_service_start(SHUNT_DELIVER_BYTES,
                                    &(struct server_spec){.address = own.by_number});
        CHECK_TEXT(server.address, own.address);
        check_lane(own.address, "shm");
        check_lane(own.address, "tcp");
        if (has_grpc())
            check_lane(own.address, "grpc");
        server_stop(&server);
        close(own.fd);
    }
}

static void a_demand_holds_on_an_inherited_socket(void)
{
    struct socket own = make_listener(AF_INET);
    shunt_channel *channel;
    char address[64];

    snprintf(address, sizeof address, "shm://%s", own.by_number);
    server = server_start(&(struct server_spec){.address = address});
    CHECK_CONTAINS(server.address, "shm://127.0.0.1:");
    CHECK_STATUS(shunt_connect(own.address, SHUNT_CHANNEL_OPTIONS(.lanes = "tcp"), &channel),
                 SHUNT_UNAVAILABLE);
    client = client_open(own.address, NULL);
    finish();
}

/* ---- Restarts ---- */

static _Atomic bool is_over;
static _Atomic unsigned rounds;

struct caller {
    pthread_t thread;
    const char *address, *lanes;
};

static void *keep_calling(void *arg)
{
    const struct caller *caller = arg;
    const shunt_channel_options *options = SHUNT_CHANNEL_OPTIONS(.lanes = caller->lanes);
    struct client lasting = client_open(caller->address, options);

    for (; !is_over; rounds++) {
        struct client brief = client_open(caller->address, options);

        client_check_echo(&brief, 10);
        client_close(&brief);
        client_check_echo(&lasting, 10);
    }
    client_close(&lasting);
    return NULL;
}

/* In a process of its own, since the servers are forked from this one. */
static _Noreturn void call_until_closed(int fd, const struct socket *to)
{
    struct caller callers[] = {{.lanes = "shm"}, {.lanes = "tcp"}, {.lanes = "grpc"}};
    size_t count = has_grpc() ? 3 : 2;
    char byte;

    close(to->fd);
    for (size_t i = 0; i < count; i++) {
        callers[i].address = to->address;
        CHECK_EQUAL(pthread_create(&callers[i].thread, NULL, keep_calling, &callers[i]), 0);
    }
    while (read(fd, &byte, 1) == 1) {
        unsigned before = rounds;

        AWAIT(NULL, rounds > before + 10);
        CHECK_EQUAL(write(fd, &byte, 1), 1);
    }
    is_over = true;
    for (size_t i = 0; i < count; i++)
        pthread_join(callers[i].thread, NULL);
    exit(EXIT_SUCCESS);
}

static void check_restarts(int family)
{
    struct socket own = make_listener(family);
    const struct server_spec spec = {.address = own.by_number, .drain_timeout = 30 * SHUNT_SECOND};
    int pair[2];
    char byte = 0;

    CHECK_EQUAL(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    fflush(NULL);

    struct server callers = {.pid = fork()};
    if (callers.pid == 0)
        call_until_closed(pair[1], &own);
    close(pair[1]);
    for (int restarts = 0;; restarts++) {
        server = server_start(&spec);
        CHECK(write(pair[0], &byte, 1) == 1 && read(pair[0], &byte, 1) == 1);
        if (restarts == 8)
            break;
        server_drain(&server);
        server_await_exit(&server);
    }
    shutdown(pair[0], SHUT_WR);
    server_await_exit(&callers);
    server_stop(&server);
    CHECK(family != AF_UNIX || access(own.address + strlen("unix:"), F_OK) == 0);
}

static void a_restart_fails_no_call_and_no_connection(void)
{
    setenv("SHUNT_CONNECT_TIMEOUT", "60s", 1);
    check_restarts(AF_UNIX);
    check_restarts(AF_INET);
}

/* ---- Errors ---- */

static shunt_server *local;

static void check_refused(const char *address, shunt_status status, const char *why)
{
    CHECK_STATUS(shunt_server_listen(local, address), status);
    CHECK_CONTAINS(shunt_last_error(), address);
    CHECK_CONTAINS(shunt_last_error(), why);
    CHECK(!shunt_server_address(local, 0));
}

static void only_a_listening_stream_socket_is_taken(void)
{
    struct socket idle = make_socket(AF_INET, SOCK_STREAM),
                  packets = make_socket(AF_UNIX, SOCK_SEQPACKET),
                  udp = make_socket(AF_INET, SOCK_DGRAM);
    char file[32];

    CHECK_EQUAL(listen(packets.fd, 1), 0);
    snprintf(file, sizeof file, "fd:%d", open("/dev/null", O_RDONLY | O_CLOEXEC));
    CHECK_OK(shunt_server_new(NULL, &local));
    check_refused("fd:100000", SHUNT_INVALID_ARGUMENT, "is not open");
    check_refused(file, SHUNT_INVALID_ARGUMENT, "is not a socket");
    check_refused(idle.by_number, SHUNT_INVALID_ARGUMENT, "is not listening");
    check_refused(packets.by_number, SHUNT_INVALID_ARGUMENT, "is not a stream socket");
    check_refused(udp.by_number, SHUNT_INVALID_ARGUMENT, "is not a stream socket");
    check_refused("fd:", SHUNT_INVALID_ARGUMENT, "number is missing");
    check_refused("fd:-1", SHUNT_INVALID_ARGUMENT, "not a number");
    check_refused("fd:4294967299", SHUNT_INVALID_ARGUMENT, "not a number");
    shunt_server_free(local);
}

static void a_socket_that_its_owner_shuts_down_gets_a_warning(void)
{
    for (int family = AF_UNIX; family <= AF_INET; family++) {
        struct socket own = make_listener(family);

        server = server_start(&(struct server_spec){.address = own.by_number});
        client = client_open(own.address, NULL);
        CHECK_EQUAL(shutdown(own.fd, SHUT_RDWR), 0);
        AWAIT(NULL, strstr(server_log(&server), "cannot accept connections"));
        finish();
    }
}

/* ---- Socket activation ---- */

static void set_listen_pid(pid_t pid)
{
    char text[16];

    snprintf(text, sizeof text, "%d", (int)pid);
    setenv("LISTEN_PID", text, 1);
}

static void check_takes(const char *address, const struct socket *first,
                        const struct socket *second)
{
    CHECK_OK(shunt_server_new(NULL, &local));
    CHECK_OK(shunt_server_listen(local, address));
    CHECK_TEXT(shunt_server_address(local, 0), first->address);
    if (second)
        CHECK_TEXT(shunt_server_address(local, 1), second->address);
    CHECK(!shunt_server_address(local, second ? 2 : 1));
    shunt_server_free(local);
}

static _Noreturn void be_activated(void)
{
    struct socket passed[4];

    for (int fd = 3; fd < 7; fd++)
        close(fd);
    for (int i = 0; i < 4; i++) {
        passed[i] =
            i < 3 ? make_listener(i == 1 ? AF_UNIX : AF_INET) : make_socket(AF_INET, SOCK_DGRAM);
        CHECK_EQUAL(passed[i].fd, 3 + i);
    }
    CHECK_OK(shunt_server_new(NULL, &local));
    unsetenv("LISTEN_FDS");
    check_refused("systemd:", SHUNT_FAILED_PRECONDITION, "no socket was passed");
    setenv("LISTEN_FDS", "4", 1);
    setenv("LISTEN_FDNAMES", "rpc:rpc2:rpc:udp", 1);
    set_listen_pid(getppid());
    check_refused("systemd:", SHUNT_FAILED_PRECONDITION, "must exec");
    set_listen_pid(getpid());
    check_refused("systemd:rp", SHUNT_NOT_FOUND, "rpc:rpc2:rpc:udp");
    check_refused("systemd:", SHUNT_INVALID_ARGUMENT, "descriptor 6 is not a stream socket");
    shunt_server_free(local);

    check_takes("systemd:rpc", &passed[0], &passed[2]);
    check_takes("systemd:rpc2", &passed[1], NULL);
    setenv("LISTEN_FDS", "2", 1);
    unsetenv("LISTEN_FDNAMES");
    check_takes("systemd:", &passed[0], &passed[1]);
    CHECK_EQUAL(fcntl(3, F_GETFD), FD_CLOEXEC);
    exit(EXIT_SUCCESS);
}

/* In a child, since the harness may be using the first descriptors. */
static void systemds_sockets_are_found_by_name(void)
{
    fflush(NULL);

    struct server child = {.pid = fork()};
    if (child.pid == 0)
        be_activated();
    server_await_exit(&child);
}

/* ---- Modes ---- */

/* Returns whether the file had to be changed after it was made. */
static bool check_mode(uint32_t option, mode_t mask, mode_t expected)
{
    int changes = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    struct stat file;
    char events[256];

    umask(mask);
    CHECK(inotify_add_watch(changes, ".", IN_ATTRIB) >= 0);
    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.socket_mode = option), &local));
    CHECK_OK(shunt_server_listen(local, "unix:socket"));
    CHECK_OK(shunt_server_listen(local, "127.0.0.1:0"));
    CHECK_EQUAL(stat("socket", &file), 0);
    CHECK_EQUAL(file.st_mode & ALLPERMS, expected);
    CHECK_EQUAL(umask(mask), mask);

    bool was_changed = read(changes, events, sizeof events) > 0;
    close(changes);
    shunt_server_free(local);
    return was_changed;
}

static void a_unix_socket_has_its_mode_from_the_start(void)
{
    CHECK_EQUAL(chdir(test_folder()), 0);
    CHECK(!check_mode(0, 022, 0755));
    CHECK(!check_mode(0600, 0, 0600));
    setenv("SHUNT_SOCKET_MODE", "660", 1);
    CHECK(!check_mode(0, 0, 0660));
    CHECK(check_mode(0, 077, 0660));
    CHECK(check_mode(0666, 022, 0666));

    CHECK_OK(shunt_server_new(NULL, &local));
    check_refused("unix:@shunt-test", SHUNT_INVALID_ARGUMENT, "an abstract socket has no mode");
    shunt_server_free(local);
    CHECK_STATUS(shunt_server_new(SHUNT_SERVER_OPTIONS(.socket_mode = 660), &local),
                 SHUNT_INVALID_ARGUMENT);
    for (const char *const *bad = (const char *const[]){"680", "0", "1777", "rw", "-1", NULL}; *bad;
         bad++) {
        setenv("SHUNT_SOCKET_MODE", *bad, 1);
        CHECK_STATUS(shunt_server_new(NULL, &local), SHUNT_INVALID_ARGUMENT);
        CHECK_CONTAINS(shunt_last_error(), "octal mode");
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(every_lane_works_on_an_inherited_socket),
        TEST(a_demand_holds_on_an_inherited_socket),
        TEST(a_restart_fails_no_call_and_no_connection),
        TEST(only_a_listening_stream_socket_is_taken),
        TEST(a_socket_that_its_owner_shuts_down_gets_a_warning),
        TEST(systemds_sockets_are_found_by_name),
        TEST(a_unix_socket_has_its_mode_from_the_start),
    };

    setenv("SHUNT_WAIT", "sleep", 1);
    return RUN_TESTS(argc, argv, tests, NULL);
}
