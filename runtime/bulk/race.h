/*
 * Whether frames or the bulk lane bring host memory sooner. Between cores that share a cache frames
 * may be three times as fast, and between others half as fast, and processes move. So a receiver
 * times laps of a few pieces, keeps to the faster way, and tries the other now and then.
 */
#ifndef BULK_RACE_H
#define BULK_RACE_H

#include <shunt/types.h>

/* A lane copies larger pieces by turns, and they would arrive together, whatever its pace. */
enum {
    RACE_PIECE_MAX = 1 << 20
};

/* Zeroed, it starts with frames. */
struct race {
    bool lane_leads;
    unsigned laps, pieces;
    unsigned mixed; /* pieces, since the last that counted */
    uint64_t bytes;
    shunt_time time, last_arrival;
    struct race_entrant {
        double last_lap, pace; /* nanoseconds a byte; 0 asks for a try */
    } frames, lane;
};

enum race_entry {
    RACE_FRAMES,
    RACE_LANE,
    RACE_MIXED, /* pieces of the other way took some of its time */
};

void race_note_piece(struct race *race, enum race_entry entry, uint64_t size, shunt_time asked_at,
                     shunt_time now);

#endif
