#include "support/raw.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/harness.h"

enum {
    HEADER = 12
};

int raw_connect(const char *address)
{
    uint16_t port = (uint16_t)strtoul(strrchr(address, ':') + 1, NULL, 10);
    struct sockaddr_in to = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    CHECK_EQUAL(connect(fd, (struct sockaddr *)&to, sizeof to), 0);
    return fd;
}

int raw_listen(char address[32])
{
    struct sockaddr_in at = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    CHECK(bind(fd, (struct sockaddr *)&at, sizeof at) == 0 && listen(fd, 8) == 0);
    CHECK_EQUAL(getsockname(fd, (struct sockaddr *)&at, &(socklen_t){sizeof at}), 0);
    snprintf(address, 32, "127.0.0.1:%u", ntohs(at.sin_port));
    return fd;
}

static const char *serve(void (*script)(int fd), bool repeats)
{
    static char address[32];
    int listener = raw_listen(address);

    if (fork() == 0) {
        for (;;) {
            int fd = accept(listener, NULL, NULL);

            if (!repeats)
                close(listener);
            script(fd);
            raw_await_close(fd);
            if (!repeats)
                _exit(EXIT_SUCCESS);
        }
    }
    close(listener);
    return address;
}

const char *raw_serve(void (*script)(int fd))
{
    return serve(script, false);
}

const char *raw_serve_each(void (*script)(int fd))
{
    return serve(script, true);
}

/* The peer may have hung up already, which is what many tests wait for. */
void raw_write(int fd, const void *bytes, size_t size)
{
    send(fd, bytes, size, MSG_NOSIGNAL);
}

void raw_send(int fd, const struct raw_frame *frame)
{
    static uint8_t bytes[4 + HEADER + sizeof frame->body];
    uint32_t size = (uint32_t)(HEADER + frame->size);

    memcpy(bytes, &size, 4);
    memcpy(bytes + 4, frame, HEADER);
    memcpy(bytes + 4 + HEADER, frame->body, frame->size);
    raw_write(fd, bytes, 4 + size);
}

static void read_exactly(int fd, void *bytes, size_t size)
{
    if (size > 0)
        CHECK_EQUAL(recv(fd, bytes, size, MSG_WAITALL), size);
}

void raw_receive(int fd, struct raw_frame *frame)
{
    uint32_t size = 0;

    read_exactly(fd, &size, 4);
    CHECK(size >= HEADER && size - HEADER < sizeof frame->body);
    read_exactly(fd, frame, HEADER);
    frame->size = size - HEADER;
    read_exactly(fd, frame->body, frame->size);
    frame->body[frame->size] = '\0';
}

void raw_receive_next(int fd, uint8_t type, struct raw_frame *frame)
{
    do
        raw_receive(fd, frame);
    while (frame->type != type);
}

void raw_expect_preamble(int fd)
{
    char preamble[9] = "";

    read_exactly(fd, preamble, 8);
    CHECK_TEXT(preamble, RAW_PREAMBLE);
}

void raw_await_close(int fd)
{
    char ignored[4096];

    while (recv(fd, ignored, sizeof ignored, 0) > 0)
        continue;
    close(fd);
}

void raw_add(struct raw_frame *frame, const void *bytes, size_t size)
{
    memcpy(frame->body + frame->size, bytes, size);
    frame->size += size;
}

void raw_add_field(struct raw_frame *frame, uint16_t tag, const void *value, size_t size)
{
    raw_add(frame, (uint16_t[]){tag, (uint16_t)size}, 4);
    raw_add(frame, value, size);
}

void raw_add_bulk(struct raw_frame *frame, uint64_t size)
{
    const uint32_t count_flags_and_place[] = {1, 0, 2};

    frame->flags |= 32;
    frame->arg = 1;
    raw_add(frame, count_flags_and_place, sizeof count_flags_and_place);
    raw_add(frame, &size, sizeof size);
    raw_add(frame, "\x0a\0", 2);
}

const uint8_t *raw_field(const struct raw_frame *frame, uint16_t tag, size_t *size)
{
    for (size_t at = 0; at + 4 <= frame->size; at += 4 + *size) {
        uint16_t header[2];

        memcpy(header, frame->body + at, 4);
        *size = header[1];
        if (header[0] == tag)
            return frame->body + at + 4;
    }
    return NULL;
}

void raw_send_handshake(int fd, uint8_t type, uint64_t version)
{
    const uint64_t values[] = {version, version, 1 << 20, 65536, 100, 0}; /* of tags 1 to 6 */
    struct raw_frame hello = {.type = type};

    raw_add_field(&hello, 999, "from a newer version", 20);
    for (uint16_t i = 0; i < 6; i++)
        raw_add_field(&hello, i + 1, &values[i], 8);
    raw_write(fd, RAW_PREAMBLE, 8);
    raw_send(fd, &hello);
}

void raw_ask_on(int fd, const char *lane, struct raw_frame *answer)
{
    struct raw_frame ask = {.type = RAW_ASK};

    raw_send_handshake(fd, RAW_HELLO, 1);
    raw_add_field(&ask, 12, lane, strlen(lane));
    raw_send(fd, &ask);
    raw_expect_preamble(fd);
    raw_receive(fd, answer);
    CHECK_EQUAL(answer->type, RAW_WELCOME);
    raw_receive(fd, answer);
}

int raw_ask(const char *address, const char *lane, struct raw_frame *answer)
{
    int fd = raw_connect(address);

    raw_ask_on(fd, lane, answer);
    return fd;
}

int raw_open(const char *address, const char *method, uint32_t streaming_flags)
{
    struct raw_frame frame;
    int fd = raw_ask(address, "tcp", &frame);

    CHECK_EQUAL(frame.type, RAW_ACCEPT);
    frame = (struct raw_frame){.type = RAW_BIND, .arg = streaming_flags};
    raw_add(&frame, method, strlen(method));
    raw_send(fd, &frame);
    return fd;
}
