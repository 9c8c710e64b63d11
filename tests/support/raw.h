/* A peer that speaks bytes, written from docs/protocol.md and sharing no code with the library. */
#ifndef TESTS_RAW_H
#define TESTS_RAW_H

#include <stddef.h>
#include <stdint.h>

#define RAW_PREAMBLE "\x89SHUNT\r\n"

enum {
    RAW_CALL = 1,
    RAW_REPLY,
    RAW_MESSAGE,
    RAW_CLOSE_SEND,
    RAW_CANCEL,
    RAW_CREDIT,
    RAW_BIND,
    RAW_GOAWAY,
    RAW_BEGIN,
    RAW_MORE,
    RAW_PULL,
    RAW_GRANT,
    RAW_DATA,
    RAW_DONE,
    RAW_VERDICT,
    RAW_RETURN,
    RAW_NOTE,
    RAW_HELLO = 32,
    RAW_WELCOME,
    RAW_REFUSE,
    RAW_ASK,
    RAW_DECLINE,
    RAW_ACCEPT,
    RAW_OFFER,
    RAW_PROOF,
    RAW_SELECT,
    RAW_TLS,
};

struct raw_frame {
    uint8_t type, flags;
    uint16_t code;
    uint32_t slot, arg;
    size_t size;
    uint8_t body[65536];
};

/* Blocking sockets on 127.0.0.1. An address is anything that ends in ":PORT". */
int raw_connect(const char *address);
int raw_listen(char address[32]);

/* Has `script` play the server for one connection, in a child, and returns the address. */
const char *raw_serve(void (*script)(int fd));

/* The same for each connection in turn, until the test ends. */
const char *raw_serve_each(void (*script)(int fd));

void raw_write(int fd, const void *bytes, size_t size);
void raw_send(int fd, const struct raw_frame *frame);
void raw_receive(int fd, struct raw_frame *frame);
void raw_expect_preamble(int fd);

/* Skips frames of other types. */
void raw_receive_next(int fd, uint8_t type, struct raw_frame *frame);

/* Reads until the peer closes, and closes `fd`. */
void raw_await_close(int fd);

void raw_add(struct raw_frame *frame, const void *bytes, size_t size);
void raw_add_field(struct raw_frame *frame, uint16_t tag, const void *value, size_t size);

/* Makes the message one whose field 1 is `size` bytes of bulk, with loan id 1. */
void raw_add_bulk(struct raw_frame *frame, uint64_t size);

/* NULL if it is absent. */
const uint8_t *raw_field(const struct raw_frame *frame, uint16_t tag, size_t *size);

/* Sends the preamble and a HELLO or a WELCOME that has only what it must. */
void raw_send_handshake(int fd, uint8_t type, uint64_t version);

/* As a client: sends a hello, asks for a lane, and leaves the server's answer in `answer`. */
int raw_ask(const char *address, const char *lane, struct raw_frame *answer);
void raw_ask_on(int fd, const char *lane, struct raw_frame *answer);

/* As a client: a finished handshake on tcp, with method 0 bound. */
int raw_open(const char *address, const char *method, uint32_t streaming_flags);

#endif
