/* Values that messages and the API are made of. None of them owns the memory it points to. */
#ifndef SHUNT_TYPES_H
#define SHUNT_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHUNT_API __attribute__((visibility("default")))
#define SHUNT_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/** A duration, or an instant on CLOCK_MONOTONIC, in nanoseconds. */
typedef int64_t shunt_time;

#define SHUNT_US ((shunt_time)1000)
#define SHUNT_MS ((shunt_time)1000000)
#define SHUNT_SECOND ((shunt_time)1000000000)
/** As a timeout or a deadline: none. */
#define SHUNT_FOREVER ((shunt_time)INT64_MAX)

/** The present instant. Any thread. */
SHUNT_API shunt_time shunt_now(void);

typedef struct shunt_worker shunt_worker;
typedef struct shunt_channel shunt_channel;
typedef struct shunt_call shunt_call;
typedef struct shunt_server shunt_server;
typedef struct shunt_request shunt_request;

/** UTF-8 text. In a decoded message `data` is never NULL, and a NUL follows the last byte. */
typedef struct shunt_str {
    const char *data;
    size_t size;
} shunt_str;

typedef struct shunt_bytes {
    const uint8_t *data;
    size_t size;
} shunt_bytes;

/** One piece of a scattered shunt_bulk. */
typedef struct shunt_segment {
    const void *data;
    size_t size;
} shunt_segment;

/**
 * The value of a `bytes` field marked (shunt.bulk): one range at `data`, or `segment_count` pieces.
 * Make it with shunt_bulk_of() or shunt_bulk_of_segments(). A received one is a single range.
 *
 * The memory may be the host's or a GPU's. <shunt/bulk.h> says when sending borrows it, and for how
 * long. The list of segments is never borrowed.
 */
typedef struct shunt_bulk {
    const void *data;
    uint64_t size; /**< of the whole value */
    const shunt_segment *segments;
    size_t segment_count;
    /**
     * A CUevent that Shunt waits for before it touches the memory. Shunt captures it in the call
     * that takes the value, so you may then record it again or destroy it. With NULL, GPU memory
     * waits for the work that is queued on the default stream at that call.
     */
    void *ready;
    struct shunt_bulk_state *state; /**< Shunt's own; NULL in a value that you make */
    uint64_t position;              /**< Shunt's own; 0 in a value that you make */
} shunt_bulk;

/** Borrows a C string. NULL gives the empty string. */
static inline shunt_str shunt_str_of(const char *text)
{
    shunt_str str = {text ? text : "", text ? strlen(text) : 0};
    return str;
}

/** Borrows `size` bytes. */
static inline shunt_bytes shunt_bytes_of(const void *data, size_t size)
{
    shunt_bytes bytes = {(const uint8_t *)data, size};
    return bytes;
}

/** Borrows one range of memory. */
static inline shunt_bulk shunt_bulk_of(const void *data, uint64_t size)
{
    shunt_bulk bulk = {data, size, NULL, 0, NULL, NULL, 0};
    return bulk;
}

/** The concatenation of the segments. The list must last until the value has been used. */
static inline shunt_bulk shunt_bulk_of_segments(const shunt_segment *segments, size_t count)
{
    shunt_bulk bulk = {NULL, 0, segments, count, NULL, NULL, 0};
    for (size_t i = 0; i < count; i++)
        bulk.size += segments[i].size;
    return bulk;
}

/** A part of a single range, such as a received value, read or not. It stops at the range's end. */
static inline shunt_bulk shunt_bulk_slice(shunt_bulk bulk, uint64_t offset, uint64_t size)
{
    offset = offset < bulk.size ? offset : bulk.size;
    bulk.size = size < bulk.size - offset ? size : bulk.size - offset;
    if (bulk.data)
        bulk.data = (const uint8_t *)bulk.data + offset;
    else
        bulk.position += offset;
    return bulk;
}

#ifdef __cplusplus
}
#endif
#endif
