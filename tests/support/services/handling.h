/*
 * Senders and receivers of bulk that serve at either end. They check every byte that is delivered
 * as good, and overwrite memory as soon as the contract lets them.
 */
#ifndef TESTS_HANDLING_H
#define TESTS_HANDLING_H

#include <stdatomic.h>

#include "support/services/cargo.h"

/* What a test and all the processes that it forks have seen. It needs no connection to read. */
struct ledger {
    _Atomic uint64_t arrived;   /* requests at the wharf's handlers */
    _Atomic uint64_t live;      /* those whose on_done is still to come */
    _Atomic uint64_t taken;     /* messages of a conveyor that were received */
    _Atomic uint64_t released;  /* and that their sender has been told are free */
    _Atomic uint64_t last_read; /* the status of the latest landing */
    _Atomic bool is_at_stage;
};

extern struct ledger *ledger;

/* Before the first fork. Later calls do nothing. */
void ledger_open(void);

/*
 * Reads a part of `from`, whose pattern has `seed`, into memory of its own. That is spoilt the
 * moment the read ends, and must stay so. `fn` runs once, inside this if the read cannot start.
 */
void landing_start(const shunt_bulk *from, uint64_t offset, size_t size, uint64_t seed,
                   shunt_bulk_read_fn fn, void *arg);

/* Checks that nothing has written to the memory of ended landings, and frees it. */
void landings_check(void);

/* Reads a value as far as a stage and stays there. Once interrupted it tries one more read. */
struct intake {
    shunt_bulk from;
    uint64_t seed;
    wharf_Stage stage;
    void (*on_end)(void *arg); /* optional */
    void *arg;

    uint64_t offset;
    shunt_status status;
    bool is_reading, is_interrupted, has_read_late, has_ended;
};

void intake_begin(struct intake *intake);

/* Without `may_read` the value has gone, or is about to. */
void intake_interrupt(struct intake *intake, bool may_read);

/* Sends a stream of messages, large, small and empty, from a few buffers that it reuses. */
struct conveyor {
    wharf_Order order;
    struct cargo slots[4];
    uint64_t sent, released;
};

typedef shunt_status (*conveyor_send_fn)(void *to, const wharf_Load *message);

struct conveyor conveyor_new(const wharf_Order *order);
void conveyor_free(struct conveyor *conveyor);

/* Sends what it can. OK after the last message; WOULD_BLOCK for lack of room or of a buffer. */
shunt_status conveyor_push(struct conveyor *conveyor, conveyor_send_fn send, void *to);

/* Sends everything through a `send` that waits. */
shunt_status conveyor_push_waiting(struct conveyor *conveyor, conveyor_send_fn send, void *to);

void conveyor_release(struct conveyor *conveyor, uint64_t count);

/* Receives a conveyor's messages. */
struct sink {
    void (*on_read)(void *arg); /* optional: a landing has ended */
    void *arg;
    uint64_t count;
    unsigned reading;
    shunt_status status; /* of a read that failed */
};

/* For a per-message callback: a read outlasts the message. */
void sink_take(struct sink *sink, const wharf_Load *message);
void sink_take_waiting(struct sink *sink, const wharf_Load *message);

#endif
