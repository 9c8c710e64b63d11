/*
 * A file's names must not depend on what else is compiled with it, so they avoid only its own and
 * those of the files that it imports, at any depth. Declared names go before their companions.
 */
#include "emit/names.h"

#include <ctype.h>
#include <inttypes.h>

#include "emit/shapes.h"

enum {
    UNDERSCORES_MAX = 64
};

struct helper_name {
    const char *suffix;
    const char *name;
};

/* One of the declarations, in unrelated files, that have a C name. */
struct claim {
    const char *name;
    const struct decl *decl;
    struct claim *next;
};

struct namer {
    struct compiler *compiler;
    const struct file *file;
    struct table globals;
    struct table members;
    LIST(struct claim) shared; /* the names with more than one claim */
};

static const struct claim *next_in_sight(const struct namer *namer, const struct claim *claim)
{
    while (claim && claim->decl->file->imported_by != namer->file)
        claim = claim->next;
    return claim;
}

static bool is_claimed(const struct namer *namer, const char *name)
{
    return next_in_sight(namer, table_get(&namer->globals, NULL, name));
}

static const char *claim_global(struct namer *namer, const struct decl *decl, const char *name)
{
    struct claim *claim = NEW(struct claim);

    for (int i = 0; reserved_as_global(name) || is_claimed(namer, name); i++) {
        if (i == UNDERSCORES_MAX) {
            report_error(&namer->compiler->report, decl->at, "too many names become this one in C");
            return name;
        }
        name = format("%s_", name);
    }
    *claim = (struct claim){name, decl, NULL};
    struct claim *first = table_add(&namer->globals, NULL, name, claim);
    if (first) {
        if (!first->next)
            list_add(namer->shared, first);
        claim->next = first->next;
        first->next = claim;
    }
    return name;
}

/* In C++ a member may not share its name with a type that the struct uses. */
static const char *claim_member(struct namer *namer, struct decl *decl, const char *name)
{
    while (reserved_as_member(name) || is_claimed(namer, name) ||
           table_add(&namer->members, decl->parent, name, decl))
        name = format("%s_", name);
    return name;
}

static char *as_identifier(const char *text)
{
    char *name = copy_text(text, strlen(text));

    for (char *c = name; *c; c++) {
        if (!isalnum((unsigned char)*c))
            *c = '_';
    }
    return name;
}

/* The hash tells apart files of one name from different projects, and a/b from a_b. */
static const char *file_stem(const struct file *file)
{
    const char *first = file->decls.count > 1 ? file->decls.items[1]->full_name : "";
    const char *identity = format("%s %s", file->decl.name, first);

    return format("shunt_%s_%08" PRIx32, as_identifier(path_base(file->decl.name)),
                  (uint32_t)hash_bytes(0, identity, strlen(identity)));
}

/* What a declaration would be called if nothing were in the way. */
static const char *stem(const struct decl *decl)
{
    const struct decl *owner = decl->kind == DECL_ENUM_VALUE ? decl->parent : NULL;

    if (decl->kind == DECL_FILE)
        return file_stem(decl->file);
    if (decl->kind == DECL_FIELD && AS(field, decl)->oneof)
        owner = &AS(field, decl)->oneof->decl;
    return as_identifier(owner ? format("%s.%s", owner->full_name, decl->name) : decl->full_name);
}

static void add_helper(struct decl *decl, const char *suffix, const char *name)
{
    struct helper_name *helper = NEW(struct helper_name);

    *helper = (struct helper_name){suffix, name};
    list_add(decl->c_helpers, helper);
}

const char *names_helper(const struct decl *decl, const char *suffix)
{
    list_for_each (helper, decl->c_helpers) {
        if (same(helper->suffix, suffix))
            return helper->name;
    }
    __builtin_trap();
}

static const char *method_helpers(const struct method *method)
{
    return format("method start serve run_handler run_done %s %s %s",
                  method->request.streams || method->reply.streams ? "open" : "",
                  method->request.streams ? "send send_wait read on_message run_request" : "",
                  method->reply.streams ? "recv write write_wait run_reply" : "reply finish");
}

