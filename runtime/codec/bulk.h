/* All that the codec knows about shunt_bulk. On the wire a bulk field is plain bytes. */
#ifndef CODEC_BULK_H
#define CODEC_BULK_H

#include "codec/fields.h"

/* Whether `size` is the sum of the segments. */
bool bulk_is_consistent(const shunt_bulk *bulk);

/* Writes one value of a bulk field, key and all. */
uint8_t *bulk_put(shunt_encoder *e, uint64_t tag, const shunt_bulk *bulk, uint8_t *p, uint8_t *end);

/* Reads one value, from after its key. */
uint8_t *bulk_get(shunt_bulk *bulk, uint8_t *p, const uint8_t *end);

/* Walks the bytes of a string, a bytes value or a bulk, as one or more pieces. */
struct pieces {
    shunt_segment first;
    const shunt_segment *rest;
    size_t rest_count;
    uint64_t size; /* of the whole */
};

struct pieces pieces_of(const shunt_field *field, const void *value);

/* Takes up to `most` bytes, which is not 0. The piece is empty only at the end. */
shunt_segment pieces_next(struct pieces *pieces, size_t most);

/* Copies the rest to `to`. */
void pieces_gather(struct pieces *pieces, uint8_t *to);

#endif
