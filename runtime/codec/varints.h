/*
 * Packed lists of varints. Their lengths seldom follow a pattern that a branch predictor could
 * learn, so values of up to four bytes go four at a time, without a branch on any one length.
 */
#ifndef CODEC_VARINTS_H
#define CODEC_VARINTS_H

#include "codec/fields.h"

/* Needs room for 10 bytes an item. Not for bools. Returns the end. */
uint8_t *varints_store(shunt_kind kind, struct list_field list, uint8_t *p);

/* How many varints end within `size` bytes. May read 8 bytes past them. */
size_t varints_count(const uint8_t *p, size_t size);

/* Fills `list` with the varints counted up to `end`. Returns false if one is too long. */
bool varints_load(shunt_kind kind, struct list_field list, uint8_t *p, const uint8_t *end);

#endif
