#include "support/peers.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/fork_server.h"
#include "support/text.h"

#define PATIENCE (60 * SHUNT_SECOND)

static shunt_server *running_server;
static shunt_time drain_timeout;
static char own_log_path[100];

const char *const *conformance_lanes(void)
{
    static const char *lanes[CONFORMANCE_LANES_MAX + 1] = {"shm", "tcp", "unix"};
    static char names[200];
    const char *chosen = getenv("CONFORMANCE_LANES");
    size_t count = 0;
    char *rest;

    if (!chosen)
        return lanes;
    snprintf(names, sizeof names, "%s", chosen);
    for (char *name = strtok_r(names, ",", &rest); name && count < CONFORMANCE_LANES_MAX;
         name = strtok_r(NULL, ",", &rest))
        lanes[count++] = name;
    lanes[count] = NULL;
    return lanes;
}

const char *lane_address(void)
{
    static char address[200];
    static unsigned count;
    const char *host = getenv("CONFORMANCE_HOST");

    if (!test_variant())
        return "127.0.0.1:0";
    if (strcmp(test_variant(), "unix") == 0)
        snprintf(address, sizeof address, "tcp://unix:%s/%u.socket", test_folder(), count++);
    else
        snprintf(address, sizeof address, "%.*s://%s:0", (int)strcspn(test_variant(), "/"),
                 test_variant(), host ? host : "127.0.0.1");
    return address;
}

bool has_grpc(void)
{
    shunt_channel *channel;
    bool has = shunt_channel_new("grpc://127.0.0.1:1", NULL, &channel) == SHUNT_OK;

    if (has)
        shunt_channel_close(channel);
    return has;
}

bool is_on_grpc(void)
{
    return test_variant() && strcmp(test_variant(), "grpc") == 0;
}

void needs_own_protocol(const char *reason)
{
    if (is_on_grpc())
        test_skip(reason);
}

void needs_detached_bulk(void)
{
    needs_own_protocol("by gRPC, bulk travels inside its message");
}

/* ---- Logs ---- */

static void write_log_line(shunt_log_level level, const char *text, void *fd)
{
    static const char *const names[] = {"", "error", "warning", "info", "debug"};

    dprintf((int)(intptr_t)fd, "%s: %s\n", names[level], text);
}

static void log_to(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);

    CHECK(fd >= 0);
    shunt_log_set_level(SHUNT_LOG_INFO);
    shunt_log_set_handler(write_log_line, (void *)(intptr_t)fd);
}

static const char *read_file(const char *path)
{
    static char text[1 << 20];
    FILE *file = fopen(path, "re");

    CHECK(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

const char *server_log(const struct server *server)
{
    return read_file(server->log_path);
}

void capture_own_log(void)
{
    snprintf(own_log_path, sizeof own_log_path, "%s/own.log", test_folder());
    log_to(own_log_path);
}

const char *own_log(void)
{
    return read_file(own_log_path);
}

/* ---- Servers ---- */

static void on_signal(int number)
{
    if (number == SIGTERM)
        shunt_server_stop(running_server); /* NOLINT(bugprone-signal-handler): it is safe there */
    else
        shunt_server_drain(running_server, drain_timeout); /* NOLINT(bugprone-signal-handler) */
}

static _Noreturn void run_server(const struct server_spec *spec, struct server *server,
                                 int report_fd)
{
    const char *second;

    log_to(server->log_path);
    if (spec->before_new)
        spec->before_new();
    CHECK_OK(shunt_server_new(spec->options, &running_server));
    test_service_register(running_server);
    CHECK_OK(shunt_server_listen(running_server, server->address));
    if (spec->before_run)
        spec->before_run(running_server);
    drain_timeout = spec->drain_timeout;
    signal(SIGTERM, on_signal);
    signal(SIGUSR1, on_signal);
    second = shunt_server_address(running_server, 1);
    snprintf(server->address, sizeof server->address, "%s",
             shunt_server_address(running_server, 0));
    snprintf(server->second_address, sizeof server->second_address, "%s", second ? second : "");
    CHECK_EQUAL(write(report_fd, server, sizeof *server), sizeof *server);
    close(report_fd);

    CHECK_OK(shunt_server_run(running_server));
    signal(SIGTERM, SIG_IGN);
    signal(SIGUSR1, SIG_IGN);
    shunt_server_free(running_server);
    running_server = NULL;
    test_service_wind_up(); /* requests outlive their server */
    exit(EXIT_SUCCESS);
}

/*
 * All that a server from the fork server is told. What its options point to must be older than
 * that.
 */
struct server_order {
    struct server_spec spec;
    shunt_server_options options;
    struct server server;
};

static void run_ordered_server(void *opaque, int report_fd)
{
    struct server_order *order = opaque;

    if (order->spec.options)
        order->spec.options = &order->options;
    run_server(&order->spec, &order->server, report_fd);
}

static pid_t spawn_server(const struct server_spec *spec, struct server *server, int report[2])
{
    if (fork_server_is_wanted()) {
        struct server_order order = {.spec = *spec, .server = *server};

        if (spec->options)
            order.options = *spec->options;
        return fork_server_spawn(run_ordered_server, &order, sizeof order, report[1]);
    }

    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid == 0) {
        close(report[0]);
        run_server(spec, server, report[1]);
    }
    return pid;
}

struct server server_start(const struct server_spec *spec)
{
    static const struct server_spec plain;
    static unsigned count;
    struct server server = {0};
    int report[2];

    spec = spec ? spec : &plain;
    snprintf(server.address, sizeof server.address, "%s",
             spec->address ? spec->address : lane_address());
    snprintf(server.log_path, sizeof server.log_path, "%s/server-%u.log", test_folder(), count++);
    CHECK_EQUAL(pipe2(report, O_CLOEXEC), 0);
    fflush(NULL);

    pid_t pid = spawn_server(spec, &server, report);
    close(report[1]);
    CHECK_EQUAL(read(report[0], &server, sizeof server), sizeof server);
    close(report[0]);
    server.pid = pid;
    return server;
}

void server_await_exit(struct server *server)
{
    int status = -1;

    CHECK_EQUAL(waitpid(server->pid, &status, 0), server->pid);
    CHECK_EQUAL(status, 0);
}

void server_stop(struct server *server)
{
    kill(server->pid, SIGTERM);
    server_await_exit(server);
}

void server_drain(const struct server *server)
{
    kill(server->pid, SIGUSR1);
}

void server_kill(struct server *server)
{
    kill(server->pid, SIGKILL);
    CHECK_EQUAL(waitpid(server->pid, NULL, 0), server->pid);
}

void server_freeze(const struct server *server)
{
    kill(server->pid, SIGSTOP);
    CHECK_EQUAL(waitpid(server->pid, NULL, WUNTRACED), server->pid);
}

void server_thaw(const struct server *server)
{
    kill(server->pid, SIGCONT);
}

long process_status(pid_t pid, const char *key)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/status", (int)pid);

    const char *line = strstr(read_file(path), key);
    CHECK(line);
    return strtol(line + strlen(key) + 1, NULL, 10);
}

