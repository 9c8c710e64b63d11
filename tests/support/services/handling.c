#include "support/services/handling.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "support/harness.h"

enum {
    QUARANTINE = 4,
    SLOTS = sizeof((struct conveyor *)NULL)->slots / sizeof(struct cargo)
};

struct ledger *ledger;

void ledger_open(void)
{
    if (!ledger)
        ledger =
            mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(ledger != MAP_FAILED);
}

/* ---- Landings ---- */

struct landing {
    struct cargo into;
    uint64_t seed;
    shunt_bulk_read_fn fn;
    void *arg;
    bool is_starting;
};

/* Spoilt rather than unmapped, which the kernel and a NIC would not trip over. */
static struct cargo quarantine[QUARANTINE];
static size_t quarantined;
static pthread_mutex_t quarantine_lock = PTHREAD_MUTEX_INITIALIZER;

static void put_in_quarantine(struct cargo cargo)
{
    pthread_mutex_lock(&quarantine_lock);
    struct cargo *place = &quarantine[quarantined++ % QUARANTINE], oldest = *place;
    *place = cargo;
    pthread_mutex_unlock(&quarantine_lock);

    CHECK(is_spoilt(oldest.room, oldest.room_size));
    cargo_free(&oldest);
}

void landings_check(void)
{
    for (size_t i = 0; i < QUARANTINE; i++)
        put_in_quarantine((struct cargo){0});
}

static void on_landed(shunt_status status, void *arg)
{
    struct landing landing = *(struct landing *)arg;

    free(arg);
    CHECK(!landing.is_starting);
    if (status == SHUNT_OK)
        CHECK(cargo_holds(&landing.into, landing.seed));
    else if (status != SHUNT_CANCELLED && status != SHUNT_UNAVAILABLE &&
             status != SHUNT_DEADLINE_EXCEEDED)
        CHECK_STATUS(status, SHUNT_ABORTED);
    CHECK(status == SHUNT_OK || *shunt_last_error());
    cargo_spoil(&landing.into);
    put_in_quarantine(landing.into);
    ledger->last_read = status;
    landing.fn(status, landing.arg);
}

void landing_start(const shunt_bulk *from, uint64_t offset, size_t size, uint64_t seed,
                   shunt_bulk_read_fn fn, void *arg)
{
    struct landing *landing = malloc(sizeof *landing);

    CHECK(landing);
    *landing = (struct landing){cargo_blank(wharf_Memory_PLAIN, size, seed % 3 * 5, ~seed),
                                seed + offset, fn, arg, true};

    shunt_status status =
        shunt_bulk_read_start(from, offset, landing->into.bulk, on_landed, landing);
    landing->is_starting = false;
    if (status != SHUNT_OK)
        on_landed(status, landing);
}

/* ---- Intakes ---- */

static void advance(struct intake *intake);

static void on_intake_read(shunt_status status, void *arg)
{
    struct intake *intake = arg;

    intake->is_reading = false;
    if (status != SHUNT_OK)
        intake->status = status;
    advance(intake);
}

static void read_on(struct intake *intake, uint64_t offset, uint64_t end)
{
    intake->is_reading = true;
    intake->offset = end;
    landing_start(&intake->from, offset, end - offset, intake->seed, on_intake_read, intake);
}

static void advance(struct intake *intake)
{
    uint64_t size = intake->from.size;
    bool is_unread = !intake->from.data, stops = intake->stage != wharf_Stage_NOWHERE;
    bool is_amid = intake->stage == wharf_Stage_AMID_READING;

    if (intake->is_reading || intake->has_ended)
        return;
    if (is_unread && intake->stage != wharf_Stage_BEFORE_READING && intake->offset < size &&
        intake->status == SHUNT_OK && !intake->is_interrupted) {
        ledger->is_at_stage = is_amid && intake->offset > 0;
        read_on(intake, intake->offset, is_amid && intake->offset == 0 ? size / 16 : size);
    } else if (stops && !intake->is_interrupted) {
        ledger->is_at_stage = true;
    } else if (stops && is_unread && !intake->has_read_late) {
        intake->has_read_late = true;
        read_on(intake, 0, size);
    } else {
        intake->has_ended = true;
        if (intake->on_end)
            intake->on_end(intake->arg);
    }
}

