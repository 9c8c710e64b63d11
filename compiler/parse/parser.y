/*
 * The grammar of proto2, proto3 and editions at once; later phases refuse what a syntax lacks.
 * A body's value is the declaration being filled, so that no scope is kept beside the stack.
 */
%require "3.6"
%define api.pure full
%define api.location.type {struct span}
%define api.value.type union
%define parse.error custom
%define parse.lac full
%locations
%expect 0
%param {void *scanner}
%parse-param {struct parser *parser}

%code requires {
#include "parse/parse.h"
}

%code provides {
int yylex(YYSTYPE *value, YYLTYPE *at, void *scanner);
}

%code {
#define YYLLOC_DEFAULT(span, parts, count) \
    ((span) = (count) ? span_join(YYRHSLOC(parts, 1), YYRHSLOC(parts, count)) : YYRHSLOC(parts, 0))

static void yyerror(const YYLTYPE *at, void *scanner, struct parser *parser, const char *message);
static int skip_statement(struct parser *parser, const struct decl *body, int token);

/* Goes on with the next statement of `body`. */
#define RECOVER(body) \
    do { \
        yychar = skip_statement(parser, body, yychar); \
        if (yychar == YYEOF) \
            YYABORT; \
        YY_LAC_DISCARD("recovery"); \
        yyerrok; \
    } while (0)
}

%token NAME "a name"
%token <struct value *> INTEGER "an integer" REAL "a number" STRING "a string"
%token EDITION "'edition'" ENUM "'enum'" EXTEND "'extend'" EXTENSIONS "'extensions'"
%token GROUP "'group'" IMPORT "'import'" MAP "'map'" MAX "'max'" MESSAGE "'message'"
%token ONEOF "'oneof'" OPTION "'option'" OPTIONAL "'optional'" PACKAGE "'package'"
%token PUBLIC "'public'" REPEATED "'repeated'" REQUIRED "'required'" RESERVED "'reserved'"
%token RETURNS "'returns'" RPC "'rpc'" SERVICE "'service'" STREAM "'stream'" SYNTAX "'syntax'"
%token TO "'to'" WEAK "'weak'"

%type <struct word> name dotted_name type_name field_type unusual_type payload_type extension_name
%type <struct word> labelled_type
%type <struct decl *> message message_body field any_field labelled_field bare_field unusual_field
%type <struct decl *> oneof oneof_body extend extend_body reserved reserved_names
%type <struct decl *> enumeration enum_body enum_value
%type <struct decl *> service service_body method method_head method_body
%type <struct value *> value scalar string integer message_value members open_brace open_angle
%type <struct value *> list items reserved_name
%type <struct option *> option option_name assignment member member_name
%type <option_list> options assignments
%type <struct range *> range
%type <range_list> ranges
%type <struct payload> payload
%type <enum label> label
%type <enum import_kind> import_kind

%%

file
    : %empty
    | file statement                { parser->has_statement = true; }
    | file error                    { RECOVER(&parser->file->decl); }
    ;

statement
    : SYNTAX '=' string ';'         { parse_syntax(parser, false, $3); }
    | EDITION '=' string ';'        { parse_syntax(parser, true, $3); }
    | PACKAGE dotted_name ';'       { parse_package(parser, $2); }
    | IMPORT import_kind string ';' { parse_import(parser, $2, $3); }
    | option                        { list_add(parser->file->decl.options, $1); }
    | message                       { decl_add(&parser->file->decl, $1); }
    | enumeration                   { decl_add(&parser->file->decl, $1); }
    | service                       { decl_add(&parser->file->decl, $1); }
    | extend                        { decl_add(&parser->file->decl, $1); }
    | ';'
    ;

import_kind
    : %empty                        { $$ = IMPORT_PLAIN; }
    | PUBLIC                        { $$ = IMPORT_PUBLIC; }
    | WEAK                          { $$ = IMPORT_WEAK; }
    ;

/* Names. No word is reserved, but one that can start a statement there is taken to do so. */

plain_word
    : NAME | EDITION | IMPORT | MAP | MAX | PACKAGE | PUBLIC | RETURNS | RPC | SERVICE | SYNTAX | TO
    | WEAK
    ;
