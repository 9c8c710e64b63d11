/* Where the bytes of a transfer lie at one end: any number of segments, in any kinds of memory. */
#ifndef MEMORY_LAYOUT_H
#define MEMORY_LAYOUT_H

#include <shunt/transport.h>

/* What segments have in common. Each occurs once in a layout, however they alternate. */
struct run {
    shunt_allocation allocation;
    void *ready;                     /* an event that has not been waited for yet */
    struct shunt_bulk_state *remote; /* if set, a segment's address is a position in this */
};

struct extent {
    uintptr_t address;
    uint64_t start, size;
    size_t run;
};

/* Zeroed is empty. It keeps shunt_mem_free() from taking its memory away. */
struct layout {
    uint64_t size;
    struct extent *extents;
    struct run *runs;
    size_t *by_base; /* the runs' indexes, in the order of their allocations */
    size_t extent_count, extent_capacity, run_count, run_capacity;
    bool has_devices;
};

/* A span, with room for its segments. */
struct window {
    shunt_span span;
    shunt_segment segments[SHUNT_SPAN_MAX];
    const shunt_allocation *allocations[SHUNT_SPAN_MAX]; /* until it is advanced */
};

/* These append. They fail when out of memory, and for ranges that cannot be. */
shunt_status layout_add(struct layout *layout, const void *data, uint64_t size, void *ready);
shunt_status layout_add_value(struct layout *layout, const shunt_bulk *value);

/* The same for a range whose kind of memory is known. */
shunt_status layout_append(struct layout *layout, const struct run *run, uintptr_t address,
                           uint64_t size);

void layout_release(struct layout *layout);

/*
 * Shows as much of a range, which is inside and not empty, as one span that mixes allocations can.
 * Returns the run of its start.
 */
struct run *layout_view(const struct layout *layout, uint64_t offset, uint64_t size,
                        struct window *window);

/* Notes that an event has been waited for. */
void layout_mark_ready(struct layout *layout, const void *event);

/* Its span, or unless `mixes`, as much of that as lies in the first allocation. */
shunt_span window_span(const struct window *window, bool mixes);

/* Keeps the first `size` bytes. */
void window_shorten(struct window *window, uint64_t size);

/* Drops the first `size` bytes. */
void window_advance(struct window *window, uint64_t size);

/* Shows one range. */
void window_of(struct window *window, const void *data, uint64_t size,
               const shunt_allocation *allocation);

#endif
