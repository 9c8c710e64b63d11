/*
 * Whether frames or the bulk lane bring host memory sooner. Between cores that share a cache frames
 * may be three times as fast, and between others half as fast, and processes move. So a receiver
 * times trials of a few pieces, keeps to the faster way, and tries the other now and then.
 */
#ifndef BULK_WAY_PICKER_H
#define BULK_WAY_PICKER_H

#include <shunt/types.h>

/* A lane copies larger pieces by turns, and they would arrive together, whatever its pace. */
enum {
    TIMED_PIECE_MAX = 1 << 20
};

/* Zeroed, it starts with frames. */
struct way_picker {
    bool prefers_lane;
    unsigned trials, pieces;
    unsigned mixed; /* pieces, since the last that counted */
    uint64_t bytes;
    shunt_time time, last_arrival;
    struct way_speed {
        double last_trial, pace; /* nanoseconds a byte; 0 asks for a try */
    } frames, lane;
};

enum way_sample {
    SAMPLE_FRAMES,
    SAMPLE_LANE,
    SAMPLE_MIXED, /* pieces of the other way took some of its time */
};

void way_picker_note_piece(struct way_picker *picker, enum way_sample sample, uint64_t size,
                           shunt_time asked_at, shunt_time now);

#endif
