/* Message lanes over byte pipes that stall, fill up, and break at any byte. */
#include "simulation/lanes.h"

#include "simulation/buffers.h"
#include "wire/frame.h"

struct record {
    uint32_t size, tag;
    uint32_t is_payload;
};

/* The positions only grow: taken <= arrived <= flushed <= written. */
struct pipe {
    uint8_t *ring;
    size_t capacity;
    size_t taken, arrived, flushed, written;
    bool is_cut; /* nothing beyond `flushed` will arrive */
};

struct fake_lane {
    shunt_lane lane;
    struct list link;
    unsigned number;
    struct pipe out, *in;
    struct record current; /* what is left of the record that is being taken */
    uint8_t *reservation, *frame;
    size_t reserved;
    size_t wanted; /* room, after a refusal */
    unsigned stalled_polls;
    bool flushes_eagerly, has_failed;
};

static struct fake_lane *fake_of(shunt_lane *lane)
{
    struct fake_lane *fake = container_of(lane, struct fake_lane, lane);

    REQUIRE(list_linked(&fake->link), "lane %u is used after its close", fake->number);
    return fake;
}

/* ---- Pipes ---- */

static void pipe_write(struct pipe *pipe, const void *data, size_t size)
{
    shunt_segment twice[] = {{pipe->ring, pipe->capacity}, {pipe->ring, pipe->capacity}};

    segments_write(twice, pipe->written % pipe->capacity, data, size);
    pipe->written += size;
}

static void pipe_take(struct pipe *pipe, void *data, size_t size)
{
    shunt_segment twice[] = {{pipe->ring, pipe->capacity}, {pipe->ring, pipe->capacity}};

    if (data)
        segments_read(twice, pipe->taken % pipe->capacity, data, size);
    pipe->taken += size;
}

/* For the body of one more record. */
static size_t pipe_room(const struct pipe *pipe)
{
    size_t free_bytes = pipe->capacity - (pipe->written - pipe->taken);

    return free_bytes - min_size(free_bytes, sizeof(struct record));
}

static void pipe_cut(struct pipe *pipe)
{
    if (!pipe->is_cut)
        pipe->flushed = pipe->arrived + roll(pipe->flushed - pipe->arrived + 1);
    pipe->is_cut = true;
}

/* ---- Sending ---- */

static bool has_room(struct fake_lane *fake, size_t size)
{
    if (!fake->has_failed && pipe_room(&fake->out) >= size)
        return true;
    fake->wanted = fake->wanted ? min_size(fake->wanted, size) : size;
    coverage[SAW_FULL_LANE]++;
    return false;
}

static void *reserve(shunt_lane *lane, size_t size, size_t *room)
{
    struct fake_lane *fake = fake_of(lane);

    REQUIRE(size <= lane->max_frame, "a reservation of %zu bytes is past the lane's limit", size);
    fake->reserved = 0;
    if (!has_room(fake, size))
        return NULL;
    *room = fake->reserved = one_in(4) ? size : min_size(pipe_room(&fake->out), lane->max_frame);
    return fake->reservation + lane->max_frame - *room; /* so that an overrun is seen */
}

static void flush(shunt_lane *lane)
{
    struct pipe *out = &fake_of(lane)->out;

    if (!out->is_cut)
        out->flushed = out->written;
}

static void commit(shunt_lane *lane, size_t size)
{
    struct fake_lane *fake = fake_of(lane);
    const uint8_t *frame = fake->reservation + lane->max_frame - fake->reserved;

    REQUIRE(size >= FRAME_HEADER_SIZE && size <= fake->reserved, "a commit exceeds its room");
    fake->reserved = 0;
    pipe_write(&fake->out, &(struct record){.size = (uint32_t)size}, sizeof(struct record));
    pipe_write(&fake->out, frame, size);
    if (fake->flushes_eagerly)
        flush(lane);
}

static size_t send_payload(shunt_lane *lane, uint32_t tag, const shunt_segment *segments,
                           size_t count)
{
    struct fake_lane *fake = fake_of(lane);
    size_t size = 0;

    REQUIRE(count > 0 && count <= SHUNT_SPAN_MAX, "a payload has %zu segments", count);
    if (!has_room(fake, 1))
        return 0;
    for (size_t i = 0; i < count; i++)
        size += segments[i].size;
    size = min_size(size, pipe_room(&fake->out));
    size -= one_in(4) ? roll(size) : 0;
    pipe_write(&fake->out, &(struct record){(uint32_t)size, tag, true}, sizeof(struct record));
    for (size_t left = size, step; left > 0; left -= step, segments++)
        pipe_write(&fake->out, segments->data, step = min_size(left, segments->size));
    return size;
}

static bool drained(shunt_lane *lane)
{
    const struct pipe *out = &fake_of(lane)->out;

    return out->arrived == out->flushed;
}

static void close_lane(shunt_lane *lane)
{
    struct fake_lane *fake = fake_of(lane);

    TRACE("lane %u is closed", fake->number);
    pipe_cut(&fake->out);
    list_remove(&fake->link);
}

/* ---- Receiving ---- */

