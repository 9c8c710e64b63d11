/* Puts the methods that a list names onto a pool of threads. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "server/method_table.h"

/* As its method or as its service. */
static bool is_named(const struct method_entry *entry, shunt_str name)
{
    const char *full = entry->method->name;

    return strncmp(full, name.data, name.size) == 0 &&
           (full[name.size] == '\0' || full[name.size] == '/');
}

static bool is_listed(const struct method_entry *entry, const char *names)
{
    for (shunt_str name; text_next_item(&names, &name);)
        if (is_named(entry, name))
            return true;
    return false;
}

/* The built-in services keep state that belongs to the workers. */
static shunt_status check_name(const struct method_table *table, shunt_str name)
{
    for (size_t i = 0; i < table->entry_count; i++)
        if (is_named(&table->entries[i], name) && !table->entries[i].is_built_in)
            return SHUNT_OK;
    return shunt_error(SHUNT_NOT_FOUND,
                       "the program has no handler for %.*s; register its service first, and name "
                       "it in full, as in kv.Store or kv.Store/Put",
                       (int)name.size, name.data);
}

static shunt_status check(const struct method_table *table, const char *names, unsigned threads)
{
    shunt_status status = method_table_check_open(table);
    shunt_str name;

    if (status != SHUNT_OK)
        return status;
    if (threads > POOL_THREADS_MAX)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "a pool can have at most %d threads",
                           POOL_THREADS_MAX);
    if (!names || !text_next_item(&names, &name))
        return shunt_error(SHUNT_INVALID_ARGUMENT, "name a service or a method for the threads");
    do
        status = check_name(table, name);
    while (status == SHUNT_OK && text_next_item(&names, &name));
    return status;
}

static shunt_status add_pool(struct method_table *table, unsigned threads)
{
    struct handler_pool **pools =
        realloc(table->pools, (table->pool_count + 1) * sizeof(struct handler_pool *));

    if (!pools)
        return error_no_memory();
    table->pools = pools;

    shunt_status status = handler_pool_new(threads, table->pool_count, &pools[table->pool_count]);
    table->pool_count += status == SHUNT_OK;
    return status;
}

/* `pool` is NULL for the worker. False, with nothing changed, when out of memory. */
static bool move_to(struct method_entry *entry, struct handler_pool *pool)
{
    struct pooled_method *pooled = pool ? malloc(sizeof *pooled) : NULL;

    if (pool && !pooled)
        return false;
    if (pooled)
        *pooled = (struct pooled_method){.pool = pool};
    free(entry->pooled);
    entry->pooled = pooled;
    entry->run_handler = pool ? handler_pool_submit : entry->method->run_handler;
    return true;
}

shunt_status method_table_set_threads(struct method_table *table, const char *names,
                                      unsigned threads)
{
    shunt_status status = check(table, names, threads);

    if (status == SHUNT_OK && threads > 0)
        status = add_pool(table, threads);
    for (size_t i = 0; i < table->entry_count && status == SHUNT_OK; i++) {
        struct method_entry *entry = &table->entries[i];

        if (is_listed(entry, names) && !entry->is_built_in &&
            !move_to(entry, threads > 0 ? table->pools[table->pool_count - 1] : NULL))
            status = error_no_memory();
    }
    return status;
}
