/* What the verbs of shunt.admin.Debug share. */
#ifndef SHUNT_TOOL_DEBUG_H
#define SHUNT_TOOL_DEBUG_H

#include "debug.shunt.h"
#include "shunt/verbs/remote.h"

#define DEBUG_ACCESS_USAGE \
    "By default a server answers only its own user and root, on its own host; see\n" \
    "SHUNT_DEBUG_ACCESS.\n"

#define DEBUG_OPTIONS_USAGE \
    "  -n, --limit COUNT        list so many at most, up to 10000 (100)\n" \
    "  -i, --interval SECONDS   repeat on one connection, which lasts through a drain\n"

/* A verb that prints one of a report's lists. */
struct debug_list {
    const char *verb, *usage;
    bool lists_calls;
    void (*print_rows)(const shunt_admin_Report *report);
    void (*append_rows)(const shunt_admin_Report *report, json_object *array);
};

int debug_list_main(const struct debug_list *list, int argc, char **argv);

/* remote_check(), which explains a missing service. */
void debug_check(const struct remote *remote, shunt_status status);

static inline void json_set_flag(json_object *object, const char *key, bool flag)
{
    json_set(object, key, must(json_object_new_boolean(flag)));
}

static inline json_object *json_append_object(json_object *array)
{
    json_object *object = must(json_object_new_object());

    json_append(array, object);
    return object;
}

static inline json_object *json_set_array(json_object *object, const char *key)
{
    json_object *array = must(json_object_new_array());

    json_set(object, key, array);
    return array;
}

#endif
