#include "peer.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <err.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

extern "C" {
#include "../bare.h"
}

Load::Load(size_t size, size_t depth, double seconds)
    : depth(depth), bytes(size, 'x'), started_at(now()), stop_at(started_at + seconds)
{
}

bool Load::wants_more()
{
    return calls == 0 || now() < stop_at;
}

const std::string &Load::payload() const
{
    return bytes;
}

void Load::check(const void *echo, size_t size)
{
    if (size != bytes.size() || memcmp(echo, bytes.data(), size) != 0)
        errx(EXIT_FAILURE, "a reply differs from its request");
    calls++;
}

double Load::nanoseconds_per_call() const
{
    return nanoseconds_per_call(now() - started_at);
}

double Load::nanoseconds_per_call(double seconds) const
{
    return seconds * 1e9 / static_cast<double>(calls);
}

/* Neither framework survives a fork, so this comes before either end has used it. */
static pid_t start_server(Setup &setup, const char *cpu)
{
    int line[2];
    unsigned port = 0;
    pid_t pid = pipe(line) == 0 ? fork() : -1;

    if (pid < 0)
        err(EXIT_FAILURE, "fork");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pin(cpu);
        serve(setup, [&line](unsigned given) { (void)!write(line[1], &given, sizeof given); });
        _exit(EXIT_FAILURE);
    }
    close(line[1]);
    if (read(line[0], &port, sizeof port) != sizeof port)
        errx(EXIT_FAILURE, "the server did not start");
    if (setup.address == "127.0.0.1:0")
        setup.address = "127.0.0.1:" + std::to_string(port);
    return pid;
}

struct Work {
    size_t size, depth;
};

static Work warm_up(Client &client, const char *pair, double seconds)
{
    char *colon = nullptr;
    size_t size = strtoul(pair, &colon, 10), depth = *colon ? strtoul(colon + 1, nullptr, 10) : 0;

    if (depth == 0)
        errx(2, "%s is not SIZE:DEPTH", pair);

    Load load(size, depth, seconds / 5);
    client.run(load);
    return {size, depth};
}

static void run_both_ends(int argc, char **argv)
{
    std::string path = "/tmp/echo-peer-" + std::to_string(getpid());
    Setup setup{strcmp(argv[1], "unix") == 0 ? "unix:" + path : "127.0.0.1:0",
                strcmp(argv[2], "spin") == 0};
    double seconds = strtod(argv[5], nullptr);
    pid_t server = start_server(setup, argv[3]);

    pin(argv[4]);
    Client &client = *connect(setup).release();
    for (int i = 6; i < argc; i++) {
        Work work = warm_up(client, argv[i], seconds);
        Load load(work.size, work.depth, seconds);

        client.run(load);
        printf("%.1f\n", load.nanoseconds_per_call());
    }
    kill(server, SIGKILL);
    waitpid(server, nullptr, 0);
    unlink(path.c_str());
}

static void run_server(const char *cpu)
{
    pin(cpu);
    serve({"127.0.0.1:0", false}, [](unsigned port) {
        printf("listening on 127.0.0.1:%u\n", port);
        fflush(stdout);
    });
}

/* User plus system time, of all its threads. */
static double cpu_seconds(pid_t process)
{
    clockid_t clock = 0;
    timespec time{};

    if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &time) != 0)
        errx(EXIT_FAILURE, "cannot read the CPU time of process %d", process);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

static void run_client(char **argv)
{
    auto server = static_cast<pid_t>(strtol(argv[3], nullptr, 10));
    double seconds = strtod(argv[5], nullptr);

    pin(argv[4]);
    Client &client = *connect({argv[2], false}).release();
    Work work = warm_up(client, argv[6], seconds);
    Load load(work.size, work.depth, seconds);
    double own_before = cpu_seconds(getpid()), server_before = cpu_seconds(server);

    client.run(load);
    printf("%.1f %.1f\n", load.nanoseconds_per_call(cpu_seconds(getpid()) - own_before),
           load.nanoseconds_per_call(cpu_seconds(server) - server_before));
}

int main(int argc, char **argv)
{
    std::string verb = argc > 1 ? argv[1] : "";

    /* Large messages would otherwise pay for fresh pages each time. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);

    if (verb == "serve" && argc == 3)
        run_server(argv[2]);
    else if (verb == "call" && argc == 7)
        run_client(argv);
    else if ((verb == "tcp" || verb == "unix") && argc >= 7)
        run_both_ends(argc, argv);
    else
        errx(2, "bench/peers/peer.h says how to use it");
    fflush(stdout);
    _exit(EXIT_SUCCESS); /* gRPC takes long to shut down, so no client is freed either */
}
