/*
 * Metadata: key-value pairs that travel with a call, as in gRPC. A key is 1 to 255 of the
 * characters a-z, 0-9, "-", "_" and ".", and may repeat. These functions take A-Z in a key as a-z.
 * A value is printable ASCII, or any bytes if its key ends in "-bin"; no error text shows it. One
 * set holds 16 KiB, counting 5 bytes extra for each pair.
 */
#ifndef SHUNT_METADATA_H
#define SHUNT_METADATA_H

#include <shunt/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shunt_metadata shunt_metadata;

/** Appends a copy of a pair. INVALID_ARGUMENT or RESOURCE_EXHAUSTED if it breaks a rule above. */
SHUNT_API shunt_status shunt_metadata_add(shunt_metadata *metadata, const char *key,
                                          shunt_str value);

/** The same, but replaces every pair that has this key. On failure nothing changes. */
SHUNT_API shunt_status shunt_metadata_set(shunt_metadata *metadata, const char *key,
                                          shunt_str value);

/** Removes every pair. */
SHUNT_API void shunt_metadata_clear(shunt_metadata *metadata);

/** The first value of `key`, with a NUL after it, until the set changes. `data` is NULL if none. */
SHUNT_API shunt_str shunt_metadata_get(const shunt_metadata *metadata, const char *key);

/** Walks the pairs in order. Start with `*cursor` at 0; false after the last. */
SHUNT_API bool shunt_metadata_next(const shunt_metadata *metadata, size_t *cursor, const char **key,
                                   shunt_str *value);

#ifdef __cplusplus
}
#endif
#endif
