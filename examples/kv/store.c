#include "store.h"

#include <search.h>
#include <stdlib.h>

static int compare_keys(const void *left, const void *right)
{
    shunt_str a = ((const struct item *)left)->key, b = ((const struct item *)right)->key;

    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return memcmp(a.data, b.data, a.size);
}

static struct item *item_new(shunt_str key, shunt_bytes value)
{
    struct item *item = malloc(sizeof *item + key.size + value.size);

    if (!item)
        return NULL;
    memcpy(item->bytes, key.data, key.size);
    if (value.size > 0)
        memcpy(item->bytes + key.size, value.data, value.size);
    item->key = (shunt_str){item->bytes, key.size};
    item->value = shunt_bytes_of(item->bytes + key.size, value.size);
    item->references = 1;
    return item;
}

void item_hold(struct item *item)
{
    item->references++;
}

void item_release(struct item *item)
{
    if (--item->references == 0)
        free(item);
}

struct item *store_put(struct store *store, shunt_str key, shunt_bytes value)
{
    struct item *item = item_new(key, value);
    struct item **slot = item ? tsearch(item, &store->tree, compare_keys) : NULL;

    if (!slot) {
        free(item);
        return NULL;
    }
    if (*slot != item) {
        item_release(*slot);
        *slot = item;
    }
    item->version = ++store->last_version;
    return item;
}

struct item *store_find(const struct store *store, shunt_str key)
{
    struct item **slot = tfind(&(struct item){.key = key}, &store->tree, compare_keys);

    return slot ? *slot : NULL;
}

bool store_delete(struct store *store, shunt_str key)
{
    struct item *item = store_find(store, key);

    if (!item)
        return false;
    tdelete(item, &store->tree, compare_keys);
    item_release(item);
    return true;
}

static void release_node(void *item)
{
    item_release(item);
}

void store_clear(struct store *store)
{
    tdestroy(store->tree, release_node);
    store->tree = NULL;
}
