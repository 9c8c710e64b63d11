#include "common/schemas/compile.h"

#include "emit/emit.h"

void proto_options_add_file(struct proto_options *options, const char *path)
{
    options->files = list_grow(options->files, options->file_count);
    options->files[options->file_count++] = path;
}

void proto_options_add_folder(struct proto_options *options, const char *path)
{
    options->folders = list_grow(options->folders, options->folder_count);
    options->folders[options->folder_count++] = path;
}

static void list_bulk_fields(struct proto_options *options, const struct compiler *compiler)
{
    string_list names = {0};

    list_for_each (file, compiler->files) {
        decl_for_each(decl, DECL_FIELD, file->decls)
        {
            if (AS(field, decl)->is_bulk)
                list_add(names, decl->full_name);
        }
    }
    options->bulk_fields = allocate(names.count * sizeof *options->bulk_fields);
    list_for_each (name, names)
        options->bulk_fields[options->bulk_field_count++] = shunt_str_of(name);
}

bool proto_compile(struct proto_options *options)
{
    static struct compiler compiler = {.root.kind = DECL_PACKAGE};

    load_inputs(&compiler, (string_list){options->folders, options->folder_count},
                (string_list){options->files, options->file_count});
    if (compiler.report.errors)
        return false;
    options->descriptors = allocate(compiler.files.count * sizeof *options->descriptors);
    list_for_each (file, compiler.files) {
        struct text text = {0};

        emit_descriptor(&text, file);
        options->descriptors[options->descriptor_count++] =
            (shunt_bytes){(const uint8_t *)text.data, text.size};
    }
    list_bulk_fields(options, &compiler);
    return true;
}
