#include "bulk/race.h"

#include <float.h>
#include <shunt/transport.h>

enum {
    PIECES_PER_LAP = 8,
    LAPS_PER_TRY = 128,
    MIXED_MAX = 2 * SHUNT_PIECES_MAX, /* more in a row than a change of lead explains */
};

static void begin_lap(struct race *race)
{
    race->lane_leads = race->lane.pace < race->frames.pace;
    race->pieces = 0;
    race->bytes = 0;
    race->time = 0;
}

/* The better of two laps counts, so a try takes two, and no cold start or hold-up decides. */
static void end_lap(struct race *race)
{
    struct race_entrant *leader = race->lane_leads ? &race->lane : &race->frames;
    struct race_entrant *other = race->lane_leads ? &race->frames : &race->lane;
    double lap = (double)(race->time + 1) / (double)race->bytes;

    leader->pace = leader->last_lap < lap ? leader->last_lap : lap;
    leader->last_lap = lap;
    if (++race->laps % LAPS_PER_TRY == 0)
        *other = (struct race_entrant){0};
    begin_lap(race);
}

/* Beside transfers that always take the lane, frames would finish no lap, and so lead for ever. */
static void retire_frames(struct race *race)
{
    race->frames = (struct race_entrant){.last_lap = DBL_MAX, .pace = DBL_MAX};
    begin_lap(race);
}

/* Pieces overlap, so each is charged the time since the one before, less any with none asked for.
 */
void race_note_piece(struct race *race, enum race_entry entry, uint64_t size, shunt_time asked_at,
                     shunt_time now)
{
    shunt_time since = asked_at > race->last_arrival ? asked_at : race->last_arrival;

    race->last_arrival = now;
    if (entry == RACE_MIXED && ++race->mixed == MIXED_MAX)
        retire_frames(race);
    if (entry != (race->lane_leads ? RACE_LANE : RACE_FRAMES))
        return; /* it was asked for before the lead changed, or the sender chose otherwise */
    race->mixed = 0;
    race->time += now - since;
    race->bytes += size;
    if (++race->pieces == PIECES_PER_LAP)
        end_lap(race);
}