size_t process_descriptors(pid_t pid)
{
    char path[64];
    size_t count = 0;

    snprintf(path, sizeof path, "/proc/%d/fd", (int)pid);

    DIR *folder = opendir(path);
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count - 2;
}

size_t process_mappings(pid_t pid, const char *text)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/maps", (int)pid);
    return count_in(read_file(path), text);
}

/* ---- Clients ---- */

struct client client_open(const char *address, const shunt_channel_options *options)
{
    struct client client;

    CHECK_OK(shunt_connect(address, options, &client.channel));
    client.call = shunt_call_new(client.channel);
    CHECK(client.call);
    client.worker = options && options->background ? NULL : shunt_channel_worker(client.channel);
    if (test_variant()) {
        char lane[32];

        snprintf(lane, sizeof lane, "%.*s", (int)strcspn(test_variant(), "/"), test_variant());
        CHECK_TEXT(shunt_channel_lane(client.channel), lane);
    }
    return client;
}

void client_close(struct client *client)
{
    shunt_call_free(client->call);
    shunt_channel_close(client->channel);
    *client = (struct client){0};
}

const probe_Counts *client_count(const struct client *client)
{
    const probe_Counts *counts;

    CHECK_OK(probe_Probe_Count(client->call, &(probe_Order){0}, &counts));
    return counts;
}

const probe_Answer *client_describe(const struct client *client, const char *fact)
{
    const probe_Answer *answer;

    CHECK_OK(
        probe_Probe_Describe(client->call, &(probe_Order){.text = shunt_str_of(fact)}, &answer));
    return answer;
}

uint64_t client_release(const struct client *client)
{
    const probe_Answer *answer;

    CHECK_OK(probe_Probe_Release(client->call, &(probe_Order){0}, &answer));
    return answer->number;
}

void client_check_echo(const struct client *client, size_t size)
{
    probe_Order order = {.data = pattern_new(size, size), .number = size};
    const probe_Answer *answer;

    CHECK_OK(probe_Probe_Echo(client->call, &order, &answer));
    CHECK_EQUAL(answer->number, size);
    CHECK_EQUAL(answer->data.size, size);
    CHECK(memcmp(answer->data.data, order.data.data, size) == 0);
    pattern_free(order.data);
}

size_t client_count_turns(const struct client *client, pid_t pid, size_t calls)
{
    size_t turns = 0;

    for (size_t i = 0; i < calls; i++)
        turns += client_describe(client, "pid")->number == (uint64_t)pid;
    return turns;
}

const char *client_explain(const struct client *client)
{
    static char text[SHUNT_EXPLAIN_MAX];

    shunt_channel_explain(client->channel, text, sizeof text);
    return text;
}

void record_outcome(shunt_call *call, shunt_status status, const probe_Answer *reply, void *arg)
{
    struct outcome *outcome = arg;

    CHECK_EQUAL(reply != NULL, status == SHUNT_OK);
    outcome->status = status;
    outcome->number = reply ? reply->number : 0;
    outcome->size = reply ? reply->data.size : 0;
    snprintf(outcome->error, sizeof outcome->error, "%s", shunt_call_error(call));
    outcome->ends++;
}

void keep_waiting(shunt_worker *worker, shunt_time since, const char *condition, const char *file,
                  int line)
{
    if (shunt_now() - since > PATIENCE)
        test_fail(file, line, "waited in vain for %s", condition);
    if (worker)
        shunt_worker_wait(worker, 2 * SHUNT_MS);
    else
        usleep(2000);
}

void linger(shunt_worker *worker, shunt_time duration)
{
    for (shunt_time since = shunt_now(); shunt_now() - since < duration;)
        keep_waiting(worker, since, "time to pass", __FILE__, __LINE__);
}
