/* shuntc: from .proto files to C. compiler.h lists the phases. */
#include <stdio.h>

#include "emit/emit.h"
#include "flags.h"
#include "output.h"

static void mark_bulk(struct compiler *compiler, const char *name)
{
    struct decl *found = symbols_find(compiler, &compiler->root, name + (name[0] == '.'));
    struct guess guess = {.word = name};

    if (found && found->kind == DECL_FIELD) {
        AS(field, found)->is_bulk = true;
        check_bulk(compiler, AS(field, found));
        return;
    }
    list_for_each (file, compiler->files) {
        decl_for_each (decl, DECL_FIELD, file->decls) {
            if (ends_with(decl->full_name, format(".%s", name)))
                guess.best = decl->full_name;
            guess_offer(&guess, decl->full_name);
        }
    }
    report_error(&compiler->report, NOWHERE, "--bulk: there is no field '%s'%s", name,
                 guess_hint(&guess));
}

static void want(struct file *file, bool with_imports)
{
    if (file->is_wanted)
        return;
    file->is_wanted = true;
    for (size_t i = 0; with_imports && i < file->uses.count; i++)
        want(file->uses.items[i], true);
}

static struct output *add_output(output_list *outputs, const struct flags *flags,
                                 const struct file *file, const char *ending)
{
    return output_add(outputs, path_join(flags->out, output_name(file, ending)));
}

static void add_skeletons(struct compiler *compiler, const struct flags *flags, file_list inputs,
                          output_list *outputs)
{
    size_t before = outputs->count;

    list_for_each (file, inputs) {
        if (!file_has_services(file))
            continue;
        struct output *output = add_output(outputs, flags, file, ".server.c");
        output->keep_existing = true;
        emit_skeleton(&output->text, file);
    }
    if (outputs->count == before)
        report_warning(&compiler->report, NOWHERE, "--skeleton: there is no service to serve");
}

static void add_make_word(struct text *out, const char *path)
{
    for (; *path; path++) {
        if (strchr(" \t#:$", *path))
            text_add_char(out, *path == '$' ? '$' : '\\');
        text_add_char(out, *path);
    }
}

/* Each input is also a target with no recipe, so that make survives its removal. */
static struct text make_rule(const struct compiler *compiler, output_list targets)
{
    struct text rule = {0}, inputs = {0};

    list_for_each (target, targets) {
        text_add(&rule, rule.size ? " " : "");
        add_make_word(&rule, target->path);
    }
    text_add(&rule, ":");
    list_for_each (file, compiler->files) {
        if (file->is_built_in)
            continue;
        text_add(&rule, " \\\n  ");
        add_make_word(&rule, file->source->path);
        add_make_word(&inputs, file->source->path);
        text_add(&inputs, ":\n");
    }
    text_printf(&rule, "\n\n%s", text_string(&inputs));
    return rule;
}

static output_list generate(struct compiler *compiler, const struct flags *flags, file_list inputs)
{
    output_list outputs = {0};
    file_list described = {0};

    list_for_each (file, compiler->files) {
        if (file->is_wanted || flags->with_imports)
            list_add(described, file);
        if (file->is_wanted && flags->out) {
            emit_header(&add_output(&outputs, flags, file, ".shunt.h")->text, file);
            emit_source(&add_output(&outputs, flags, file, ".shunt.c")->text, file);
        }
    }
    if (flags->descriptor_set)
        emit_descriptor_set(&output_add(&outputs, flags->descriptor_set)->text, described);
    if (flags->depfile) {
        struct text rule = make_rule(compiler, outputs);

        output_add(&outputs, flags->depfile)->text = rule;
    }
    if (flags->skeleton)
        add_skeletons(compiler, flags, inputs, &outputs);
    return outputs;
}

int main(int argc, char **argv)
{
    struct flags flags = flags_parse(argc, argv);
    struct compiler compiler = {.root.kind = DECL_PACKAGE,
                                .needs_every_import = flags.descriptor_set && flags.with_imports};
    file_list inputs = load_inputs(&compiler, flags.include_path, flags.inputs);

    list_for_each (file, inputs)
        want(file, flags.with_imports);
    if (report_is_full(&compiler.report))
        fprintf(stderr, "shuntc: note: only the first %d errors are shown\n", LIMIT_ERRORS);
    if (compiler.report.errors)
        return 1;
    list_for_each (name, flags.bulk_fields)
        mark_bulk(&compiler, name);
    if (flags.out && !compiler.report.errors) {
        shapes_compute(&compiler);
        names_assign(&compiler);
    }
    if (compiler.report.errors)
        return 1;
    return !output_write(&compiler.report, generate(&compiler, &flags, inputs));
}
