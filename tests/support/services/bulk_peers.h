/*
 * Senders and receivers of bulk that serve at either end. They check every byte that is delivered
 * as good, and overwrite memory as soon as the contract lets them.
 */
#ifndef TESTS_BULK_PEERS_H
#define TESTS_BULK_PEERS_H

#include <stdatomic.h>

#include "support/services/test_buffer.h"

/* What a test and all the processes that it forks have seen. It needs no connection to read. */
struct shared_counts {
    _Atomic uint64_t arrived;   /* requests at the bulk service's handlers */
    _Atomic uint64_t live;      /* those whose on_done is still to come */
    _Atomic uint64_t taken;     /* messages of a stream sender that were received */
    _Atomic uint64_t released;  /* and that their sender has been told are free */
    _Atomic uint64_t last_read; /* the status of the latest checked read */
    _Atomic bool is_at_stage;
    _Atomic bool
        trims_heap; /* set by a test: the server gives back free pages after each request */
};

extern struct shared_counts *shared_counts;

/* Before the first fork. Later calls do nothing. */
void shared_counts_open(void);

/*
 * Reads a part of `from`, whose pattern has `seed`, into memory of its own. That is poisoned the
 * moment the read ends, and must stay so. `fn` runs once, inside this if the read cannot start.
 */
void checked_read_start(const shunt_bulk *from, uint64_t offset, size_t size, uint64_t seed,
                        shunt_bulk_read_fn fn, void *arg);

/* Checks that nothing has written to the memory of ended checked reads, and frees it. */
void checked_reads_verify(void);

/* Reads a value as far as a stage and stays there. Once interrupted it tries one more read. */
struct staged_reader {
    shunt_bulk from;
    uint64_t seed;
    bulk_Stage stage;
    void (*on_end)(void *arg); /* optional */
    void *arg;

    uint64_t offset;
    shunt_status status;
    bool is_reading, is_interrupted, has_read_late, has_ended;
};

void staged_reader_begin(struct staged_reader *reader);

/* Without `may_read` the value has gone, or is about to. */
void staged_reader_interrupt(struct staged_reader *reader, bool may_read);

/* Sends a stream of messages, large, small and empty, from a few buffers that it reuses. */
struct stream_sender {
    bulk_Order order;
    struct test_buffer slots[4];
    uint64_t sent, released;
};

typedef shunt_status (*stream_sender_send_fn)(void *to, const bulk_Load *message);

struct stream_sender stream_sender_new(const bulk_Order *order);
void stream_sender_free(struct stream_sender *sender);

/* Sends what it can. OK after the last message; WOULD_BLOCK for lack of room or of a buffer. */
shunt_status stream_sender_push(struct stream_sender *sender, stream_sender_send_fn send, void *to);

/* Sends everything through a `send` that waits. */
shunt_status stream_sender_push_waiting(struct stream_sender *sender, stream_sender_send_fn send,
                                        void *to);

void stream_sender_release(struct stream_sender *sender, uint64_t count);

/* Receives a stream sender's messages. */
struct sink {
    void (*on_read)(void *arg); /* optional: a checked read has ended */
    void *arg;
    uint64_t count;
    unsigned reading;
    shunt_status status; /* of a read that failed */
};

/* For a per-message callback: a read outlasts the message. */
void sink_take(struct sink *sink, const bulk_Load *message);
void sink_take_waiting(struct sink *sink, const bulk_Load *message);

#endif
