/* A receiver's choice between frames and the bulk lane, on a made-up clock. */
#include "rpc/race.h"
#include "support/harness.h"

enum {
    DEPTH = 4,
    SIZE = 1 << 20
};

struct ways {
    shunt_time frames, lane; /* for SIZE bytes */
    uint64_t lane_piece;
};

static struct race race;
static shunt_time now;
static bool asked_of_lane[DEPTH];

/* Keeps DEPTH pieces asked for, and returns the lane's share of the bytes, in percent. */
static uint64_t carry(struct ways ways, uint64_t mebibytes)
{
    uint64_t total = 0, by_lane = 0;

    for (size_t turn = 0; total < mebibytes * SIZE; turn = (turn + 1) % DEPTH) {
        bool is_lane = asked_of_lane[turn];
        uint64_t size = is_lane && ways.lane_piece ? ways.lane_piece : SIZE;

        now += (is_lane ? ways.lane : ways.frames) * (shunt_time)(size / SIZE);
        race_note_piece(&race, is_lane ? RACE_LANE : RACE_FRAMES, size, 0, now);
        asked_of_lane[turn] = race.lane_leads;
        total += size;
        by_lane += is_lane ? size : 0;
    }
    return 100 * by_lane / total;
}

static const struct ways near = {.frames = 30000, .lane = 90000};
static const struct ways far = {.frames = 200000, .lane = 90000};

static void the_faster_way_carries_nearly_all_and_follows_a_move(void)
{
    CHECK(carry(near, 5000) <= 3);
    CHECK(carry(far, 100) >= 75);
    CHECK(carry(far, 5000) >= 97);
    carry(near, 600);
    CHECK(carry(near, 5000) <= 3);
}

static void large_pieces_of_the_slower_way_are_tried_no_more(void)
{
    CHECK(carry((struct ways){near.frames, near.lane, 16 * (uint64_t)SIZE}, 100000) <= 3);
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
        race_note_piece(&race, RACE_FRAMES, SIZE, now - near.frames, now);
        CHECK(!race.lane_leads);
    }
}

static void pieces_that_shared_their_time_do_not_count(void)
{
    carry(near, 100);
    for (int i = 0; i < 100; i++)
        race_note_piece(&race, RACE_MIXED, SIZE, 0, now += SHUNT_SECOND);
    CHECK_EQUAL(carry(near, 100), 0);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(the_faster_way_carries_nearly_all_and_follows_a_move),
        TEST(large_pieces_of_the_slower_way_are_tried_no_more),
        TEST(one_hold_up_does_not_cost_the_lead),
        TEST(time_with_nothing_asked_for_does_not_count),
        TEST(pieces_that_shared_their_time_do_not_count),
    };
    return RUN_TESTS(argc, argv, tests, NULL);
}
