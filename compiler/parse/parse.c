#include "parse/parse.h"

#include "parser.tab.h"

#include "lexer.yy.h"

bool parse_file(struct report *report, struct file *file)
{
    struct parser parser = {.report = report, .file = file};
    unsigned errors = report->errors;

    if (yylex_init_extra(&parser, &parser.scanner)) {
        report_error(report, NOWHERE, "out of memory");
        return false;
    }
    yy_scan_bytes(file->source->text, (int)file->source->size, parser.scanner);
    yyparse(parser.scanner, &parser);
    yylex_destroy(parser.scanner);
    return report->errors == errors;
}

static bool starts_a_line(const struct parser *parser)
{
    const char *gap = parser->file->source->text + parser->previous.end;

    return memchr(gap, '\n', parser->token.begin - parser->previous.end);
}

void parse_unexpected(struct parser *parser, const char *const *expected, size_t count)
{
    struct span at = parser->token;
    struct text wanted = {0};
    int size = at.end - at.begin < 40 ? (int)(at.end - at.begin) : 40;
    const char *token = copy_text(at.source->text + at.begin, (size_t)size);
    struct guess guess = {.word = format("'%s'", token)};
    bool wants_end = false;

    if (parser->stopped)
        return;
    for (size_t i = 0; i < count; i++) {
        text_printf(&wanted, "%s%s", i == 0 ? "" : i + 1 < count ? ", " : " or ", expected[i]);
        wants_end |= same(expected[i], "';'") && count <= 3;
        if (size > 2)
            guess_offer(&guess, expected[i]);
    }
    /* A missing semicolon belongs at the end of its own line. */
    if (parser->previous.source && (size == 0 || (wants_end && starts_a_line(parser))))
        at = (struct span){at.source, parser->previous.end, parser->previous.end};
    report_error(parser->report, at, "expected %s, found %s%s", text_string(&wanted),
                 size ? guess.word : "the end of the file",
                 guess.best ? format("; did you mean %s?", guess.best) : "");
}

bool parse_nest(struct parser *parser, unsigned *depth, struct span at)
{
    if (++*depth <= LIMIT_NESTING)
        return true;
    report_error(parser->report, at, "nested deeper than the limit of %d levels", LIMIT_NESTING);
    parser->stopped = true;
    return false;
}

static bool name_fits(struct parser *parser, size_t size, struct span at)
{
    if (size > LIMIT_NAME_LENGTH && !parser->stopped) {
        report_error(parser->report, at, "this name is longer than the limit of %d characters",
                     LIMIT_NAME_LENGTH);
        parser->stopped = true;
    }
    return size <= LIMIT_NAME_LENGTH;
}

struct word parse_word(struct parser *parser, struct span at)
{
    size_t size = at.end - at.begin;

    if (!name_fits(parser, size, at))
        size = 1;
    return (struct word){copy_text(at.source->text + at.begin, size), at};
}

struct word parse_join(struct parser *parser, struct word left, char separator, struct word right)
{
    struct span at = span_join(left.at, right.at);

    if (!name_fits(parser, strlen(left.text) + 1 + strlen(right.text), at))
        return left;
    return (struct word){format("%s%c%s", left.text, separator, right.text), at};
}

struct value *parse_compound(enum value_kind kind, struct span at)
{
    struct value *value = NEW(struct value);

    value->kind = kind;
    value->at = at;
    return value;
}

struct option *parse_option_part(struct option *option, struct word name, bool is_extension)
{
    struct option_part *part = NEW(struct option_part);

    if (!option) {
        option = NEW(struct option);
        option->at = name.at;
    }
    *part = (struct option_part){name, is_extension};
    list_add(option->path, part);
    option->at.end = name.at.end;
    return option;
}

struct range *parse_range(const struct value *first, const struct value *last, struct span at)
{
    struct range *range = NEW(struct range);

    range->first = value_integer(first);
    range->last = last ? value_integer(last) : 0;
    range->to_max = !last;
    range->at = at;
    return range;
}

struct decl *parse_open(struct parser *parser, enum decl_kind kind, struct word name,
                        struct span head)
{
    struct decl *decl = decl_new(kind, name);

    decl->head = head;
    decl->depth = parser->depth;
    return decl;
}

struct decl *parse_name(struct decl *message, struct word name, struct span keyword)
{
    message->name = name.text;
    message->at = name.at;
    message->head.begin = keyword.begin;
    return message;
}

struct decl *parse_field(struct field *field, option_list options, struct span head)
{
    field->decl.options = options;
    field->decl.head = head;
    return &field->decl;
}

struct decl *parse_enum_value(struct word name, const struct value *number, option_list options,
                              struct span head)
{
    struct enum_value *value = AS(enum_value, decl_new(DECL_ENUM_VALUE, name));

    value->number = value_integer(number);
    value->number_at = number->at;
    value->decl.options = options;
    value->decl.head = head;
    return &value->decl;
}

void parse_reserved(struct decl *decl, const struct decl *holder)
{
    list_for_each (range, holder->ranges)
        list_add(decl->ranges, range);
    list_for_each (name, holder->reserved_names)
        list_add(decl->reserved_names, name);
}

void parse_syntax(struct parser *parser, bool is_edition, const struct value *value)
{
    const char *name = text_string(&value->text);

    if (parser->has_statement)
        report_error(parser->report, value->at, "'%s' must be the first statement of the file",
                     is_edition ? "edition" : "syntax");
    else if (is_edition && same(name, "2023"))
        parser->file->syntax = SYNTAX_2023;
    else if (is_edition)
        report_error(parser->report, value->at, "the only supported edition is \"2023\"");
    else if (same(name, "proto3"))
        parser->file->syntax = SYNTAX_PROTO3;
    else if (!same(name, "proto2"))
        report_error(parser->report, value->at, "the syntax must be \"proto2\" or \"proto3\"");
}

void parse_package(struct parser *parser, struct word name)
{
    if (parser->file->package.text)
        report_error(parser->report, name.at, "this file already has a package, '%s'",
                     parser->file->package.text);
    else
        parser->file->package = name;
}

void parse_import(struct parser *parser, enum import_kind kind, const struct value *name)
{
    struct import *import = NEW(struct import);

    import->name = (struct word){text_string(&name->text), name->at};
    import->kind = kind;
    if (strlen(import->name.text) != name->text.size)
        report_error(parser->report, name->at, "a file's name cannot contain a NUL");
    list_add(parser->file->imports, import);
}

struct decl *parse_label(struct decl *field, enum label label, struct span at)
{
    AS(field, field)->label = label;
    AS(field, field)->label_at = at;
    field->head.begin = at.begin;
    return field;
}

void parse_extensions(struct decl *message, range_list ranges, option_list options, struct span at)
{
    struct decl *statement = decl_new(DECL_RANGE, (struct word){"extensions", at});

    statement->options = options;
    decl_add(message, statement);
    list_for_each (range, ranges) {
        range->statement = statement;
        list_add(message->ranges, range);
    }
}
