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

#endif
