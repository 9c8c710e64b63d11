/* What clients and handlers have in common: making, checking and reading messages. */
#include "simulation/heap.h"
#include "simulation/programs.h"

enum {
    NOISE_SIZE = 1 << 20
};

/* What a message holds, as parts of one table of noise. */
struct contents {
    shunt_bytes plain, cargo[CARGO_MAX];
    size_t cargo_count;
};

struct reading {
    struct party *party;
    shunt_bytes expected;
    struct buffer *buffer; /* NULL for a mapping */
    shunt_segment *segments;
    bool has_started, has_ended;
};

const shunt_method *const methods[METHOD_COUNT] = {&sim_Post_Unary_method, &sim_Post_Again_method,
                                                   &sim_Post_Gather_method, &sim_Post_Pour_method,
                                                   &sim_Post_Both_method};

static const char *role_of(const struct party *party)
{
    return party->is_server ? "server" : "client";
}

bool story_is_troubled(const struct story *story)
{
    return world.is_disrupted || the_heap.failures > 0 || world.climate.has_tight_limits ||
           story->is_cancelled || story->deadline <= world.now + 2 * SCHEDULER_LAG ||
           (story->parent && story_is_troubled(story->parent->story));
}

/* ---- Contents ---- */

static shunt_bytes some_noise(uint64_t *dice, size_t most)
{
    static uint8_t noise[NOISE_SIZE];
    static uint64_t noise_dice;
    size_t size = roll_with(dice, most);

    for (size_t i = noise_dice ? NOISE_SIZE : 0; i < NOISE_SIZE; i++)
        noise[i] = (uint8_t)roll_with(&noise_dice, 256);
    return shunt_bytes_of(noise + roll_with(dice, NOISE_SIZE - size), size);
}

static struct contents contents_of(const struct story *story, bool is_reply, unsigned index)
{
    uint64_t dice = story->key << 8 | index << 1 | (is_reply && !story->is_echoed);
    size_t scale = world.climate.scale;
    struct contents contents = {.plain = some_noise(&dice, roll_with(&dice, 3) ? 200 : scale)};

