/* Declares the names in a file, and looks names up by protobuf's scoping rules. */
#include "check/compiler.h"

static const char *qualify(const struct decl *scope, const char *name)
{
    return scope->full_name ? format("%s.%s", scope->full_name, name) : name;
}

static bool is_map_entry(const struct decl *decl)
{
    return decl->kind == DECL_MESSAGE && AS(message, decl)->is_map_entry;
}

static void report_duplicate(struct compiler *compiler, const struct decl *decl,
                             const struct decl *first)
{
    const char *hint = "";

    if (is_map_entry(decl) || is_map_entry(first))
        hint = "; a map field declares a message of that name for its entries";
    else if ((decl->kind == DECL_ENUM_VALUE || first->kind == DECL_ENUM_VALUE) &&
             decl->parent != first->parent)
        hint = "; an enum's values share the scope that holds the enum";
    report_error(&compiler->report, decl->at, "'%s' is already defined%s", decl->full_name, hint);
    report_note(&compiler->report, first->at, "the other is this %s", decl_noun(first->kind));
}

static struct decl *declare_package(struct compiler *compiler, struct file *file)
{
    struct decl *scope = &compiler->root;

    for (const char *rest = file->package.text; rest && *rest;) {
        size_t size = strcspn(rest, ".");
        struct word name = {copy_text(rest, size), file->package.at};
        struct decl *package = decl_new(DECL_PACKAGE, name);
        struct decl *first = table_add(&compiler->symbols, scope, name.text, package);

        package->file = file;
        package->scope = scope;
        package->full_name = qualify(scope, name.text);
        if (first && first->kind != DECL_PACKAGE)
            report_duplicate(compiler, package, first);
        scope = first && first->kind == DECL_PACKAGE ? first : package;
        rest += size + (rest[size] == '.');
    }
    return scope;
}

static bool declare(struct compiler *compiler, struct file *file, struct decl *scope,
                    struct decl *decl)
{
    decl->file = file;
    decl->scope = scope;
    decl->full_name = qualify(scope, decl->name);
    if (strlen(decl->full_name) > LIMIT_NAME_LENGTH) {
        report_error(&compiler->report, decl->at,
                     "with its scopes, this name is longer than the limit of %d characters",
                     LIMIT_NAME_LENGTH);
        return false;
    }
    if (file->decls.count > LIMIT_DECLARATIONS) {
        report_error(&compiler->report, decl->at,
                     "this file has more than the limit of %d declarations; split it",
                     LIMIT_DECLARATIONS);
        return false;
    }
    list_add(file->decls, decl);
    if (decl->kind == DECL_RANGE)
        return true;

    const struct decl *first = table_add(&compiler->symbols, scope, decl->name, decl);
    if (first)
        report_duplicate(compiler, decl, first);
    list_for_each (child, decl->children) {
        if (!declare(compiler, file, decl->kind == DECL_ENUM ? scope : decl, child))
            return false;
    }
    return true;
}

static void reveal(struct file *file, const struct file *viewer)
{
    if (!file || file->decl.visible_from == viewer)
        return;
    for (struct decl *decl = &file->decl; decl; decl = decl->scope)
        decl->visible_from = viewer;
    list_for_each (import, file->imports) {
        if (file == viewer || import->kind == IMPORT_PUBLIC)
            reveal(import->file, viewer);
    }
}

bool symbols_declare(struct compiler *compiler, struct file *file)
{
    file->decl.file = file;
    file->decl.scope = declare_package(compiler, file);
    list_add(file->decls, &file->decl);
    list_for_each (child, file->decl.children) {
        if (!declare(compiler, file, file->decl.scope, child))
            return false;
    }
    reveal(file, file);
    return true;
}

struct decl *symbols_find(const struct compiler *compiler, const struct decl *scope,
                          const char *name)
{
    for (;;) {
        size_t size = strcspn(name, ".");
        struct decl *decl =
            table_get(&compiler->symbols, scope, name[size] ? copy_text(name, size) : name);

        if (!decl || !name[size])
            return decl;
        scope = decl;
        name += size + 1;
    }
}

static bool is_visible(const struct decl *decl, const struct file *viewer)
{
    return (decl->kind == DECL_PACKAGE ? decl : &decl->file->decl)->visible_from == viewer;
}

static bool is_type(const struct decl *decl)
{
    return decl->kind == DECL_MESSAGE || decl->kind == DECL_ENUM;
}

