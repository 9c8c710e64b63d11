/*
 * Descriptors: as <shunt/dynamic.h> and a server's reflection take them from a program, and as the
 * `shunt` tool takes them from a server. The input is a size, a message, and a FileDescriptorSet.
 */
#include "api/dynamic/schema.h"
#include "common/messages/mapping.h"
#include "common/schemas/file_set.h"
#include "fuzz/fuzz.h"
#include "fuzz/tool.h"

const char fuzzer_name[] = "descriptor";

enum {
    METHODS_TRIED = 4
};

struct trial {
    shunt_bytes message, encoded_set;
    struct file_set set;
    const shunt_admin_ListReply *list;
    struct schema schema;
    const struct type *type;
};

/* ---- The tool ---- */

static void load(void *arg)
{
    struct trial *trial = arg;
    const descriptors_FileSet *decoded;

    if (descriptors_FileSet_decode(trial->encoded_set.data, trial->encoded_set.size,
                                   trial->set.arena, &decoded) != SHUNT_OK)
        return;
    EACH (file, decoded->files)
        file_set_add(&trial->set, *file);
    trial->list = file_set_list(&trial->set);
    if (trial->list->methods.count > 0)
        schema_load(&trial->schema,
                    file_set_describe(&trial->set, trial->list->methods.items[0].name.data));
}

static void print_and_read(void *arg)
{
    struct trial *trial = arg;
    shunt_arena *arena = trial->set.arena;
    const char *text = print_encoding(&trial->schema, trial->type, trial->message, true, arena);
    static json_object *json; /* a refusal leaves it for the next call to free */

    json_object_put(json);
    json = text ? json_tokener_parse(text) : NULL;
    if (text)
        read_message_json(&(struct reader){&trial->schema, arena, "the request", false}, json,
                          message_new(arena, trial->type), NULL);
}

static void try_tool(struct trial *trial)
{
    if (!try_step(load, trial))
        for (trial->type = trial->schema.types; trial->type; trial->type = trial->type->next)
            try_step(print_and_read, trial);
    shunt_arena_free(trial->schema.arena);
}

/* ---- The library ---- */

static void ignore(shunt_request *rq, const shunt_encoded *request, void *arg)
{
    (void)rq, (void)request, (void)arg;
}

static void try_method(shunt_schema *schema, const char *name, const struct trial *trial,
                       struct method_table *table)
{
    const shunt_method *method;
    const void *message;

    if (shunt_schema_method(schema, name, NULL, NULL, &method) != SHUNT_OK) {
        require_harmless(shunt_last_error());
        return;
    }
    if (shunt_message_decode(method->request, trial->message.data, trial->message.size, NULL,
                             trial->set.arena, &message) == SHUNT_OK)
        REQUIRE(shunt_message_encoded_size(method->request, message) != SIZE_MAX);
    if (method_table_add(table, &method, (shunt_fn[]){(shunt_fn)ignore}, 1, NULL) != SHUNT_OK)
        require_harmless(shunt_last_error());
}

/* What reflection would send must decode, and be found under its name. */
static void check_catalog(struct method_table *table)
{
    method_table_freeze(table);

    struct catalog *catalog = catalog_new(table);
    REQUIRE(catalog);
    for (const struct catalog_file *file = catalog->files; file; file = file->next) {
        const descriptors_File *decoded;

        REQUIRE(descriptors_File_decode(file->encoded.data, file->encoded.size, catalog->arena,
                                        &decoded) == SHUNT_OK);
        REQUIRE(catalog_find_file(catalog, decoded->name) == file);
    }
    catalog_free(catalog);
}

static void try_library(const struct trial *trial)
{
    shunt_schema *schema = shunt_schema_new();
    struct method_table *table = method_table_new();

    if (shunt_schema_add_file_set(schema, trial->encoded_set) != SHUNT_OK)
        require_harmless(shunt_last_error());
    for (size_t i = 0; trial->list && i < trial->list->methods.count && i < METHODS_TRIED; i++)
        try_method(schema, trial->list->methods.items[i].name.data, trial, table);
    if (table->entry_count > 0)
        check_catalog(table);
    method_table_release(table);
    shunt_schema_free(schema);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct trial trial = {.encoded_set = {data, size}, .set.arena = shunt_arena_new()};
    size_t message_size = take_byte(&trial.encoded_set);

    trial.message = take_bytes(&trial.encoded_set, message_size);
    try_tool(&trial);
    try_library(&trial);
    shunt_arena_free(trial.set.arena);
    return 0;
}
