/*
 * What the machine can do with no library at all: two pinned processes bounce 32 bytes.
 *
 *     calls-floor line|tcp|tcp-sleep SERVER_CPU CLIENT_CPU SECONDS
 *
 * prints the mean round trip in nanoseconds.
 */
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../bare.h"

enum {
    PAYLOAD = 32,
    TRIPS_PER_CLOCK = 64,
    LINES = 2048
};

/* A ring of lines each way, which is faster than bouncing one line. */
struct line {
    _Alignas(64) _Atomic uint64_t sequence;
    char payload[PAYLOAD];
};

struct end {
    struct line *out, *in;
    uint64_t sent, received;
    int socket, receive_flags;
};

static void put(struct end *end, const char *payload)
{
    if (!end->out) {
        if (send(end->socket, payload, PAYLOAD, 0) != PAYLOAD)
            err(EXIT_FAILURE, "send");
        return;
    }

    struct line *line = &end->out[++end->sent % LINES];
    memcpy(line->payload, payload, PAYLOAD);
    atomic_store_explicit(&line->sequence, end->sent, memory_order_release);
}

static void get(struct end *end, char *payload)
{
    if (end->in) {
        const struct line *line = &end->in[++end->received % LINES];

        while (atomic_load_explicit(&line->sequence, memory_order_acquire) != end->received)
            continue;
        memcpy(payload, line->payload, PAYLOAD);
        return;
    }
    for (size_t size = 0; size < PAYLOAD;) {
        ssize_t more = recv(end->socket, payload + size, PAYLOAD - size, end->receive_flags);

        if (more == 0 || (more < 0 && errno != EAGAIN))
            err(EXIT_FAILURE, "recv");
        size += more > 0 ? (size_t)more : 0;
    }
}

static void join_by_lines(struct end *server, struct end *client)
{
    struct line *lines = mmap(NULL, 2 * sizeof *lines * LINES, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (lines == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    server->in = client->out = lines;
    server->out = client->in = lines + LINES;
}

static void join_by_tcp(struct end *server, struct end *client, int receive_flags)
{
    connect_over_loopback(&server->socket, &client->socket);
    server->receive_flags = client->receive_flags = receive_flags;
}

static double bounce(struct end *client, double seconds)
{
    char payload[PAYLOAD] = {0};
    double start = now(), elapsed;
    uint64_t trips = 0;

    do {
        for (int i = 0; i < TRIPS_PER_CLOCK; i++, trips++) {
            put(client, payload);
            get(client, payload);
        }
    } while ((elapsed = now() - start) < seconds);
    return elapsed / (double)trips * 1e9;
}

int main(int argc, char **argv)
{
    struct end server = {0}, client = {0};

    if (argc == 5 && strcmp(argv[1], "line") == 0)
        join_by_lines(&server, &client);
    else if (argc == 5 && (strcmp(argv[1], "tcp") == 0 || strcmp(argv[1], "tcp-sleep") == 0))
        join_by_tcp(&server, &client, strcmp(argv[1], "tcp") == 0 ? MSG_DONTWAIT : 0);
    else
        errx(2, "usage: calls-floor line|tcp|tcp-sleep SERVER_CPU CLIENT_CPU SECONDS");

    pid_t pid = fork();
    if (pid < 0)
        err(EXIT_FAILURE, "fork");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pin(argv[2]);
        for (char payload[PAYLOAD];;) {
            get(&server, payload);
            put(&server, payload);
        }
    }
    pin(argv[3]);
    bounce(&client, strtod(argv[4], NULL) / 10);
    printf("%.1f\n", bounce(&client, strtod(argv[4], NULL)));
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return EXIT_SUCCESS;
}
