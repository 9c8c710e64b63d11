/*
 * The receiver's half of a bulk_conn. A pull asks for the first range that its read lacks, and is
 * granted the start of that; the rest becomes a gap again. A read goes on asking while it fetches,
 * so pieces overlap. Once it knows what size of piece to expect, it does not wait for
 * one answer before it asks for the next range.
 */
#ifndef BULK_PULLS_PULL_H
#define BULK_PULLS_PULL_H

#include "bulk/bulk_read.h"

enum pull_phase {
    PULL_ASKING,
    PULL_FRAMED,
    PULL_FETCHING,
    PULL_CONFIRMING, /* the sender has been told that it is done */
    PULL_UNLOADING,  /* from its staging buffer; likewise */
};

struct pull {
    struct list link;
    struct bulk_conn *bulk_conn;
    struct bulk_read *read;
    uint32_t id;
    enum pull_phase phase;
    uint64_t offset, size; /* in the read */
    unsigned wished_ways;  /* a bit each */
    unsigned retries;      /* its read's when it asked, so that one mishap counts once */
    bool takes_frames;
    shunt_time asked_at; /* 0 unless it is timed for the way_picker */
    enum way way;
    shunt_bulk_path path;
    struct block *staging;
    shunt_fetch fetch;
    struct device_job unload;
    struct window window; /* where the bytes go; of frames, the rest. It is not zeroed. */
};

static inline struct pull *pull_at(struct list *link)
{
    return container_of(link, struct pull, link);
}

/* NULL if it is over. */
struct pull *pull_find(const struct bulk_conn *bulk_conn, uint32_t id);

/* `flags` are DONE_*. */
void pull_send_done(const struct pull *pull, unsigned flags);

void pull_free(struct pull *pull);

/* Makes all but its first `size` bytes a gap again. False if that has ended its read. */
bool pull_shorten(struct pull *pull, uint64_t size);

/* Frees it, and has its read ask for its range again. */
void pull_ask_again(struct pull *pull);

/* ---- ask.c ---- */

/* Learns from a pull's grant, which covers `size` of it, how much its read should ask for. */
void pull_note_grant(const struct pull *pull, uint64_t size);

/* Ends the read if it is whole, or has it ask again when its turn comes. */
void pulls_carry_on(struct bulk_read *read);

/* ---- ahead.c ---- */

/* A GRANT that came before any pull for it. */
struct early_grant {
    struct list link;
    struct inbound frame;
    uint8_t body[];
};

/* False if the peer has no right to send it. */
bool early_grant_keep(struct bulk_conn *bulk_conn, const struct inbound *grant);

/* The caller frees it. NULL if there is none. */
struct early_grant *early_grant_take(struct bulk_conn *bulk_conn, uint32_t id);

#endif