    contents.cargo_count = story->has_cargo ? roll_with(&dice, CARGO_MAX + 1) : 0;
    for (size_t i = 0; i < contents.cargo_count; i++)
        contents.cargo[i] = some_noise(&dice, roll_with(&dice, 4) ? scale : 200);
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

const sim_Parcel *party_compose(struct party *party)
{
    static sim_Parcel parcel;
    static shunt_bulk cargo[CARGO_MAX];
    struct contents contents = contents_of(party->story, party->is_server, party->sent);
    size_t size = 0;

    for (size_t i = 0; i < contents.cargo_count; i++)
        size += contents.cargo[i].size;

    struct buffer *buffer = party->lent[party->sent] = buffer_new(size);
    for (size_t i = 0, at = 0; i < contents.cargo_count; at += contents.cargo[i++].size) {
        shunt_segment *segments;

        cargo[i] = scatter(buffer->bytes + at, contents.cargo[i].size, &segments);
        segments_write(segments, 0, contents.cargo[i].data, contents.cargo[i].size);
    }
    parcel = (sim_Parcel){party->story->number, party->sent, contents.plain,
                          .cargo = {cargo, contents.cargo_count}};
    return &parcel;
}

void party_note_send(struct party *party, shunt_status status)
{
    TRACE("call %u: the %s sends message %u: %s", party->story->number, role_of(party), party->sent,
          shunt_status_name(status));
    if (status == SHUNT_OK) {
        party->sent++;
        return;
    }
    buffer_retire(party->lent[party->sent]);
    party->is_blocked = status == SHUNT_WOULD_BLOCK;
    sights[SAW_FULL_WINDOW] += party->is_blocked;
    if (party->is_blocked)
        return;
    REQUIRE(story_is_troubled(party->story) ||
                (party->story->server && party->story->server->is_over),
            "call %u: a send failed for no reason: %s", party->story->number, shunt_last_error());
    party->quota = party->sent;
}

void party_take_back(struct party *party, uint64_t count)
{
    for (; party->released < count; party->released++)
        buffer_retire(party->lent[party->released]);
}

void party_note_room(struct party *party)
{
    REQUIRE(party->is_blocked && !party->is_over, "call %u: the %s is told of room unasked",
            party->story->number, role_of(party));
    party->is_blocked = false;
}

void party_note_released(struct party *party, uint64_t count)
{
    TRACE("call %u: the %s has %u messages back", party->story->number, role_of(party),
          (unsigned)count);
    REQUIRE(count > party->released && count <= party->sent && !party->is_over,
            "call %u: the %s is told of a release that cannot be", party->story->number,
            role_of(party));
    party_take_back(party, count);
}

/* ---- Receiving ---- */

void party_receive(struct party *party, const sim_Parcel *parcel)
{
    const struct story *story = party->story;
    struct contents contents = contents_of(story, !party->is_server, party->received);

    TRACE("call %u: the %s gets message %u", story->number, role_of(party), party->received);
    REQUIRE(!party->is_over && !party->is_paused, "call %u: a message after its end or in a pause",
            story->number);
    REQUIRE(parcel->story == story->number && parcel->index == party->received,
            "call %u: message %u of call %u came in the place of %u", story->number,
            (unsigned)parcel->index, (unsigned)parcel->story, party->received);
    REQUIRE(parcel->plain.size == contents.plain.size &&
                matches(parcel->plain.data, contents.plain) &&
                parcel->cargo.count == contents.cargo_count,
            "call %u: a message is damaged", story->number);
    for (size_t i = 0; i < contents.cargo_count; i++) {
        const shunt_bulk *value = &parcel->cargo.items[i];

        REQUIRE(value->size == contents.cargo[i].size &&
                    (value->data ? matches(value->data, contents.cargo[i])
                                 : party->wants_sizes || value->size == 0),
                "call %u: wrong bytes were delivered to the %s", story->number, role_of(party));
    }
    party->received++;
    party->held = parcel;
}

/* An unread request that is echoed to a client which takes only sizes can never be read. */
static bool excuses_failure(const struct party *party)
{
    return party->has_let_go || story_is_troubled(party->story) ||
           (party->story->is_echoed && !party->is_server) ||
           (party->story->is_forwarded && party->story->child &&
            story_is_troubled(party->story->child));
}

static void close_reading(struct reading *reading)
{
    reading->has_ended = true;
    buffer_retire(reading->buffer);
    reading->party->reads--;
    world.open_reads--;
}

static void end_reading(struct reading *reading, shunt_status status, const void *bytes)
{
    struct party *party = reading->party;
    unsigned number = party->story->number;

    TRACE("call %u: a read by the %s ends with %s", number, role_of(party),
          shunt_status_name(status));
    REQUIRE((reading->has_started || party->node->scheduler.retired) && !reading->has_ended,
            "call %u: a read's callback runs twice, or inside its start", number);
    REQUIRE(status != SHUNT_OK || matches(bytes, reading->expected),
            "call %u: the %s has read wrong bytes", number, role_of(party));
    REQUIRE(status == SHUNT_OK || excuses_failure(party) ||
                (!reading->buffer && status == SHUNT_FAILED_PRECONDITION),
            "call %u: a read failed for no reason: %s", number, shunt_last_error());
    sights[status != SHUNT_OK ? SAW_FAILED_READ : reading->buffer ? SAW_READ : SAW_MAPPING]++;
    close_reading(reading);
    meddle();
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

static void start_reading(struct party *party, const shunt_bulk *value, shunt_bytes expected)
{
    struct reading *reading = scratch_take(sizeof *reading);

    *reading = (struct reading){party, expected, .buffer = NULL};
    party->reads++;
    world.open_reads++;
    TRACE("call %u: the %s starts a read", party->story->number, role_of(party));

    shunt_status status = !value->data && value->size > 0 && one_in(6)
                              ? shunt_bulk_map_start(value, on_mapped, reading)
                              : read_part(reading, value);
    reading->has_started = true;
    REQUIRE(status == SHUNT_OK || the_heap.failures > 0, "a read cannot start: %s",
            shunt_last_error());
    if (status != SHUNT_OK)
        close_reading(reading);
}

void party_read(struct party *party)
{
    const sim_Parcel *parcel = party->held;

    if (!parcel || !party->wants_sizes || parcel->cargo.count == 0)
        return;

    struct contents contents = contents_of(party->story, !party->is_server, party->received - 1);
    for (size_t count = roll(4); count > 0; count--) {
        size_t i = roll(parcel->cargo.count);

        if (parcel->cargo.items[i].size > 0)
            start_reading(party, &parcel->cargo.items[i], contents.cargo[i]);
    }
}

void party_release(struct party *party)
{
    for (size_t i = 0; party->held && i < party->held->cargo.count; i++)
        shunt_bulk_release(&party->held->cargo.items[i]);
    party->held = NULL;
}
