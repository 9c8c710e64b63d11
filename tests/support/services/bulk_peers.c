#include "support/services/bulk_peers.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "support/harness.h"

enum {
    QUARANTINE = 4,
    SLOTS = sizeof((struct stream_sender *)NULL)->slots / sizeof(struct test_buffer)
};

struct shared_counts *shared_counts;

void shared_counts_open(void)
{
    if (!shared_counts)
        shared_counts = mmap(NULL, sizeof *shared_counts, PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared_counts != MAP_FAILED);
}

/* ---- Checked reads ---- */

struct checked_read {
    struct test_buffer into;
    uint64_t seed;
    shunt_bulk_read_fn fn;
    void *arg;
    bool is_starting;
};

/* Poisoned rather than unmapped, which the kernel and a NIC would not trip over. */
static struct test_buffer quarantine[QUARANTINE];
static size_t quarantined;
static pthread_mutex_t quarantine_lock = PTHREAD_MUTEX_INITIALIZER;

static void put_in_quarantine(struct test_buffer buffer)
{
    pthread_mutex_lock(&quarantine_lock);
    struct test_buffer *place = &quarantine[quarantined++ % QUARANTINE], oldest = *place;
    *place = buffer;
    pthread_mutex_unlock(&quarantine_lock);

    CHECK(is_poisoned(oldest.room, oldest.room_size));
    test_buffer_free(&oldest);
}

void checked_reads_verify(void)
{
    for (size_t i = 0; i < QUARANTINE; i++)
        put_in_quarantine((struct test_buffer){0});
}

static void on_checked_read(shunt_status status, void *arg)
{
    struct checked_read checked = *(struct checked_read *)arg;

    free(arg);
    CHECK(!checked.is_starting);
    if (status == SHUNT_OK)
        CHECK(test_buffer_holds(&checked.into, checked.seed));
    else if (status != SHUNT_CANCELLED && status != SHUNT_UNAVAILABLE &&
             status != SHUNT_DEADLINE_EXCEEDED)
        CHECK_STATUS(status, SHUNT_ABORTED);
    CHECK(status == SHUNT_OK || *shunt_last_error());
    test_buffer_poison(&checked.into);
    put_in_quarantine(checked.into);
    shared_counts->last_read = status;
    checked.fn(status, checked.arg);
}

void checked_read_start(const shunt_bulk *from, uint64_t offset, size_t size, uint64_t seed,
                        shunt_bulk_read_fn fn, void *arg)
{
    struct checked_read *checked = malloc(sizeof *checked);

    CHECK(checked);
    *checked =
        (struct checked_read){test_buffer_blank(bulk_Memory_PLAIN, size, seed % 3 * 5, ~seed),
                              seed + offset, fn, arg, true};

    shunt_status status =
        shunt_bulk_read_start(from, offset, checked->into.bulk, on_checked_read, checked);
    checked->is_starting = false;
    if (status != SHUNT_OK)
        on_checked_read(status, checked);
}

/* ---- Staged readers ---- */

static void advance(struct staged_reader *reader);

static void on_reader_read(shunt_status status, void *arg)
{
    struct staged_reader *reader = arg;

    reader->is_reading = false;
    if (status != SHUNT_OK)
        reader->status = status;
    advance(reader);
}

static void read_on(struct staged_reader *reader, uint64_t offset, uint64_t end)
{
    reader->is_reading = true;
    reader->offset = end;
    checked_read_start(&reader->from, offset, end - offset, reader->seed, on_reader_read, reader);
}

static void advance(struct staged_reader *reader)
{
    uint64_t size = reader->from.size;
    bool is_unread = !reader->from.data, stops = reader->stage != bulk_Stage_NOWHERE;
    bool is_amid = reader->stage == bulk_Stage_AMID_READING;

    if (reader->is_reading || reader->has_ended)
        return;
    if (is_unread && reader->stage != bulk_Stage_BEFORE_READING && reader->offset < size &&
        reader->status == SHUNT_OK && !reader->is_interrupted) {
        shared_counts->is_at_stage = is_amid && reader->offset > 0;
        read_on(reader, reader->offset, is_amid && reader->offset == 0 ? size / 16 : size);
    } else if (stops && !reader->is_interrupted) {
        shared_counts->is_at_stage = true;
    } else if (stops && is_unread && !reader->has_read_late) {
        reader->has_read_late = true;
        read_on(reader, 0, size);
    } else {
        reader->has_ended = true;
        if (reader->on_end)
            reader->on_end(reader->arg);
    }
}

