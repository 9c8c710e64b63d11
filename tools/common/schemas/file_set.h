/* Files' descriptors, and what Shunt's reflection service would say of them. Nothing is freed. */
#ifndef SHUNT_TOOL_FILE_SET_H
#define SHUNT_TOOL_FILE_SET_H

#include "admin.shunt.h"
#include "descriptors.shunt.h"

struct set_file {
    struct set_file *next; /* in the order of adding */
    const descriptors_File *decoded;
    shunt_bytes encoded;
};

/* An empty one has only its arena. */
struct file_set {
    shunt_arena *arena;
    struct set_file *first, *last;
    size_t count;
    size_t size; /* of all that was offered to it, in bytes */
};

/* Copies it, unless the set has a file of its name. Ends the program if it does not decode. */
void file_set_add(struct file_set *set, shunt_bytes encoded);

bool file_set_has_file(const struct file_set *set, const char *name);
bool file_set_has_service(const struct file_set *set, const char *name);

/* The methods of all its services, by name. */
shunt_admin_ListReply *file_set_list(const struct file_set *set);

/* It has no bulk fields. NULL if there is no method of that name, such as kv.Store/Put. */
shunt_admin_DescribeReply *file_set_describe(const struct file_set *set, const char *method);

#endif
