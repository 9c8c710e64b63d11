/* Keys and values in memory, for one thread. */
#ifndef EXAMPLES_KV_STORE_H
#define EXAMPLES_KV_STORE_H

#include <shunt/types.h>

/* Never changed, and counted, so that a reply can borrow a value that is replaced meanwhile. */
struct item {
    shunt_str key;
    shunt_bytes value;
    uint64_t version;
    size_t references;
    char bytes[];
};

/* Starts as zeroes. */
struct store {
    void *tree;
    uint64_t last_version;
};

/* Copies the key and the value. NULL when out of memory. */
struct item *store_put(struct store *store, shunt_str key, shunt_bytes value);
struct item *store_find(const struct store *store, shunt_str key);
bool store_delete(struct store *store, shunt_str key);
void store_clear(struct store *store);

void item_hold(struct item *item);
void item_release(struct item *item);

#endif