void staged_reader_begin(struct staged_reader *reader)
{
    CHECK(!reader->from.data || value_holds(&reader->from, reader->seed));
    advance(reader);
}

void staged_reader_interrupt(struct staged_reader *reader, bool may_read)
{
    CHECK(!may_read || !reader->from.data || value_holds(&reader->from, reader->seed));
    reader->is_interrupted = true;
    reader->has_read_late |= !may_read;
    advance(reader);
}

/* ---- Stream senders ---- */

static size_t size_of_message(uint64_t largest, uint64_t number)
{
    if (number % 7 == 5)
        return 0;
    return number % 5 == 2 ? 40 : largest - number % 11;
}

struct stream_sender stream_sender_new(const bulk_Order *order)
{
    struct stream_sender sender = {.order = {.size = order->size, .count = order->count}};

    for (size_t i = 0; i < SLOTS; i++)
        sender.slots[i] = test_buffer_blank(order->memory, order->size, 0, 0);
    return sender;
}

void stream_sender_free(struct stream_sender *sender)
{
    for (size_t i = 0; i < SLOTS; i++)
        test_buffer_free(&sender->slots[i]);
}

static shunt_status send_next(struct stream_sender *sender, stream_sender_send_fn send, void *to)
{
    uint64_t number = sender->sent;
    bulk_Load message = {
        .data = shunt_bulk_slice(sender->slots[number % SLOTS].bulk, 0,
                                 size_of_message(sender->order.size, number)),
        .seed = number,
        .order = &sender->order,
    };

    fill_pattern((void *)message.data.data, message.data.size, number);

    shunt_status status = send(to, &message);
    sender->sent += status == SHUNT_OK;
    return status;
}

shunt_status stream_sender_push(struct stream_sender *sender, stream_sender_send_fn send, void *to)
{
    shunt_status status = SHUNT_OK;

    while (sender->sent < sender->order.count && status == SHUNT_OK)
        status = sender->sent - sender->released < SLOTS ? send_next(sender, send, to)
                                                         : SHUNT_WOULD_BLOCK;
    return status;
}

shunt_status stream_sender_push_waiting(struct stream_sender *sender, stream_sender_send_fn send,
                                        void *to)
{
    shunt_status status = SHUNT_OK;

    while (sender->sent < sender->order.count && status == SHUNT_OK) {
        status = send_next(sender, send, to);
        stream_sender_release(sender, sender->sent);
    }
    return status;
}

void stream_sender_release(struct stream_sender *sender, uint64_t count)
{
    CHECK(count >= sender->released && count <= sender->sent);
    for (; sender->released < count; sender->released++) {
        test_buffer_poison(&sender->slots[sender->released % SLOTS]);
        shared_counts->released++;
    }
}

/* ---- Sinks ---- */

static void count_message(struct sink *sink, const bulk_Load *message)
{
    CHECK_EQUAL(message->seed, sink->count++);
    CHECK_EQUAL(message->data.size, size_of_message(message->order->size, message->seed));
    shared_counts->taken++;
}

static void on_sink_read(shunt_status status, void *arg)
{
    struct sink *sink = arg;

    sink->reading--;
    if (status != SHUNT_OK)
        sink->status = status;
    if (sink->on_read)
        sink->on_read(sink->arg);
}

void sink_take(struct sink *sink, const bulk_Load *message)
{
    if (message->data.data || message->data.size == 0) {
        sink_take_waiting(sink, message);
        return;
    }
    count_message(sink, message);
    sink->reading++;
    checked_read_start(&message->data, 0, message->data.size, message->seed, on_sink_read, sink);
}

void sink_take_waiting(struct sink *sink, const bulk_Load *message)
{
    count_message(sink, message);
    CHECK(value_holds(&message->data, message->seed));
}
