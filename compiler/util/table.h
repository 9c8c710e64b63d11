/* A hash table whose keys are names within an owner. It has no order, so none can leak out. */
#ifndef COMPILER_TABLE_H
#define COMPILER_TABLE_H

#include "util/util.h"

/* All zeros is an empty one. */
struct table {
    struct table_slot *slots;
    size_t count;
    size_t capacity;
};

void *table_get(const struct table *table, const void *owner, const char *name);

/* Keeps `name` and a non-NULL `value`, and returns NULL. If the key is taken, returns its value. */
void *table_add(struct table *table, const void *owner, const char *name, void *value);

#endif
