#include "bulk/way_picker.h"

#include <float.h>
#include <shunt/transport.h>

enum {
    PIECES_PER_TRIAL = 8,
    TRIALS_PER_RETRY = 128,
    MIXED_MAX = 2 * SHUNT_PIECES_MAX, /* more in a row than a change of way explains */
};

static void begin_trial(struct way_picker *picker)
{
    picker->prefers_lane = picker->lane.pace < picker->frames.pace;
    picker->pieces = 0;
    picker->bytes = 0;
    picker->time = 0;
}

/* The better of two trials counts, so each way gets two, and no cold start or hold-up decides. */
static void end_trial(struct way_picker *picker)
{
    struct way_speed *chosen = picker->prefers_lane ? &picker->lane : &picker->frames;
    struct way_speed *other = picker->prefers_lane ? &picker->frames : &picker->lane;
    double trial = (double)(picker->time + 1) / (double)picker->bytes;

    chosen->pace = chosen->last_trial < trial ? chosen->last_trial : trial;
    chosen->last_trial = trial;
    if (++picker->trials % TRIALS_PER_RETRY == 0)
        *other = (struct way_speed){0};
    begin_trial(picker);
}

/* Beside transfers that always take the lane, frames would finish no trial, and so stay chosen. */
static void rule_out_frames(struct way_picker *picker)
{
    picker->frames = (struct way_speed){.last_trial = DBL_MAX, .pace = DBL_MAX};
    begin_trial(picker);
}

/*
 * Pieces overlap, so each is charged the time since the one before, less any with none asked for.
 */
void way_picker_note_piece(struct way_picker *picker, enum way_sample sample, uint64_t size,
                           shunt_time asked_at, shunt_time now)
{
    shunt_time since = asked_at > picker->last_arrival ? asked_at : picker->last_arrival;

    picker->last_arrival = now;
    if (sample == SAMPLE_MIXED && ++picker->mixed == MIXED_MAX)
        rule_out_frames(picker);
    if (sample != (picker->prefers_lane ? SAMPLE_LANE : SAMPLE_FRAMES))
        return; /* it was asked for before the way changed, or the sender chose otherwise */
    picker->mixed = 0;
    picker->time += now - since;
    picker->bytes += size;
    if (++picker->pieces == PIECES_PER_TRIAL)
        end_trial(picker);
}