block_word:  ENUM | EXTEND | EXTENSIONS | MESSAGE | ONEOF ;
label_word:  OPTIONAL | REPEATED | REQUIRED ;
word:        plain_word | block_word | label_word | GROUP | OPTION | RESERVED | STREAM ;

name: word                          { $$ = parse_word(parser, @1); } ;

dotted_name
    : name
    | dotted_name '.' name          { $$ = parse_join(parser, $1, '.', $3); }
    ;

type_name
    : dotted_name
    | '.' dotted_name               { $$ = parse_join(parser, (struct word){"", @1}, '.', $2); }
    ;

field_type
    : plain_word                    { $$ = parse_word(parser, @1); }
    | STREAM                        { $$ = parse_word(parser, @1); }
    | '.' name                      { $$ = parse_join(parser, (struct word){"", @1}, '.', $2); }
    | field_type '.' name           { $$ = parse_join(parser, $1, '.', $3); }
    ;

/* What can name a type only where messages and the like cannot be declared. */
unusual_type
    : block_word                    { $$ = parse_word(parser, @1); }
    | RESERVED                      { $$ = parse_word(parser, @1); }
    | unusual_type '.' name         { $$ = parse_join(parser, $1, '.', $3); }
    ;

/* What can name a type only after a label. */
labelled_type
    : label_word                    { $$ = parse_word(parser, @1); }
    | OPTION                        { $$ = parse_word(parser, @1); }
    | labelled_type '.' name        { $$ = parse_join(parser, $1, '.', $3); }
    ;

/* Options, whose `{...}` values are in protobuf's text format. */

option: OPTION assignment ';'       { $$ = $2; } ;

options
    : %empty                        { $$ = (option_list){0}; }
    | '[' assignments ']'           { $$ = $2; }
    ;

assignments
    : assignment                    { $$ = (option_list){0}; list_add($$, $1); }
    | assignments ',' assignment    { $$ = $1; list_add($$, $3); }
    ;

assignment: option_name '=' value   { $$ = $1; $$->value = $3; } ;

option_name
    : name                          { $$ = parse_option_part(NULL, $1, false); }
    | '(' type_name ')'             { $$ = parse_option_part(NULL, $2, true); }
    | option_name '.' name          { $$ = parse_option_part($1, $3, false); }
    | option_name '.' '(' type_name ')' { $$ = parse_option_part($1, $4, true); }
    ;

value: scalar | message_value ;

scalar
    : string
    | integer
    | REAL
    | name                          { $$ = literal_word($1); }
    | '-' REAL                      { $$ = $2; $$->negative = true; $$->at = @$; }
    | '-' name                      { $$ = literal_word($2); $$->negative = true; $$->at = @$; }
    ;

string
    : STRING
    | string STRING
        { $$ = $1; $$->at = @$; text_append(&$$->text, $2->text.data, $2->text.size); }
    ;

integer
    : INTEGER
    | '-' INTEGER                   { $$ = $2; $$->negative = true; $$->at = @$; }
    ;

message_value
    : open_brace members '}'        { $$ = $1; $$->members = $2->members; parser->value_depth--; }
    | open_angle members '>'        { $$ = $1; $$->members = $2->members; parser->value_depth--; }
    ;

open_brace
    : '{'
        { $$ = parse_compound(VALUE_MESSAGE, @1); parse_nest(parser, &parser->value_depth, @1); }
    ;
open_angle
    : '<'
        { $$ = parse_compound(VALUE_MESSAGE, @1); parse_nest(parser, &parser->value_depth, @1); }
    ;

members
    : %empty                        { $$ = parse_compound(VALUE_MESSAGE, @$); }
    | members member separator      { $$ = $1; list_add($$->members, $2); }
    ;

separator: %empty | ',' | ';' ;

member
    : member_name ':' value         { $$ = $1; $$->value = $3; }
    | member_name ':' list          { $$ = $1; $$->value = $3; }
    | member_name message_value     { $$ = $1; $$->value = $2; }
    | member_name list              { $$ = $1; $$->value = $2; }
    ;

member_name
    : name                          { $$ = parse_option_part(NULL, $1, false); }
    | '[' extension_name ']'        { $$ = parse_option_part(NULL, $2, true); }
    ;

