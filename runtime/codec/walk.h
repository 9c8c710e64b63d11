/* Walks an encoding without decoding it, for the sake of its length-delimited values. */
#ifndef CODEC_WALK_H
#define CODEC_WALK_H

#include "codec/fields.h"

struct walk {
    /*
     * Takes a value from after its key, and returns its end, or NULL to stop. `field` is NULL if
     * it is unknown.
     */
    uint8_t *(*sized)(struct walk *walk, const shunt_field *field, uint8_t *p, uint8_t *end,
                      unsigned depth);
};

/*
 * Reads up to `end`, or to just after the end of a group. `type` may be NULL. Returns NULL if the
 * encoding is malformed. SHUNT_DECODE_SLACK bytes must follow it.
 */
uint8_t *walk_fields(struct walk *walk, const shunt_message_type *type, uint8_t *p, uint8_t *end,
                     unsigned depth);

#endif
