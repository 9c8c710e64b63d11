/* What has happened on one lane, in one part of a run or in all. */
#ifndef SOAK_TALLY_H
#define SOAK_TALLY_H

#include <shunt/types.h>

enum {
    FAULTS_MAX = 100000, /* on one lane */
    FAULT_KINDS = 16
};

enum delay {
    CLIENT_SEES_KILL,
    SERVER_SEES_KILL,
    CLIENT_SEES_PARTITION,
    SERVER_SEES_PARTITION,
    SERVICE_RESUMES,
    DELAYS
};

struct series {
    unsigned count;
    shunt_time values[2 * FAULTS_MAX];
};

struct tally {
    unsigned faults, faults_by_kind[FAULT_KINDS];
    uint64_t succeeded, failed, bytes;
    struct series delays[DELAYS];
};

static inline void tally_note_delay(struct tally *tally, enum delay delay, shunt_time value)
{
    struct series *series = &tally->delays[delay];

    series->values[series->count++] = value;
}

static inline void tally_add(struct tally *total, const struct tally *part)
{
    total->faults += part->faults;
    total->succeeded += part->succeeded;
    total->failed += part->failed;
    total->bytes += part->bytes;
    for (unsigned kind = 0; kind < FAULT_KINDS; kind++)
        total->faults_by_kind[kind] += part->faults_by_kind[kind];
    for (enum delay delay = 0; delay < DELAYS; delay++)
        for (unsigned i = 0; i < part->delays[delay].count; i++)
            tally_note_delay(total, delay, part->delays[delay].values[i]);
}

#endif