extension_name
    : dotted_name
    | extension_name '/' dotted_name { $$ = parse_join(parser, $1, '/', $3); }
    ;

list
    : '[' ']'                       { $$ = parse_compound(VALUE_LIST, @$); }
    | '[' items ']'                 { $$ = $2; $$->at = @$; }
    ;

items
    : value
        { $$ = parse_compound(VALUE_LIST, @$); list_add($$->items, $1); }
    | items ',' value               { $$ = $1; list_add($$->items, $3); }
    ;

/* Messages. */

message
    : MESSAGE name message_body '}' { $$ = parse_name($3, $2, @1); }
    ;

message_body
    : '{'
        { $$ = parse_open(parser, DECL_MESSAGE, (struct word){"", @1}, @1); }
    | message_body field            { $$ = $1; decl_add($$, $2); }
    | message_body message          { $$ = $1; decl_add($$, $2); }
    | message_body enumeration      { $$ = $1; decl_add($$, $2); }
    | message_body oneof            { $$ = $1; decl_add($$, $2); }
    | message_body extend           { $$ = $1; decl_add($$, $2); }
    | message_body option           { $$ = $1; list_add($$->options, $2); }
    | message_body reserved         { $$ = $1; parse_reserved($$, $2); }
    | message_body EXTENSIONS ranges options ';' { $$ = $1; parse_extensions($$, $3, $4, @2); }
    | message_body ';'
    | message_body error            { $$ = $1; RECOVER($$); }
    ;

field
    : bare_field
    | label labelled_field          { $$ = parse_label($2, $1, @1); }
    ;

/* Where only fields can be declared. */
any_field
    : field
    | unusual_field
    ;

labelled_field
    : bare_field
    | unusual_field
    | labelled_type name '=' integer options ';'
        { $$ = parse_field(field_new($1, $2, $4), $5, @$); }
    ;

label
    : OPTIONAL                      { $$ = LABEL_OPTIONAL; }
    | REQUIRED                      { $$ = LABEL_REQUIRED; }
    | REPEATED                      { $$ = LABEL_REPEATED; }
    ;

bare_field
    : field_type name '=' integer options ';'
        { $$ = parse_field(field_new($1, $2, $4), $5, @$); }
    | MAP '<' type_name ',' type_name '>' name '=' integer options ';'
        { $$ = parse_field(map_new($3, $5, $7, $9), $10, @$); }
    | GROUP name '=' integer options message_body '}'
        { $$ = parse_field(group_new(parse_name($6, $2, @1), $4), $5, $6->head); }
    ;

unusual_field
    : unusual_type name '=' integer options ';'
        { $$ = parse_field(field_new($1, $2, $4), $5, @$); }
    ;

oneof: oneof_body '}' ;

oneof_body
    : ONEOF name '{'                { $$ = parse_open(parser, DECL_ONEOF, $2, @$); }
    | oneof_body any_field          { $$ = $1; decl_add($$, $2); }
    | oneof_body option             { $$ = $1; list_add($$->options, $2); }
    | oneof_body error              { $$ = $1; RECOVER($$); }
    ;

extend: extend_body '}' ;

extend_body
    : EXTEND type_name '{'          { $$ = parse_open(parser, DECL_EXTEND, $2, @$); }
    | extend_body any_field         { $$ = $1; decl_add($$, $2); }
    | extend_body error             { $$ = $1; RECOVER($$); }
    ;

/* A holder of the numbers or the names. */
reserved
    : RESERVED ranges ';'           { $$ = NEW(struct decl); $$->ranges = $2; }
    | RESERVED reserved_names ';'   { $$ = $2; }
    ;

reserved_names
    : reserved_name                 { $$ = NEW(struct decl); list_add($$->reserved_names, $1); }
    | reserved_names ',' reserved_name { $$ = $1; list_add($$->reserved_names, $3); }
    ;

reserved_name
    : string
    | name                          { $$ = literal_word($1); }
    ;

ranges
    : range                         { $$ = (range_list){0}; list_add($$, $1); }
    | ranges ',' range              { $$ = $1; list_add($$, $3); }
    ;

range
    : integer                       { $$ = parse_range($1, $1, @$); }
    | integer TO integer            { $$ = parse_range($1, $3, @$); }
    | integer TO MAX                { $$ = parse_range($1, NULL, @$); }
    ;

