#include "server/method_table.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "rpc/stream.h"

struct method_table *method_table_new(void)
{
    struct method_table *table = calloc(1, sizeof *table);

    if (table)
        table->references = 1;
    return table;
}

void method_table_hold(struct method_table *table)
{
    table->references++;
}

void method_table_release(struct method_table *table)
{
    if (!table || --table->references > 0)
        return;
    for (size_t i = 0; i < table->pool_count; i++)
        handler_pool_free(table->pools[i]);
    for (size_t i = 0; i < table->entry_count; i++)
        free(table->entries[i].pooled);
    free(table->pools);
    free(table->entries);
    free(table->index);
    free(table);
}

shunt_status method_table_check_open(const struct method_table *table)
{
    if (table->frozen)
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "the server has begun to serve; add services and interceptors before");
    return SHUNT_OK;
}

/* ---- Finding ---- */

/* The name's place in the index, or the empty one where it would go. */
static size_t *place_of(const struct method_table *table, const char *name)
{
    uint64_t hash = 0;

    for (const char *at = name; *at; at++)
        hash = (hash + (unsigned char)*at) * 0x9e3779b97f4a7c15;
    for (hash >>= 32;; hash++) {
        size_t *place = &table->index[hash % (2 * table->capacity)];

        if (!*place || strcmp(table->entries[*place - 1].method->name, name) == 0)
            return place;
    }
}

static void rebuild_index(struct method_table *table)
{
    memset(table->index, 0, 2 * table->capacity * sizeof *table->index);
    for (size_t i = 0; i < table->entry_count; i++)
        *place_of(table, table->entries[i].method->name) = i + 1;
}

const struct method_entry *method_table_find(const struct method_table *table, const char *name)
{
    size_t number = table->entry_count ? *place_of(table, name) : 0;

    return number ? &table->entries[number - 1] : NULL;
}

const char *method_table_fallback_name(uint32_t flags)
{
    static const char *const names[] = {"*/Unary", "*/ClientStream", "*/ServerStream",
                                        "*/BothStreams"};

    return names[flags & SHUNT_METHOD_STREAMS];
}

bool method_name_is_valid(shunt_str name)
{
    for (size_t i = 0; i < name.size; i++)
        if (name.data[i] <= ' ' || name.data[i] > '~')
            return false;
    return name.size > 0 && name.size <= METHOD_NAME_MAX && *name.data != '*';
}

const struct method_entry *method_table_route(const struct method_table *table, const char *name,
                                              uint32_t flags)
{
    const struct method_entry *entry = *name == '*' ? NULL : method_table_find(table, name);

    return entry || !method_name_is_valid(shunt_str_of(name))
               ? entry
               : method_table_find(table, method_table_fallback_name(flags));
}

static int compare_service(const void *service, const void *entry)
{
    const char *name = ((const struct method_entry *)entry)->method->name;
    size_t size = strlen(service);
    int order = strncmp(service, name, size);

    return order ? order : '/' - (unsigned char)name[size];
}

bool method_table_has_service(const struct method_table *table, const char *service)
{
    return table->entry_count > 0 && bsearch(service, table->entries, table->entry_count,
                                             sizeof *table->entries, compare_service);
}

/* ---- Filling ---- */

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct method_entry *)a)->method->name,
                  ((const struct method_entry *)b)->method->name);
}

void method_table_freeze(struct method_table *table)
{
    if (table->frozen)
        return;
    if (table->entry_count > 0) {
        qsort(table->entries, table->entry_count, sizeof *table->entries, compare_entries);
        rebuild_index(table);
    }
    table->frozen = true;
}

static bool grow(struct method_table *table, size_t capacity)
{
    size_t *index = malloc(2 * capacity * sizeof *index);
    struct method_entry *entries =
        index ? realloc(table->entries, capacity * sizeof *entries) : NULL;

    if (!entries) {
        free(index);
        return false;
    }
    free(table->index);
    table->entries = entries;
    table->index = index;
    table->capacity = capacity;
    rebuild_index(table);
    return true;
}

shunt_status method_table_add(struct method_table *table, const shunt_method *const *methods,
                              const shunt_fn *handlers, size_t count, void *state)
{
    shunt_status status = method_table_check_open(table);

    if (status != SHUNT_OK || count == 0)
        return status;
    for (size_t i = 0; i < count; i++)
        if (handlers[i] && table->entry_count > 0 && *place_of(table, methods[i]->name))
            return shunt_error(SHUNT_ALREADY_EXISTS, "the server already has a handler for %s",
                               methods[i]->name);

    if (table->entry_count + count > table->capacity &&
        !grow(table, 2 * (table->entry_count + count)))
        return error_no_memory();
    for (size_t i = 0; i < count; i++) {
        if (handlers[i]) {
            table->entries[table->entry_count] = (struct method_entry){
                methods[i], handlers[i], state, .run_handler = methods[i]->run_handler};
            *place_of(table, methods[i]->name) = ++table->entry_count;
        }
    }
    return SHUNT_OK;
}

void method_table_remove(struct method_table *table, const shunt_method *method)
{
    const struct method_entry *found = method_table_find(table, method->name);

    if (table->frozen || !found || found->method != method)
        return;
    free(found->pooled);
    table->entries[found - table->entries] = table->entries[--table->entry_count];
    rebuild_index(table);
}

static shunt_status find_to_change(struct method_table *table, const char *name,
                                   struct method_entry **entry)
{
    shunt_status status = method_table_check_open(table);
    const struct method_entry *found = name ? method_table_find(table, name) : NULL;

    *entry = found && status == SHUNT_OK ? &table->entries[found - table->entries] : NULL;
    if (found || status != SHUNT_OK)
        return status;
    return shunt_error(SHUNT_NOT_FOUND,
                       "the server has no handler for %s; register its service first, and name "
                       "it in full, as in kv.Store/Put",
                       name ? name : "NULL");
}

shunt_status method_table_set_delivery(struct method_table *table, const char *name,
                                       shunt_delivery delivery)
{
    struct method_entry *entry;
    shunt_status status = find_to_change(table, name, &entry);

    if (!entry)
        return status;
    if (delivery != SHUNT_DELIVER_BYTES && delivery != SHUNT_DELIVER_SIZES)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "%d is no shunt_delivery", (int)delivery);
    entry->delivery =
        delivery_with(entry->delivery, DELIVERY_SIZES, delivery == SHUNT_DELIVER_SIZES);
    return SHUNT_OK;
}

shunt_status method_table_set_allocator(struct method_table *table, const char *name,
                                        const shunt_allocator *allocator)
{
    struct method_entry *entry;
    shunt_status status = find_to_change(table, name, &entry);

    if (!entry)
        return status;
    status = allocator_copy(&entry->allocator, allocator);
    entry->delivery =
        delivery_with(entry->delivery, DELIVERY_ALLOCATED, entry->allocator.alloc != NULL);
    return status;
}

void method_table_note_retain(struct method_table *table, const struct method_entry *entry)
{
    if (!(entry->delivery & DELIVERY_CLAIMED))
        table->entries[entry - table->entries].delivery |= DELIVERY_CLAIMED;
}
