/*
 * A server's schemas as gRPC's clients need them: files whose names and symbols are unique, and
 * whose imports are all there. Generated code has less than that. It links only the files whose
 * types it uses, and a method does not say which file declares its service.
 */
#ifndef API_SERVICES_CATALOG_H
#define API_SERVICES_CATALOG_H

#include "descriptors.shunt.h"
#include "server/method_table.h"

/* Walks a repeated field. */
#define EACH(item, list) \
    for (__typeof__((list).items + 0)(item) = (list).items; \
         (item) && (item) < (list).items + (list).count; (item)++)

struct catalog_file {
    struct catalog_file *next;
    size_t index;             /* below the catalog's `file_count` */
    const shunt_file *source; /* NULL for one that is made up */
    descriptors_File decoded;
    shunt_bytes encoded;
    struct catalog_import {
        struct catalog_import *next;
        const struct catalog_file *file;
    } * imports;
};

struct catalog_extension {
    struct catalog_extension *next;
    const char *extendee;
    int32_t number;
    const struct catalog_file *file;
};

/* Once it is made, any thread may read it. */
struct catalog {
    shunt_arena *arena;
    struct catalog_file *files;
    size_t file_count;
    void *file_names, *symbols; /* trees of <search.h> */
    struct catalog_extension *extensions;
    size_t extension_count;
    struct {
        shunt_str *items;
        size_t count;
    } services; /* those that have a handler */
};

/* The table must be frozen. NULL when out of memory. */
struct catalog *catalog_new(const struct method_table *table);

/* NULL is ignored. */
void catalog_free(struct catalog *catalog);

/* Each gives NULL if there is none. A symbol is a full name, with or without a dot in front. */
const struct catalog_file *catalog_find_file(const struct catalog *catalog, shunt_str name);
const struct catalog_file *catalog_find_symbol(const struct catalog *catalog, shunt_str name);

/* ---- For the making of it. False is a lack of memory. ---- */

/* Does nothing if the file has that import, or is that file. */
bool catalog_add_import(struct catalog *catalog, struct catalog_file *file,
                        const struct catalog_file *import);

/* catalog_link.c: once every file is in, makes one refer only to what is there, and encodes it. */
bool catalog_link(struct catalog *catalog, struct catalog_file *file);

#endif
