/* A receiver's choice between frames and the bulk lane, on a made-up clock. */
#include <shunt/transport.h>

#include "bulk/way_picker.h"
#include "support/harness.h"

enum {
    DEPTH = 4,
    SIZE = TIMED_PIECE_MAX
};

struct ways {
    shunt_time frames, lane; /* for SIZE bytes */
};

static struct way_picker picker;
static shunt_time now;
static bool asked_of_lane[DEPTH];

/* Keeps DEPTH pieces asked for, and returns the lane's share of them, in percent. */
static size_t carry(struct ways ways, size_t pieces)
{
    size_t by_lane = 0;

    for (size_t i = 0; i < pieces; i++) {
        bool is_lane = asked_of_lane[i % DEPTH];

        now += is_lane ? ways.lane : ways.frames;
        way_picker_note_piece(&picker, is_lane ? SAMPLE_LANE : SAMPLE_FRAMES, SIZE, 0, now);
        asked_of_lane[i % DEPTH] = picker.prefers_lane;
        by_lane += is_lane;
    }
    return 100 * by_lane / pieces;
}

static const struct ways near = {.frames = 30000, .lane = 90000};
static const struct ways far = {.frames = 200000, .lane = 90000};

static void the_faster_way_carries_nearly_all_and_follows_a_move(void)
{
    CHECK(carry(near, 5000) <= 3);
    CHECK(carry(far, 100) >= 75);
    CHECK(carry(far, 5000) >= 97);
    carry(near, 1200);
    CHECK(carry(near, 5000) <= 3);
}

static void one_hold_up_does_not_cost_the_lead(void)
{
    carry(near, 100);
    now += SHUNT_SECOND;
    CHECK_EQUAL(carry(near, 100), 0);
}

static void time_with_nothing_asked_for_does_not_count(void)
{
    carry(near, 100);
    for (int i = 0; i < 100; i++) {
        now += SHUNT_SECOND;
        way_picker_note_piece(&picker, SAMPLE_FRAMES, SIZE, now - near.frames, now);
        CHECK(!picker.prefers_lane);
    }
}

static void pieces_that_shared_their_time_do_not_count(void)
{
    carry(near, 100);
    for (int round = 0; round < 5; round++) {
        for (int i = 0; i < SHUNT_PIECES_MAX; i++)
            way_picker_note_piece(&picker, SAMPLE_MIXED, SIZE, 0, now += SHUNT_SECOND);
        CHECK_EQUAL(carry(near, 20), 0);
    }
}

/* As when transfers from a shared region, which never take frames, run beside plain ones. */
static void frames_that_cannot_be_timed_yield_until_their_next_try(void)
{
    size_t by_lane = 0;

    for (int i = 0; i < 5000; i++) {
        by_lane += picker.prefers_lane;
        way_picker_note_piece(&picker, picker.prefers_lane ? SAMPLE_LANE : SAMPLE_MIXED, SIZE, 0,
                              now += near.lane);
    }
    CHECK(by_lane >= 4500);
    carry(near, 1200);
    CHECK(carry(near, 5000) <= 3);
}

static void a_cold_first_trial_does_not_decide(void)
{
    carry(far, 8);
    carry(near, 50);
    CHECK_EQUAL(carry(near, 100), 0);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(the_faster_way_carries_nearly_all_and_follows_a_move),
        TEST(a_cold_first_trial_does_not_decide),
        TEST(one_hold_up_does_not_cost_the_lead),
        TEST(time_with_nothing_asked_for_does_not_count),
        TEST(pieces_that_shared_their_time_do_not_count),
        TEST(frames_that_cannot_be_timed_yield_until_their_next_try),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
