/* Finds files on the include path, follows their imports and takes each through the front end. */
#include "check/compiler.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "parse/parse.h"
#include "util/embedded.h"

/* Searched last. They hold the well-known types. */
static const char *const system_path[] = {"/usr/local/include", "/usr/include"};

/* Built in, so that they are found wherever shuntc is installed. */
static const struct {
    const char *name, *text;
} own_files[] = {
    {"shunt/admin.proto", embedded_admin_proto},
    {"shunt/bench.proto", embedded_bench_proto},
    {"shunt/debug.proto", embedded_debug_proto},
    {OPTIONS_PROTO, embedded_options_proto},
};

static struct file *load(struct compiler *compiler, const char *name, const char *path,
                         struct span wanted_at);

/* NULL unless the file is one of Shunt's own. */
static const char *own_text(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(own_files); i++) {
        if (same(name, own_files[i].name))
            return own_files[i].text;
    }
    return NULL;
}

static bool exists(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat one, other;

    return stat(a, &one) == 0 && stat(b, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

/* The system may have Shunt's own files from another version, so they are not looked for there. */
static const char *locate(const struct compiler *compiler, const char *name)
{
    list_for_each (folder, compiler->include_path) {
        if (exists(path_join(folder, name)))
            return path_join(folder, name);
    }
    for (size_t i = 0; i < COUNT_OF(system_path) && !own_text(name); i++) {
        if (exists(path_join(system_path[i], name)))
            return path_join(system_path[i], name);
    }
    return NULL;
}

/* A name is a file's identity and says where its output goes, so it has only one spelling. */
static bool is_canonical(const char *name)
{
    const char *padded = format("/%s/", name);

    return !strstr(padded, "//") && !strstr(padded, "/./") && !strstr(padded, "/../");
}

/* It will stand between the quotes of an #include. */
static bool can_be_included(const char *name)
{
    for (const char *c = name; *c; c++) {
        if ((unsigned char)*c < ' ' || *c == '"' || *c == '>' || *c == '\\' || starts_with(c, "??"))
            return false;
    }
    return true;
}

static const char *similar_file_hint(const struct compiler *compiler, const char *name)
{
    struct guess guess = {.word = name};

    for (size_t i = 0; i < COUNT_OF(own_files); i++)
        guess_offer(&guess, own_files[i].name);
    list_for_each (root, compiler->include_path) {
        DIR *folder = opendir(path_join(root, path_folder(name)));

        if (!folder)
            continue;
        for (struct dirent *entry; (entry = readdir(folder));)
            guess_offer(&guess, format("%s", path_join(path_folder(name), entry->d_name)));
        closedir(folder);
    }
    return guess_hint(&guess);
}

static const char well_known_hint[] =
    "; the well-known types come with libprotobuf-dev (Debian, Ubuntu) or protobuf-devel (Fedora): "
    "install that, or name their folder with -I";

static bool is_well_known(const char *name)
{
    return starts_with(name, "google/protobuf/");
}

static void report_missing(struct compiler *compiler, const struct file *file, struct word name)
{
    const char *beside = path_folder(file->source->path);
    const char *hint =
        report_is_full(&compiler->report) ? "" : similar_file_hint(compiler, name.text);

    if (exists(path_join(beside, name.text)))
        hint = format("; it is in %s, so add -I %s", beside, beside);
    else if (is_well_known(name.text))
        hint = well_known_hint;
    else if (!*hint)
        hint = "; name the folder that holds it with -I";
    report_error(&compiler->report, name.at, "cannot find \"%s\"%s", name.text, hint);
}

static void report_cycle(struct compiler *compiler, const struct file *again, struct span at)
{
    struct text chain = {0};

    list_for_each (file, compiler->loading) {
        if (file == again || chain.size)
            text_printf(&chain, "%s -> ", file->decl.name);
    }
    report_error(&compiler->report, at, "import cycle: %s%s", text_string(&chain),
                 again->decl.name);
}

/* These declare the features of other languages, which mean nothing in C. */
static bool is_language_features(const char *name)
{
    return same(name, "google/protobuf/cpp_features.proto") ||
           same(name, "google/protobuf/go_features.proto") ||
           same(name, "google/protobuf/java_features.proto");
}

/* Returns NULL after reporting why. */
static struct file *load_import(struct compiler *compiler, const struct file *file,
                                struct word name)
{
    struct file *known = table_get(&compiler->files_by_name, NULL, name.text);

    if (known && known->is_loading) {
        report_cycle(compiler, known, name.at);
        return NULL;
    }
    if (known)
        return known;
    if (!is_canonical(name.text) || !can_be_included(name.text)) {
        report_error(&compiler->report, name.at,
                     "an import is a path below an -I folder, without '.', '..', '//' or '\\'");
        return NULL;
    }
    if (compiler->loading.count >= LIMIT_IMPORT_DEPTH) {
        report_error(&compiler->report, name.at, "imports go deeper than the limit of %d files",
                     LIMIT_IMPORT_DEPTH);
        return NULL;
    }
    if (same(name.text, OPTIONS_PROTO))
        return load(compiler, name.text, NULL, name.at);
    const char *path = locate(compiler, name.text);
    if (!path && !own_text(name.text) && !is_language_features(name.text)) {
        report_missing(compiler, file, name);
        return NULL;
    }
    return load(compiler, name.text, path, name.at);
}

static bool load_imports(struct compiler *compiler, struct file *file)
{
    struct table seen = {0};
    bool ok = true;

    /* Shunt's options must work where the well-known types are not installed. */
    if (same(file->decl.name, OPTIONS_PROTO) && !compiler->needs_every_import)
        return true;
    list_for_each (import, file->imports) {
        if (table_add(&seen, NULL, import->name.text, import))
            report_error(&compiler->report, import->name.at, "this file is already imported");
        import->file = load_import(compiler, file, import->name);
        ok &= import->file && !import->file->is_broken;
    }
    return ok;
}

static const struct source *built_in_source(const char *name)
{
    const char *text = own_text(name) ? own_text(name) : "syntax = 'proto2';";
    struct source *source = NEW(struct source);

    *source = (struct source){name, text, strlen(text)};
    return source;
}

/* A file that cannot be parsed, or whose imports cannot, would only give misleading errors. */
static struct file *load(struct compiler *compiler, const char *name, const char *path,
                         struct span wanted_at)
{
    struct file *file = AS(file, decl_new(DECL_FILE, (struct word){name, NOWHERE}));

    table_add(&compiler->files_by_name, NULL, name, file);
    file->is_built_in = !path;
    file->source = path ? source_read(&compiler->report, path, wanted_at) : built_in_source(name);
    file->decl.at.source = file->source;
    file->is_loading = true;
    list_add(compiler->loading, file);
    file->is_broken =
        !file->source || !parse_file(&compiler->report, file) || !load_imports(compiler, file);
    compiler->loading.count--;
    file->is_loading = false;
    if (file->is_broken || !symbols_declare(compiler, file)) {
        file->is_broken = true;
        return file;
    }
    resolve_file(compiler, file);
    features_resolve(compiler, file);
    options_interpret(compiler, file);
    check_file(compiler, file);
    list_add(compiler->files, file);
    return file;
}

/* The part of `path` after the first of its parents that is `root`, or NULL. */
static const char *name_below(const char *root, const char *path)
{
    if (path[0] != '/' && is_canonical(path) && is_same_file(root, "."))
        return path;
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        const char *parent = copy_text(path, (size_t)(slash - path) + 1);

        if (is_canonical(slash + 1) && is_same_file(root, parent))
            return slash + 1;
    }
    return NULL;
}

static const char *name_of_input(const struct compiler *compiler, const char *path)
{
    char folder[PATH_MAX];
    const char *real =
        realpath(path_folder(path), folder) ? path_join(folder, path_base(path)) : path;

    list_for_each (root, compiler->include_path) {
        const char *name = name_below(root, path);

        if (name || (name = name_below(root, real)))
            return name;
    }
    return NULL;
}

/*
 * Like protoc, it takes a path on disk or a name on the include path. Returns the name. `*path`
 * becomes NULL for a file that is built in.
 */
static const char *identify_input(struct compiler *compiler, const char **path)
{
    const char *given = *path;
    const char *name = exists(given) ? name_of_input(compiler, given) : NULL;

    if (!name && is_canonical(given) && ((*path = locate(compiler, given)) || own_text(given)))
        return given;
    *path = given;
    if (!exists(given)) {
        struct stat status;

        report_error(&compiler->report, NOWHERE, "cannot read %s: %s%s", given,
                     strerror(stat(given, &status) ? errno : EISDIR),
                     is_well_known(given) ? well_known_hint : "");
        return NULL;
    }
    if (!name && compiler->include_path_is_default) {
        list_add(compiler->include_path, path_folder(given));
        name = path_base(given);
    }
    if (!name) {
        report_error(&compiler->report, NOWHERE, "%s is in none of the -I folders; add -I %s",
                     given, path_folder(given));
        return NULL;
    }
    const char *found = locate(compiler, name);
    if (found && !is_same_file(found, given)) {
        report_error(&compiler->report, NOWHERE,
                     "%s is hidden by %s, which an import of \"%s\" finds first; reorder the -I "
                     "folders",
                     given, found, name);
        return NULL;
    }
    return name;
}

struct file *load_input(struct compiler *compiler, const char *path)
{
    const char *name = identify_input(compiler, &path);

    if (!name)
        return NULL;
    if (!can_be_included(name)) {
        report_error(&compiler->report, NOWHERE, "C cannot #include a file named like %s", path);
        return NULL;
    }
    struct file *known = table_get(&compiler->files_by_name, NULL, name);
    return known ? known : load(compiler, name, path, NOWHERE);
}

static void add_folders(struct compiler *compiler, const char *folders)
{
    while (*(folders += strspn(folders, ":"))) {
        const char *folder = copy_text(folders, strcspn(folders, ":"));

        if (access(folder, F_OK))
            report_warning(&compiler->report, NOWHERE, "-I %s: there is no such folder", folder);
        list_add(compiler->include_path, folder);
        folders += strlen(folder);
    }
}

file_list load_inputs(struct compiler *compiler, string_list include_options, string_list paths)
{
    file_list inputs = {0};
    struct table named = {0};

    list_for_each (folders, include_options)
        add_folders(compiler, folders);
    compiler->include_path_is_default = !compiler->include_path.count;
    if (compiler->include_path_is_default)
        list_add(compiler->include_path, ".");
    list_for_each (path, paths) {
        struct file *file = load_input(compiler, path);

        if (file && !table_add(&named, file, "", file))
            list_add(inputs, file);
    }
    return inputs;
}