static bool is_scope(const struct decl *decl)
{
    return is_type(decl) || decl->kind == DECL_PACKAGE || decl->kind == DECL_SERVICE;
}

struct search {
    struct decl *found;
    const struct decl *hidden;   /* it would have matched, had its file been imported */
    const struct decl *dead_end; /* the first part matched this, which lacks the rest */
};

static void consider(struct search *search, struct decl *decl, const struct file *viewer)
{
    if (decl && is_visible(decl, viewer))
        search->found = decl;
    else if (decl)
        search->hidden = decl;
}

/* The innermost scope that has the name's first part decides, as in C++. */
static struct search search_scopes(const struct compiler *compiler, const struct decl *from,
                                   const char *name, enum lookup lookup)
{
    struct search search = {0};
    size_t size = strcspn(name, ".");
    const char *first_part = copy_text(name, size);

    if (size == 0) {
        consider(&search, symbols_find(compiler, &compiler->root, name + 1), from->file);
        return search;
    }
    for (const struct decl *scope = from->scope; scope; scope = scope->scope) {
        struct decl *decl = table_get(&compiler->symbols, scope, first_part);

        if (!decl || (name[size] ? !is_scope(decl) : lookup == LOOKUP_TYPES && !is_type(decl)))
            continue;
        consider(&search, name[size] ? symbols_find(compiler, decl, name + size + 1) : decl,
                 from->file);
        if (!search.found && is_visible(decl, from->file) && scope->scope)
            search.dead_end = decl;
        if (is_visible(decl, from->file))
            break;
    }
    return search;
}

/* How `from` can refer to `decl`: its full name, less the scopes that they share. */
static const char *relative_name(const struct decl *from, const struct decl *decl)
{
    for (const struct decl *scope = from->scope; scope->full_name; scope = scope->scope) {
        size_t size = strlen(scope->full_name);

        if (starts_with(decl->full_name, scope->full_name) && decl->full_name[size] == '.')
            return decl->full_name + size + 1;
    }
    return decl->full_name;
}

static void offer_file(struct guess *guess, const struct file *file, const struct decl *from,
                       bool wants_type)
{
    const char *dot = strrchr(guess->word, '.');

    list_for_each (decl, file->decls) {
        bool is_extension = decl->kind == DECL_FIELD && field_is_extension(AS(field, decl));

        if (wants_type ? !is_type(decl) || is_map_entry(decl) : !is_extension)
            continue;
        if (!same(decl->name, dot ? dot + 1 : guess->word)) {
            guess_offer(guess, dot ? decl->full_name : decl->name);
            guess_offer(guess, relative_name(from, decl));
        } else if (!guess->best || guess->distance > 0) {
            guess->best = relative_name(from, decl);
            guess->distance = 0;
        }
    }
}

static const char *spelling_hint(const struct compiler *compiler, const struct decl *from,
                                 const char *name, bool wants_type)
{
    struct guess guess = {.word = name};

    for (enum type type = TYPE_DOUBLE; wants_type && type < TYPE_END; type++) {
        if (type_infos[type].c_type && from->kind == DECL_FIELD)
            guess_offer(&guess, type_infos[type].name);
    }
    offer_file(&guess, from->file, from, wants_type);
    list_for_each (file, compiler->files) {
        if (file->decl.visible_from == from->file)
            offer_file(&guess, file, from, wants_type);
    }
    if (!guess.best && !wants_type && same(name, "shunt.bulk"))
        return "; add: import \"" OPTIONS_PROTO "\";";
    return guess_hint(&guess);
}

struct decl *symbols_resolve(struct compiler *compiler, const struct decl *from, struct word name,
                             enum lookup lookup, const char *noun)
{
    struct search search = search_scopes(compiler, from, name.text, lookup);
    const char *hint = "";

    if (search.found)
        return search.found;
    if (search.hidden)
        hint = format("; add: import \"%s\";", search.hidden->file->decl.name);
    else if (search.dead_end && symbols_find(compiler, &compiler->root, name.text))
        hint = format("; the search stops at '%s', so write '.%s'", search.dead_end->full_name,
                      name.text);
    else if (!report_is_full(&compiler->report))
        hint = spelling_hint(compiler, from, name.text, !same(noun, "option"));
    report_error(&compiler->report, name.at, "unknown %s '%s'%s", noun, name.text, hint);
    return NULL;
}
