/* The simulation's own memory, which lasts for a schedule and is neither counted nor failed. */
#ifndef TESTS_SIMULATION_BUFFERS_H
#define TESTS_SIMULATION_BUFFERS_H

#include <shunt/types.h>

/* Memory that a program lends to Shunt, to send from or to read into. */
struct buffer {
    struct buffer *older;
    size_t size;
    bool is_retired;
    uint8_t *bytes;
};

/* Not zeroed. */
void *scratch_take(size_t size);

/* Overwrites memory that nobody may touch until scratch_allow(). AddressSanitizer enforces that. */
void scratch_forbid(void *memory, size_t size);
void scratch_allow(void *memory, size_t size);

struct buffer *buffer_new(size_t size);

/* Shunt has said that it needs the buffer no more. NULL is ignored. */
void buffer_retire(struct buffer *buffer);

/* Checks that every buffer was retired and not written to since, and frees all. */
void buffers_end(void);

/* Copy between a range and a part of the concatenation of segments. */
void segments_write(const shunt_segment *segments, size_t offset, const uint8_t *from, size_t size);
void segments_read(const shunt_segment *segments, size_t offset, uint8_t *to, size_t size);

#endif
