/* How the senders of large frames share a connection's tracks. */
#include "conn/outbox.h"
#include "support/harness.h"

enum {
    LARGE_BODY = 3 * SHUNT_LANE_MIN_FRAME,
    CALLS = 3 * FRAME_TRACKS,
};

static size_t frames_allowed;

static void *reserve(shunt_lane *lane, size_t size, size_t *room)
{
    static uint8_t frame[SHUNT_LANE_MIN_FRAME];

    (void)lane, (void)size;
    *room = sizeof frame;
    return frames_allowed > 0 ? frame : NULL;
}

static void commit(shunt_lane *lane, size_t size)
{
    (void)lane, (void)size;
    frames_allowed--;
}

static void flush(shunt_lane *lane)
{
    (void)lane;
}

static void ignore_blocking(struct outbox *outbox)
{
    (void)outbox;
}

static void push_large(struct outbox *outbox, struct send_queue *sendq, enum frame_type type)
{
    static const uint8_t body[LARGE_BODY];
    struct frame_buf *buf =
        frame_buf_of((struct frame_header){.type = (uint8_t)type}, body, sizeof body);

    CHECK(buf);
    outbox_push(outbox, sendq, buf);
}

/* The server may hold calls until that very stream has ended. */
static void a_streams_message_gets_a_track_past_calls_that_are_held(void)
{
    static const shunt_lane_ops ops = {sizeof ops, reserve, commit, .flush = flush};
    shunt_lane lane = {&ops, .max_frame = SHUNT_LANE_MIN_FRAME};
    struct send_queue calls[CALLS] = {0}, stream = {.is_stream = true};
    struct budget budget = {.limit = SIZE_MAX / 2};
    struct scheduler scheduler;
    struct outbox outbox;

    scheduler_init(&scheduler, -1, NULL);
    outbox_init(&outbox, &lane, &scheduler);
    outbox.budget = &budget;
    outbox.blocked = ignore_blocking;
    for (size_t i = 0; i < CALLS; i++)
        push_large(&outbox, &calls[i], FRAME_CALL);
    push_large(&outbox, &stream, FRAME_MESSAGE);
    frames_allowed = FRAME_TRACKS; /* each track is taken, and the other senders wait for one */
    outbox_flush(&outbox);

    outbox_hold_calls(&outbox, true);
    frames_allowed = SIZE_MAX;
    outbox_flush(&outbox);
    CHECK_EQUAL(stream.queued, 0);
    for (size_t i = 0; i < CALLS; i++)
        CHECK_EQUAL(calls[i].queued > 0, i >= FRAME_TRACKS);

    outbox_hold_calls(&outbox, false);
    outbox_flush(&outbox);
    CHECK_EQUAL(budget.used, 0);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_streams_message_gets_a_track_past_calls_that_are_held),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