/* Enums. */

enumeration: enum_body '}' ;

enum_body
    : ENUM name '{'                 { $$ = parse_open(parser, DECL_ENUM, $2, @$); }
    | enum_body enum_value          { $$ = $1; decl_add($$, $2); }
    | enum_body option              { $$ = $1; list_add($$->options, $2); }
    | enum_body reserved            { $$ = $1; parse_reserved($$, $2); }
    | enum_body ';'
    | enum_body error               { $$ = $1; RECOVER($$); }
    ;

enum_value
    : value_word '=' integer options ';'
        { $$ = parse_enum_value(parse_word(parser, @1), $3, $4, @$); }
    ;

value_word: plain_word | block_word | label_word | GROUP | STREAM ;

/* Services. */

service: service_body '}' ;

service_body
    : SERVICE name '{'              { $$ = parse_open(parser, DECL_SERVICE, $2, @$); }
    | service_body method           { $$ = $1; decl_add($$, $2); }
    | service_body option           { $$ = $1; list_add($$->options, $2); }
    | service_body ';'
    | service_body error            { $$ = $1; RECOVER($$); }
    ;

method
    : method_head ';'               { $$ = $1; $$->head = @$; }
    | method_body '}'               { $$ = $1; AS(method, $$)->has_body = true; }
    ;

method_head
    : RPC name '(' payload ')' RETURNS '(' payload ')'
        {
            $$ = decl_new(DECL_METHOD, $2);
            AS(method, $$)->request = $4;
            AS(method, $$)->reply = $8;
        }
    ;

method_body
    : method_head '{'               { $$ = $1; $$->head = @$; $$->depth = parser->depth; }
    | method_body option            { $$ = $1; list_add($$->options, $2); }
    | method_body ';'
    | method_body error             { $$ = $1; RECOVER($$); }
    ;

payload
    : payload_type                  { $$ = (struct payload){.type_name = $1}; }
    | STREAM type_name              { $$ = (struct payload){.type_name = $2, .streams = true}; }
    ;

payload_type
    : payload_word                  { $$ = parse_word(parser, @1); }
    | '.' name                      { $$ = parse_join(parser, (struct word){"", @1}, '.', $2); }
    | payload_type '.' name         { $$ = parse_join(parser, $1, '.', $3); }
    ;

payload_word: plain_word | block_word | label_word | OPTION | RESERVED ;

%%

static void yyerror(const YYLTYPE *at, void *scanner, struct parser *parser, const char *message)
{
    (void)scanner;
    report_error(parser->report, *at, "%s", message);
}

static bool is_keyword(yysymbol_kind_t symbol)
{
    return symbol >= YYSYMBOL_EDITION && symbol <= YYSYMBOL_WEAK;
}

static int yyreport_syntax_error(const yypcontext_t *context, void *scanner, struct parser *parser)
{
    yysymbol_kind_t symbols[YYNTOKENS];
    const char *names[YYNTOKENS];
    int count = yypcontext_expected_tokens(context, symbols, YYNTOKENS);
    size_t named = 0;
    bool any_name = false;

    (void)scanner;
    for (int i = 0; i < count; i++)
        any_name |= symbols[i] == YYSYMBOL_NAME;
    /* Where a name will do, the keywords that are also names go without saying. */
    for (int i = 0; i < count; i++) {
        if (symbols[i] != YYSYMBOL_YYEOF && !(any_name && is_keyword(symbols[i])))
            names[named++] = yysymbol_name(symbols[i]);
    }
    parse_unexpected(parser, names, named);
    return 0;
}

/*
 * Drops tokens, starting with `token`, to the end of the broken statement. Returns the one to go on
 * with: none, the `}` that closes `body`, or the end of the file.
 */
static int skip_statement(struct parser *parser, const struct decl *body, int token)
{
    YYSTYPE value;
    YYLTYPE at;

    parser->value_depth = 0;
    for (; token != YYEOF; token = yylex(&value, &at, parser->scanner)) {
        if (token == '}' && parser->depth < body->depth)
            return token;
        if ((token == ';' || token == '}') && parser->depth == body->depth)
            return YYEMPTY;
    }
    return YYEOF;
}