static const char *helpers_of(const struct decl *decl)
{
    switch (decl->kind) {
    case DECL_MESSAGE:
        return "type defaults encoded_size encode decode copy equal print fields write read";
    case DECL_FIELD:
        return AS(field, decl)->is_map ? "find" : "";
    case DECL_ONEOF:
        return "case NOT_SET";
    case DECL_ENUM:
        return "type name values";
    case DECL_SERVICE:
        return "handlers register file";
    case DECL_METHOD:
        return method_helpers(AS(method, decl));
    default:
        return "";
    }
}

static void name_helpers(struct namer *namer, struct decl *decl)
{
    const char *suffixes = helpers_of(decl);
    const char *base = *suffixes ? stem(decl) : "";

    while (*(suffixes += strspn(suffixes, " "))) {
        const char *suffix = copy_text(suffixes, strcspn(suffixes, " "));

        add_helper(decl, suffix, claim_global(namer, decl, format("%s_%s", base, suffix)));
        suffixes += strlen(suffix);
    }
}

/* These are in Shunt's own name space, where no other generated name can be. */
static void name_file(struct decl *decl)
{
    char *guard = format("%s_H", stem(decl));

    for (char *c = guard; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    decl->c_name = stem(decl);
    add_helper(decl, "guard", guard);
    add_helper(decl, "bulk", format("%s_BULK", guard));
    add_helper(decl, "descriptor", format("%s_descriptor", decl->c_name));
    add_helper(decl, "imports", format("%s_imports", decl->c_name));
}

static bool is_member(const struct decl *decl)
{
    return decl->kind == DECL_METHOD ||
           (decl->kind == DECL_FIELD && !field_is_extension(AS(field, decl)));
}

static void name_members(struct namer *namer, const struct file *file)
{
    list_for_each (decl, file->decls) {
        if (is_member(decl))
            decl->c_member = claim_member(namer, decl, decl->name);
    }
    list_for_each (decl, file->decls) {
        if (decl->kind == DECL_ONEOF)
            decl->c_member = claim_member(namer, decl, format("%s_case", decl->name));
        if (decl->kind == DECL_FIELD && is_member(decl) &&
            field_shape(AS(field, decl)) == SHAPE_OPTIONAL)
            add_helper(decl, "has", claim_member(namer, decl, format("has_%s", decl->name)));
    }
}

static void name_globals(struct namer *namer, const struct file *file)
{
    list_for_each (decl, file->decls) {
        if (decl->kind == DECL_MESSAGE || decl->kind == DECL_ENUM)
            decl->c_name = claim_global(namer, decl, stem(decl));
    }
    list_for_each (decl, file->decls) {
        if (decl->kind == DECL_ENUM_VALUE || decl->kind == DECL_METHOD ||
            (decl->kind == DECL_FIELD && AS(field, decl)->oneof))
            decl->c_name = claim_global(namer, decl, stem(decl));
    }
    list_for_each (decl, file->decls)
        name_helpers(namer, decl);
}

static void mark_imports(struct file *file, const struct file *importer)
{
    if (!file || file->imported_by == importer)
        return;
    file->imported_by = importer;
    list_for_each (import, file->imports)
        mark_imports(import->file, importer);
}

/* Neither of two unrelated files knew of the other, so it is too late to rename. */
static void check_imports_agree(struct namer *namer)
{
    struct report *report = &namer->compiler->report;

    list_for_each (claim, namer->shared) {
        const struct claim *one = next_in_sight(namer, claim);
        const struct claim *other = one ? next_in_sight(namer, one->next) : NULL;

        if (!other)
            continue;
        report_error(report, other->decl->at,
                     "'%s' and '%s' both need the C name %s, and meet in %s; rename one, or have "
                     "one of their files import the other",
                     other->decl->full_name, one->decl->full_name, claim->name,
                     namer->file->decl.name);
        report_note(report, one->decl->at, "the other is here");
        return;
    }
}

void names_assign(struct compiler *compiler)
{
    struct namer namer = {.compiler = compiler};

    list_for_each (file, compiler->files) {
        namer.file = file;
        mark_imports(file, file);
        check_imports_agree(&namer);
        name_file(&file->decl);
        name_globals(&namer, file);
        name_members(&namer, file);
    }
}
