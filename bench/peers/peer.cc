#include "peer.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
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
    return (now() - started_at) * 1e9 / static_cast<double>(calls);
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

static void measure(Client &client, const char *pair, double seconds)
{
    char *colon = nullptr;
    size_t size = strtoul(pair, &colon, 10), depth = *colon ? strtoul(colon + 1, nullptr, 10) : 0;

    if (depth == 0)
        errx(2, "%s is not SIZE:DEPTH", pair);

    Load warm_up(size, depth, seconds / 5);
    client.run(warm_up);

    Load load(size, depth, seconds);
    client.run(load);
    printf("%.1f\n", load.nanoseconds_per_call());
}

int main(int argc, char **argv)
{
    if (argc < 7)
        errx(2, "usage: %s tcp|unix spin|sleep SERVER_CPU CLIENT_CPU SECONDS SIZE:DEPTH...", *argv);

    /* Large messages would otherwise pay for fresh pages each time. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);

    std::string path = "/tmp/echo-peer-" + std::to_string(getpid());
    Setup setup{strcmp(argv[1], "unix") == 0 ? "unix:" + path : "127.0.0.1:0",
                strcmp(argv[2], "spin") == 0};
    pid_t server = start_server(setup, argv[3]);

    pin(argv[4]);
    std::unique_ptr<Client> client = connect(setup);
    for (int i = 6; i < argc; i++)
        measure(*client, argv[i], strtod(argv[5], nullptr));
    kill(server, SIGKILL);
    waitpid(server, nullptr, 0);
    unlink(path.c_str());
    fflush(stdout);
    _exit(EXIT_SUCCESS); /* gRPC takes long to shut down */
}
