/* Links each mention of a type to its declaration. */
#include "check/compiler.h"

static void note_use(struct file *file, const struct decl *type)
{
    if (type->file == file || type->file->used_by == file)
        return;
    type->file->used_by = file;
    list_add(file->uses, type->file);
}

static struct message *resolve_message(struct compiler *compiler, const struct decl *from,
                                       struct word name)
{
    struct decl *decl = symbols_resolve(compiler, from, name, LOOKUP_ANY, "message");

    if (!decl || decl->kind == DECL_MESSAGE)
        return AS(message, decl);
    report_error(&compiler->report, name.at, "'%s' is not a message: here it names the %s '%s'",
                 name.text, decl_noun(decl->kind), decl->full_name);
    return NULL;
}

static void resolve_field_type(struct compiler *compiler, struct field *field)
{
    struct word name = field->type_name;
    struct decl *decl = symbols_resolve(compiler, &field->decl, name, LOOKUP_TYPES, "type");

    if (!decl)
        return;
    if (decl->kind == DECL_ENUM) {
        field->type = TYPE_ENUM;
        field->enumeration = AS(enumeration, decl);
    } else if (decl->kind != DECL_MESSAGE) {
        report_error(&compiler->report, name.at, "the %s '%s' is not a type", decl_noun(decl->kind),
                     decl->full_name);
    } else if (AS(message, decl)->is_map_entry) {
        report_error(&compiler->report, name.at,
                     "here '%s' names '%s', the entry type that a map field declares; rename the "
                     "field, or give the type's full name with a leading dot",
                     name.text, decl->full_name);
    } else {
        field->type = TYPE_MESSAGE;
        field->message = AS(message, decl);
    }
    /* Extensions generate no code, so an import that only serves them needs none either. */
    if (!field_is_extension(field))
        note_use(field->decl.file, decl);
}

static void resolve_field(struct compiler *compiler, struct field *field)
{
    const struct file *file = field->decl.file;
    bool import_was_skipped = file->imports.count && !file->imports.items[0]->file;

    if (field->type == TYPE_UNRESOLVED)
        resolve_field_type(compiler, field);
    if (field_is_extension(field) && !import_was_skipped)
        field->extendee = resolve_message(compiler, &field->decl, field->extendee_name);
}

static void resolve_payload(struct compiler *compiler, struct decl *method, struct payload *payload)
{
    payload->message = resolve_message(compiler, method, payload->type_name);
    if (payload->message)
        note_use(method->file, &payload->message->decl);
}

/* Whether a file's header has anything for a program to use. Extensions generate no code. */
static bool offers_code(const struct file *file)
{
    list_for_each (decl, file->decl.children) {
        if (decl->kind != DECL_FIELD)
            return true;
    }
    return file->uses.count;
}

void resolve_file(struct compiler *compiler, struct file *file)
{
    list_for_each (import, file->imports) {
        if (import->kind == IMPORT_PUBLIC && import->file && offers_code(import->file))
            note_use(file, &import->file->decl);
    }
    list_for_each (decl, file->decls) {
        if (decl->kind == DECL_FIELD) {
            resolve_field(compiler, AS(field, decl));
        } else if (decl->kind == DECL_METHOD) {
            resolve_payload(compiler, decl, &AS(method, decl)->request);
            resolve_payload(compiler, decl, &AS(method, decl)->reply);
        }
    }
}
