/* All that the codec knows about shunt_bulk. On the wire it is plain bytes, unless detached. */
#ifndef CODEC_BULK_H
#define CODEC_BULK_H

#include "codec/fields.h"

/* Whether `size` is the sum of the segments. */
bool bulk_is_consistent(const shunt_bulk *bulk);

/* The bytes that a value takes in its message. `detacher` may be NULL. */
uint64_t bulk_measure(struct shunt_detacher *detacher, const shunt_bulk *bulk);

/* Writes one value of a bulk field, key and all. */
uint8_t *bulk_put(shunt_encoder *e, uint64_t tag, const shunt_bulk *bulk, uint8_t *p, uint8_t *end);

/* The encoding from `from` on has been moved forwards. */
void bulk_move_places(struct shunt_detacher *detacher, const uint8_t *from, size_t distance);

/* Reads one value, from after its key. One that is not aligned is copied to aligned memory. */
uint8_t *bulk_get(shunt_decoder *d, shunt_bulk *bulk, uint8_t *p, const uint8_t *end);

/* Walks the bytes of a string, a bytes value or a bulk, as one or more pieces. */
struct pieces {
    shunt_segment first;
    const shunt_segment *rest;
    size_t rest_count;
    uint64_t size; /* of the whole */
};

struct pieces pieces_of_bulk(const shunt_bulk *bulk);
struct pieces pieces_of(const shunt_field *field, const void *value);

/* Takes up to `most` bytes, which is not 0. The piece is empty only at the end. */
shunt_segment pieces_next(struct pieces *pieces, size_t most);

#endif