void intake_begin(struct intake *intake)
{
    CHECK(!intake->from.data || value_holds(&intake->from, intake->seed));
    advance(intake);
}

void intake_interrupt(struct intake *intake, bool may_read)
{
    CHECK(!may_read || !intake->from.data || value_holds(&intake->from, intake->seed));
    intake->is_interrupted = true;
    intake->has_read_late |= !may_read;
    advance(intake);
}

/* ---- Conveyors ---- */

static size_t size_of_message(uint64_t largest, uint64_t number)
{
    if (number % 7 == 5)
        return 0;
    return number % 5 == 2 ? 40 : largest - number % 11;
}

struct conveyor conveyor_new(const wharf_Order *order)
{
    struct conveyor conveyor = {.order = {.size = order->size, .count = order->count}};

    for (size_t i = 0; i < SLOTS; i++)
        conveyor.slots[i] = cargo_blank(order->memory, order->size, 0, 0);
    return conveyor;
}

void conveyor_free(struct conveyor *conveyor)
{
    for (size_t i = 0; i < SLOTS; i++)
        cargo_free(&conveyor->slots[i]);
}

static shunt_status send_next(struct conveyor *conveyor, conveyor_send_fn send, void *to)
{
    uint64_t number = conveyor->sent;
    wharf_Load message = {
        .data = shunt_bulk_slice(conveyor->slots[number % SLOTS].bulk, 0,
                                 size_of_message(conveyor->order.size, number)),
        .seed = number,
        .order = &conveyor->order,
    };

    weave((void *)message.data.data, message.data.size, number);

    shunt_status status = send(to, &message);
    conveyor->sent += status == SHUNT_OK;
    return status;
}

shunt_status conveyor_push(struct conveyor *conveyor, conveyor_send_fn send, void *to)
{
    shunt_status status = SHUNT_OK;

    while (conveyor->sent < conveyor->order.count && status == SHUNT_OK)
        status = conveyor->sent - conveyor->released < SLOTS ? send_next(conveyor, send, to)
                                                             : SHUNT_WOULD_BLOCK;
    return status;
}

shunt_status conveyor_push_waiting(struct conveyor *conveyor, conveyor_send_fn send, void *to)
{
    shunt_status status = SHUNT_OK;

    while (conveyor->sent < conveyor->order.count && status == SHUNT_OK) {
        status = send_next(conveyor, send, to);
        conveyor_release(conveyor, conveyor->sent);
    }
    return status;
}

void conveyor_release(struct conveyor *conveyor, uint64_t count)
{
    CHECK(count >= conveyor->released && count <= conveyor->sent);
    for (; conveyor->released < count; conveyor->released++) {
        cargo_spoil(&conveyor->slots[conveyor->released % SLOTS]);
        ledger->released++;
    }
}

/* ---- Sinks ---- */

static void count_message(struct sink *sink, const wharf_Load *message)
{
    CHECK_EQUAL(message->seed, sink->count++);
    CHECK_EQUAL(message->data.size, size_of_message(message->order->size, message->seed));
    ledger->taken++;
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

void sink_take(struct sink *sink, const wharf_Load *message)
{
    if (message->data.data || message->data.size == 0) {
        sink_take_waiting(sink, message);
        return;
    }
    count_message(sink, message);
    sink->reading++;
    landing_start(&message->data, 0, message->data.size, message->seed, on_sink_read, sink);
}

void sink_take_waiting(struct sink *sink, const wharf_Load *message)
{
    count_message(sink, message);
    CHECK(value_holds(&message->data, message->seed));
}
