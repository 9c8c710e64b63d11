/* What the parts of the encoder share. */
#ifndef CODEC_ENCODE_H
#define CODEC_ENCODE_H

#include "codec/fields.h"

/* Writes a key and a length. Returns where the `size` bytes go, or NULL if they do not fit. */
uint8_t *encode_head(shunt_encoder *e, uint64_t tag, uint64_t size, uint8_t *p, uint8_t *end);

/* The bytes that a list of scalars takes, without keys. */
size_t encode_scalars_size(shunt_kind kind, struct list_field list);

#endif
