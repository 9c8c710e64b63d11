#include "util/table.h"

struct table_slot {
    const void *owner;
    const char *name;
    void *value;
};

static struct table_slot *find_slot(const struct table *table, const void *owner, const char *name)
{
    for (size_t i = hash_bytes((uintptr_t)owner, name, strlen(name));; i++) {
        struct table_slot *slot = &table->slots[i & (table->capacity - 1)];

        if (!slot->name || (slot->owner == owner && same(slot->name, name)))
            return slot;
    }
}

static void grow(struct table *table)
{
    struct table old = *table;

    table->capacity = old.capacity ? 2 * old.capacity : 8;
    table->slots = allocate(table->capacity * sizeof *table->slots);
    for (size_t i = 0; i < old.capacity; i++) {
        if (old.slots[i].name)
            *find_slot(table, old.slots[i].owner, old.slots[i].name) = old.slots[i];
    }
}

void *table_get(const struct table *table, const void *owner, const char *name)
{
    return table->count ? find_slot(table, owner, name)->value : NULL;
}

void *table_add(struct table *table, const void *owner, const char *name, void *value)
{
    if (2 * table->count >= table->capacity)
        grow(table);
    struct table_slot *slot = find_slot(table, owner, name);
    if (slot->name)
        return slot->value;
    *slot = (struct table_slot){owner, name, value};
    table->count++;
    return NULL;
}
