/* A shunt_schema's files, and what they declare. */
#ifndef API_DYNAMIC_SCHEMA_H
#define API_DYNAMIC_SCHEMA_H

#include <shunt/dynamic.h>

#include "api/services/catalog.h"

struct schema_file {
    shunt_file file;
    const descriptors_File *decoded;
    struct schema_file *next;
};

struct shunt_schema {
    shunt_arena *arena;
    struct schema_file *files;
};

/* shunt_error() for a text with a descriptor's names, which may be a peer's: it escapes them. */
shunt_status schema_error(shunt_status status, const char *format, ...) SHUNT_PRINTF(2, 3);

static inline bool names_equal(shunt_str a, shunt_str b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* Each takes a full name without a dot in front, and gives NULL if there is none. */
const descriptors_Service *schema_find_service(const shunt_schema *schema, shunt_str name);
const descriptors_Message *schema_find_message(const shunt_schema *schema, shunt_str name,
                                               const shunt_file **file);

#endif
