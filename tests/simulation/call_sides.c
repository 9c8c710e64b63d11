/* What clients and handlers have in common: making, checking and reading messages. */
#include "simulation/heap.h"
#include "simulation/programs.h"

enum {
    NOISE_SIZE = 1 << 20
};

/* What a message holds, as parts of one table of noise. */
struct contents {
    shunt_bytes plain, bulk[BULK_VALUES_MAX];
    size_t bulk_count;
};

struct reading {
    struct call_side *side;
    shunt_bytes expected;
    struct buffer *buffer; /* NULL for a mapping */
    shunt_segment *segments;
    bool has_started, has_ended;
};

const shunt_method *const methods[METHOD_COUNT] = {
    &sim_Test_Unary_method, &sim_Test_Again_method, &sim_Test_Upload_method,
    &sim_Test_Download_method, &sim_Test_Both_method};

static const char *role_of(const struct call_side *side)
{
    return side->is_server ? "server" : "client";
}

bool call_plan_is_troubled(const struct call_plan *plan)
{
    return world.is_disrupted || the_heap.failures > 0 || world.profile.has_tight_limits ||
           plan->is_cancelled || plan->follows_a_close ||
           plan->deadline <= world.now + 2 * SCHEDULER_LAG ||
           (plan->parent && call_plan_is_troubled(plan->parent->plan));
}

/* ---- Contents ---- */

static shunt_bytes some_noise(uint64_t *rng, size_t most)
{
    static uint8_t noise[NOISE_SIZE];
    static uint64_t noise_rng;
    size_t size = roll_with(rng, most);

    for (size_t i = noise_rng ? NOISE_SIZE : 0; i < NOISE_SIZE; i++)
        noise[i] = (uint8_t)roll_with(&noise_rng, 256);
    return shunt_bytes_of(noise + roll_with(rng, NOISE_SIZE - size), size);
}

static struct contents contents_of(const struct call_plan *plan, bool is_reply, unsigned index)
{
    uint64_t rng = plan->key << 8 | index << 1 | (is_reply && !plan->is_echoed);
    size_t scale = world.profile.scale;
    struct contents contents = {.plain = some_noise(&rng, roll_with(&rng, 3) ? 200 : scale)};

    contents.bulk_count = plan->has_bulk ? roll_with(&rng, BULK_VALUES_MAX + 1) : 0;
    for (size_t i = 0; i < contents.bulk_count; i++)
        contents.bulk[i] = some_noise(&rng, roll_with(&rng, 4) ? scale : 200);
    return contents;
}

static bool matches(const void *data, shunt_bytes expected)
{
    return expected.size == 0 || memcmp(data, expected.data, expected.size) == 0;
}

/* Cuts a range into segments, which lie in reverse order so that none joins the next. */
static shunt_bulk scatter(uint8_t *bytes, size_t size, shunt_segment **segments)
{
    size_t count = one_in(2) ? 1 : one_in(16) ? SEGMENTS_MAX : 2 + roll(3);

    *segments = scratch_take(count * sizeof **segments);
    for (size_t i = 0; i < count; i++) {
        size_t start = size * i / count, end = size * (i + 1) / count;

        (*segments)[count - 1 - i] = (shunt_segment){bytes + start, end - start};
    }
    return count == 1 ? shunt_bulk_of(bytes, size) : shunt_bulk_of_segments(*segments, count);
}

/* ---- Sending ---- */

const sim_Payload *call_side_compose(struct call_side *side)
{
    static sim_Payload payload;
    static shunt_bulk bulk[BULK_VALUES_MAX];
    struct contents contents = contents_of(side->plan, side->is_server, side->sent);
    size_t size = 0;

    for (size_t i = 0; i < contents.bulk_count; i++)
        size += contents.bulk[i].size;

    struct buffer *buffer = side->lent[side->sent] = buffer_new(size);
    for (size_t i = 0, at = 0; i < contents.bulk_count; at += contents.bulk[i++].size) {
        shunt_segment *segments;

        bulk[i] = scatter(buffer->bytes + at, contents.bulk[i].size, &segments);
        segments_write(segments, 0, contents.bulk[i].data, contents.bulk[i].size);
    }
    payload = (sim_Payload){side->plan->number, side->sent, contents.plain,
                            .bulk = {bulk, contents.bulk_count}};
    return &payload;
}

void call_side_note_send(struct call_side *side, shunt_status status)
{
    TRACE("call %u: the %s sends message %u: %s", side->plan->number, role_of(side), side->sent,
          shunt_status_name(status));
    if (status == SHUNT_OK) {
        side->sent++;
        return;
    }
    buffer_retire(side->lent[side->sent]);
    side->is_blocked = status == SHUNT_WOULD_BLOCK;
    coverage[SAW_FULL_WINDOW] += side->is_blocked;
    if (side->is_blocked)
        return;
    REQUIRE(call_plan_is_troubled(side->plan) ||
                (side->plan->server && side->plan->server->is_over),
            "call %u: a send failed for no reason: %s", side->plan->number, shunt_last_error());
    side->quota = side->sent;
}

void call_side_take_back(struct call_side *side, uint64_t count)
{
    for (; side->released < count; side->released++)
        buffer_retire(side->lent[side->released]);
}

void call_side_note_room(struct call_side *side)
{
    REQUIRE(side->is_blocked && !side->is_over, "call %u: the %s is told of room unasked",
            side->plan->number, role_of(side));
    side->is_blocked = false;
}

void call_side_note_released(struct call_side *side, uint64_t count)
{
    TRACE("call %u: the %s has %u messages back", side->plan->number, role_of(side),
          (unsigned)count);
    REQUIRE(count > side->released && count <= side->sent && !side->is_over,
            "call %u: the %s is told of a release that cannot be", side->plan->number,
            role_of(side));
    call_side_take_back(side, count);
}