static void raise_frame(struct fake_lane *fake)
{
    size_t size = fake->current.size;

    fake->current.size = 0;
    scratch_allow(fake->frame, size);
    pipe_take(fake->in, fake->frame, size);

    struct frame_header header = frame_read_header(fake->frame);
    TRACE("lane %u gets type %u, flags %u, code %u, slot %u, arg %u, %zu bytes", fake->number,
          header.type, header.flags, header.code, header.slot, header.arg, size);
    world.digest = world.digest * 31 + shunt_load64(fake->frame) + size;
    fake->lane.events->frame(&fake->lane, fake->frame, size);
    scratch_forbid(fake->frame, size);
}

static void raise_payload(struct fake_lane *fake, size_t most)
{
    const shunt_lane_events *events = fake->lane.events;
    size_t size = most;
    void *place = events->place ? events->place(&fake->lane, fake->current.tag, &size) : NULL;

    REQUIRE(size > 0 && size <= most, "`place` has made %zu bytes of %zu", size, most);
    TRACE("lane %u gets %zu bytes for pull %u", fake->number, size, fake->current.tag);
    pipe_take(fake->in, place, size);
    fake->current.size -= (uint32_t)size;
    if (events->placed)
        events->placed(&fake->lane, fake->current.tag, size);
}

static bool take_next(struct fake_lane *fake)
{
    size_t size = fake->in->arrived - fake->in->taken;

    if (fake->current.size == 0 && size >= sizeof fake->current)
        pipe_take(fake->in, &fake->current, sizeof fake->current);
    else if (fake->current.size > 0 && fake->current.is_payload && size > 0)
        raise_payload(fake, min_size(size, fake->current.size));
    else if (fake->current.size > 0 && size >= fake->current.size)
        raise_frame(fake);
    else
        return false;
    return true;
}

static void inflict_faults(struct fake_lane *fake)
{
    bool is_busy = fake->in->arrived < fake->in->flushed;

    if (fault_fires(world.profile.breaks, is_busy ? 30 : 300)) {
        TRACE("lane %u breaks", fake->number);
        world.is_disrupted = true;
        pipe_cut(fake->in);
        pipe_cut(&fake->out);
    }
    if (!fake->in->is_cut && fault_fires(world.profile.stalls, 30))
        fake->stalled_polls = (unsigned)roll(30);
}

static unsigned poll_lane(struct fake_lane *fake)
{
    struct pipe *in = fake->in;

    inflict_faults(fake);
    if (!world.is_draining && fake->stalled_polls > 0) {
        fake->stalled_polls--;
        return 0;
    }

    size_t coming = in->flushed - in->arrived;
    unsigned work = coming > 0;
    in->arrived += coming > 0 && one_in(3) ? 1 + roll(coming) : coming;
    while (take_next(fake))
        work++;
    if (in->is_cut && in->arrived == in->flushed) {
        TRACE("lane %u fails", fake->number);
        coverage[SAW_TORN_FRAME] += fake->current.size > 0;
        fake->has_failed = true;
        fake->lane.events->failed(&fake->lane, "it has gone", false);
        return work + 1;
    }
    if (fake->wanted && pipe_room(&fake->out) >= fake->wanted) {
        fake->wanted = 0;
        fake->lane.events->writable(&fake->lane);
        work++;
    }
    return work;
}

unsigned lanes_poll(struct node *node)
{
    unsigned work = 0;

    list_for_each (link, &node->lanes) {
        struct fake_lane *fake = container_of(link, struct fake_lane, link);

        work += fake->has_failed ? 0 : poll_lane(fake);
    }
    return work;
}

void lanes_catch_up(struct node *node)
{
    list_for_each (link, &node->lanes) {
        struct fake_lane *fake = container_of(link, struct fake_lane, link);

        fake->in->arrived = fake->in->flushed;
        fake->stalled_polls = 0;
    }
}

/* ---- Connecting ---- */

static struct fake_lane *make_end(struct node *node, const shunt_lane_ops *ops, size_t max_frame)
{
    struct fake_lane *fake = scratch_take(sizeof *fake);

    *fake = (struct fake_lane){
        .lane = {.ops = ops, .max_frame = max_frame, .name = "fake"},
        .number = world.lane_count++,
    };
    fake->reservation = scratch_take(max_frame);
    fake->frame = scratch_take(max_frame);
    fake->out.capacity = max_frame + sizeof(struct record);
    fake->out.capacity += roll(one_in(2) ? 1000 : 4 * world.profile.scale);
    fake->out.ring = scratch_take(fake->out.capacity);
    fake->flushes_eagerly = one_in(3);
    list_append(&node->lanes, &fake->link);
    return fake;
}

void lanes_connect(struct node *client, struct node *server, shunt_lane **client_lane,
                   shunt_lane **server_lane)
{
    static const shunt_lane_ops kinds[] = {
        {sizeof *kinds, reserve, commit, flush, drained, .close = close_lane},
        {sizeof *kinds, reserve, commit, flush, drained, .close = close_lane,
         .send_payload = send_payload},
    };
    const shunt_lane_ops *ops = &kinds[roll(COUNT_OF(kinds))];
    size_t max_frame = SHUNT_LANE_MIN_FRAME + (one_in(2) ? 0 : roll(16384));
    struct fake_lane *near = make_end(client, ops, max_frame);
    struct fake_lane *far = make_end(server, ops, max_frame);

    near->in = &far->out;
    far->in = &near->out;
    TRACE("lane %u of node %td is connected to lane %u of node %td", near->number,
          client - world.nodes, far->number, server - world.nodes);
    *client_lane = &near->lane;
    *server_lane = &far->lane;
}
