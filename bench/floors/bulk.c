/*
 * What the machine can do with no library at all: a receiver fills its own buffers with payloads.
 *
 *     bulk-floor memcpy|readv|tcp RECEIVER_CPU SENDER_CPU SECONDS SIZE WORKING_SET
 *
 * prints gigabytes a second. Both ends rotate through the working set; sizes are in bytes.
 */
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../bare.h"

struct stream {
    char *from, *to;
    size_t size, slots;
    pid_t sender;
    int sending_socket, receiving_socket;
};

typedef void receive_fn(const struct stream *stream, size_t offset);

static void by_memcpy(const struct stream *stream, size_t offset)
{
    memcpy(stream->to + offset, stream->from + offset, stream->size);
}

static void by_readv(const struct stream *stream, size_t offset)
{
    struct iovec to = {stream->to + offset, stream->size};
    struct iovec from = {stream->from + offset, stream->size};

    if (process_vm_readv(stream->sender, &to, 1, &from, 1, 0) != (ssize_t)stream->size)
        err(EXIT_FAILURE, "process_vm_readv");
}

static void by_tcp(const struct stream *stream, size_t offset)
{
    for (size_t done = 0; done < stream->size;) {
        ssize_t more = recv(stream->receiving_socket, stream->to + offset + done,
                            stream->size - done, MSG_DONTWAIT);

        if (more == 0 || (more < 0 && errno != EAGAIN))
            err(EXIT_FAILURE, "recv");
        done += more > 0 ? (size_t)more : 0;
    }
}

_Noreturn static void send_forever(const struct stream *stream)
{
    for (size_t at = 0;; at %= stream->size * stream->slots) {
        ssize_t more = send(stream->sending_socket, stream->from + at,
                            stream->size - at % stream->size, MSG_DONTWAIT);

        if (more < 0 && errno != EAGAIN)
            err(EXIT_FAILURE, "send");
        at += more > 0 ? (size_t)more : 0;
    }
}

/* Written to, since untouched pages would all be the one page of zeroes. */
static char *new_buffer(size_t size)
{
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (data == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    return memset(data, 0x5a, size);
}

/* The sender makes its buffer after the fork, so that its pages are its alone. */
static void start_sender(struct stream *stream, receive_fn *receive, const char *cpu)
{
    connect_over_loopback(&stream->receiving_socket, &stream->sending_socket);
    stream->sender = fork();
    if (stream->sender < 0)
        err(EXIT_FAILURE, "fork");
    if (stream->sender == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pin(cpu);
        stream->from = new_buffer(stream->size * stream->slots);
        if (send(stream->sending_socket, &stream->from, sizeof stream->from, 0) < 0)
            err(EXIT_FAILURE, "send");
        if (receive == by_tcp)
            send_forever(stream);
        for (;;)
            pause();
    }
    close(stream->sending_socket);
    if (recv(stream->receiving_socket, &stream->from, sizeof stream->from, MSG_WAITALL) !=
        sizeof stream->from)
        errx(EXIT_FAILURE, "the sender did not start");
}

/* Goes through the working set at least once. */
static double measure(const struct stream *stream, receive_fn *receive, double seconds)
{
    double start = now(), elapsed;
    size_t count = 0;

    do
        receive(stream, count++ % stream->slots * stream->size);
    while ((elapsed = now() - start) < seconds || count < stream->slots);
    return (double)count * (double)stream->size / elapsed / 1e9;
}

static receive_fn *choose(const char *name)
{
    if (strcmp(name, "memcpy") == 0)
        return by_memcpy;
    if (strcmp(name, "readv") == 0)
        return by_readv;
    return strcmp(name, "tcp") == 0 ? by_tcp : NULL;
}

int main(int argc, char **argv)
{
    receive_fn *receive = argc == 7 ? choose(argv[1]) : NULL;
    struct stream stream = {.size = receive ? strtoull(argv[5], NULL, 10) : 0};

    if (stream.size == 0 || (stream.slots = strtoull(argv[6], NULL, 10) / stream.size) == 0)
        errx(2, "usage: bulk-floor memcpy|readv|tcp RECEIVER_CPU SENDER_CPU SECONDS SIZE "
                "WORKING_SET");
    pin(argv[2]);
    if (receive == by_memcpy)
        stream.from = new_buffer(stream.size * stream.slots);
    else
        start_sender(&stream, receive, argv[3]);
    stream.to = new_buffer(stream.size * stream.slots);
    measure(&stream, receive, strtod(argv[4], NULL) / 10);
    printf("%.3f\n", measure(&stream, receive, strtod(argv[4], NULL)));
    if (stream.sender > 0) {
        kill(stream.sender, SIGKILL);
        waitpid(stream.sender, NULL, 0);
    }
    return EXIT_SUCCESS;
}