/* ---- Receiving ---- */

void call_side_check(const struct call_side *side, const sim_Payload *payload, unsigned index)
{
    const struct call_plan *plan = side->plan;
    struct contents contents = contents_of(plan, !side->is_server, index);

    REQUIRE(payload->plan == plan->number && payload->index == index,
            "call %u: message %u of call %u came in the place of %u", plan->number,
            (unsigned)payload->index, (unsigned)payload->plan, index);
    REQUIRE(payload->plain.size == contents.plain.size &&
                matches(payload->plain.data, contents.plain) &&
                payload->bulk.count == contents.bulk_count,
            "call %u: a message is damaged", plan->number);
    for (size_t i = 0; i < contents.bulk_count; i++) {
        const shunt_bulk *value = &payload->bulk.items[i];

        REQUIRE(value->size == contents.bulk[i].size &&
                    (value->data ? matches(value->data, contents.bulk[i])
                                 : side->wants_sizes || value->size == 0),
                "call %u: wrong bytes were delivered to the %s", plan->number, role_of(side));
        REQUIRE(!side->supplies_memory || side->wants_sizes || value->size == 0 ||
                    (uintptr_t)value->data % SUPPLIED_ALIGNMENT == 0,
                "call %u: a value is not where the %s wants it", plan->number, role_of(side));
    }
}

void call_side_receive(struct call_side *side, const sim_Payload *payload)
{
    unsigned number = side->plan->number;

    TRACE("call %u: the %s gets message %u", number, role_of(side), side->received);
    REQUIRE(!side->is_over && !side->is_paused, "call %u: a message after its end or in a pause",
            number);
    call_side_check(side, payload, side->received++);
    side->held = payload;
}

/* An unread request that is echoed to a client which takes only sizes can never be read. */
static bool excuses_failure(const struct call_side *side)
{
    return side->has_let_go || call_plan_is_troubled(side->plan) ||
           (side->plan->is_echoed && !side->is_server) ||
           (side->plan->is_forwarded && side->plan->child &&
            call_plan_is_troubled(side->plan->child));
}

static void close_reading(struct reading *reading)
{
    reading->has_ended = true;
    buffer_retire(reading->buffer);
    reading->side->reads--;
    world.open_reads--;
}

static void end_reading(struct reading *reading, shunt_status status, const void *bytes)
{
    struct call_side *side = reading->side;
    unsigned number = side->plan->number;

    TRACE("call %u: a read by the %s ends with %s", number, role_of(side),
          shunt_status_name(status));
    REQUIRE((reading->has_started || side->node->scheduler.retired) && !reading->has_ended,
            "call %u: a read's callback runs twice, or inside its start", number);
    REQUIRE(status != SHUNT_OK || matches(bytes, reading->expected),
            "call %u: the %s has read wrong bytes", number, role_of(side));
    REQUIRE(status == SHUNT_OK || excuses_failure(side) ||
                (!reading->buffer && status == SHUNT_FAILED_PRECONDITION),
            "call %u: a read failed for no reason: %s", number, shunt_last_error());
    coverage[status != SHUNT_OK ? SAW_FAILED_READ : reading->buffer ? SAW_READ : SAW_MAPPING]++;
    close_reading(reading);
    reenter();
}

static void on_read(shunt_status status, void *arg)
{
    static uint8_t joined[NOISE_SIZE];
    struct reading *reading = arg;

    if (status == SHUNT_OK && !reading->has_ended)
        segments_read(reading->segments, 0, joined, reading->expected.size);
    end_reading(reading, status, joined);
}

static void on_mapped(shunt_status status, const void *data, void *arg)
{
    end_reading(arg, status, data);
}

static shunt_status read_part(struct reading *reading, const shunt_bulk *value)
{
    size_t offset = one_in(2) ? 0 : roll(value->size + 1);
    size_t size = value->size - offset - (one_in(2) ? 0 : roll(value->size - offset + 1));

    reading->expected = shunt_bytes_of(reading->expected.data + offset, size);
    reading->buffer = buffer_new(size);
    return shunt_bulk_read_start(
        value, offset, scatter(reading->buffer->bytes, size, &reading->segments), on_read, reading);
}

static void start_reading(struct call_side *side, const shunt_bulk *value, shunt_bytes expected)
{
    struct reading *reading = scratch_take(sizeof *reading);

    *reading = (struct reading){side, expected, .buffer = NULL};
    side->reads++;
    world.open_reads++;
    TRACE("call %u: the %s starts a read", side->plan->number, role_of(side));

    shunt_status status = !value->data && value->size > 0 && one_in(6)
                              ? shunt_bulk_map_start(value, on_mapped, reading)
                              : read_part(reading, value);
    reading->has_started = true;
    REQUIRE(status == SHUNT_OK || the_heap.failures > 0, "a read cannot start: %s",
            shunt_last_error());
    if (status != SHUNT_OK)
        close_reading(reading);
}

void call_side_read(struct call_side *side)
{
    const sim_Payload *payload = side->held;

    if (!payload || !side->wants_sizes || payload->bulk.count == 0)
        return;

    struct contents contents = contents_of(side->plan, !side->is_server, side->received - 1);
    for (size_t count = roll(4); count > 0; count--) {
        size_t i = roll(payload->bulk.count);

        if (payload->bulk.items[i].size > 0)
            start_reading(side, &payload->bulk.items[i], contents.bulk[i]);
    }
}

void call_side_release(struct call_side *side)
{
    for (size_t i = 0; side->held && i < side->held->bulk.count; i++)
        shunt_bulk_release(&side->held->bulk.items[i]);
    side->held = NULL;
}
