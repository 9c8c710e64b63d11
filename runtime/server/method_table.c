#include "server/method_table.h"

#include <stdlib.h>

#include "base/error.h"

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
    if (table && --table->references == 0) {
        free(table->entries);
        free(table);
    }
}

shunt_status method_table_check_open(const struct method_table *table)
{
    if (table->frozen)
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "the server has begun to serve; add services and interceptors before");
    return SHUNT_OK;
}

static int compare_name(const void *name, const void *entry)
{
    return strcmp(name, ((const struct method_entry *)entry)->method->name);
}

static int compare_entries(const void *a, const void *b)
{
    return compare_name(((const struct method_entry *)a)->method->name, b);
}

const struct method_entry *method_table_find(const struct method_table *table, const char *name)
{
    if (table->entry_count == 0)
        return NULL;
    return bsearch(name, table->entries, table->entry_count, sizeof *table->entries, compare_name);
}

shunt_status method_table_add(struct method_table *table, const shunt_method *const *methods,
                              const shunt_fn *handlers, size_t count, void *state)
{
    shunt_status status = method_table_check_open(table);

    if (status != SHUNT_OK || count == 0)
        return status;
    for (size_t i = 0; i < count; i++)
        if (handlers[i] && method_table_find(table, methods[i]->name))
            return shunt_error(SHUNT_ALREADY_EXISTS, "the server already has a handler for %s",
                               methods[i]->name);

    struct method_entry *entries =
        realloc(table->entries, (table->entry_count + count) * sizeof *entries);
    if (!entries)
        return error_no_memory();
    table->entries = entries;
    for (size_t i = 0; i < count; i++)
        if (handlers[i])
            entries[table->entry_count++] =
                (struct method_entry){methods[i], handlers[i], state, false};
    qsort(entries, table->entry_count, sizeof *entries, compare_entries);
    return SHUNT_OK;
}

shunt_status method_table_set_delivery(struct method_table *table, const char *name,
                                       shunt_delivery delivery)
{
    shunt_status status = method_table_check_open(table);
    const struct method_entry *entry = name ? method_table_find(table, name) : NULL;

    if (status != SHUNT_OK)
        return status;
    if (delivery != SHUNT_DELIVER_BYTES && delivery != SHUNT_DELIVER_SIZES)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "%d is no shunt_delivery", (int)delivery);
    if (!entry)
        return shunt_error(SHUNT_NOT_FOUND,
                           "the server has no handler for %s; register its service first, and name "
                           "it in full, as in kv.Store/Put",
                           name ? name : "NULL");
    table->entries[entry - table->entries].wants_sizes = delivery == SHUNT_DELIVER_SIZES;
    return SHUNT_OK;
}
