#ifndef WIRE_METADATA_H
#define WIRE_METADATA_H

#include <shunt/metadata.h>

/*
 * Kept as it travels: for each pair a uint8 key size, a uint16 value size, the key, a NUL, the
 * value and a NUL. Zeroed is empty. With no capacity it only views someone else's bytes.
 */
struct shunt_metadata {
    uint8_t *bytes;
    uint32_t size, capacity;
    bool may_repeat_keys; /* pairs have come other than by shunt_metadata_set() */
};

/* Whether a peer's bytes keep every rule. */
bool metadata_is_valid(const uint8_t *bytes, size_t size);

/* False when out of memory. */
bool metadata_assign(struct shunt_metadata *to, const struct shunt_metadata *from);

/* Removes every pair that has this key, which is in lower case. */
void metadata_remove(struct shunt_metadata *metadata, const char *key);

/* Leaves it empty. */
void metadata_release(struct shunt_metadata *metadata);

#endif
