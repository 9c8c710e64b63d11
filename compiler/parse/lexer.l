/* Tokens. Comments are only noted here; comments.c gives them to their declarations. */
%option reentrant bison-bridge bison-locations extra-type="struct parser *"
%option 8bit never-interactive noyywrap nodefault noinput nounput warn

%{
#include "parse/parse.h"

#include "parser.tab.h"

#define YY_DECL static int scan(YYSTYPE *yylval_param, YYLTYPE *yylloc_param, yyscan_t yyscanner)

#define YY_USER_ACTION \
    *yylloc = (struct span){yyextra->file->source, yyextra->offset, \
                            yyextra->offset + (uint32_t)yyleng}; \
    yyextra->offset = yylloc->end;

static void note_comment(struct parser *parser, struct span at)
{
    struct span *comment = NEW(struct span);

    *comment = at;
    list_add(parser->file->comments, comment);
}

/* The parser recovers from YYerror without a message of its own. */
#define REFUSE(...) (report_error(yyextra->report, *yylloc, __VA_ARGS__), YYerror)
%}

WORD        [A-Za-z_][A-Za-z0-9_]*
INTEGER     [0-9]+|0[xX][0-9A-Fa-f]+
EXPONENT    [eE][+-]?[0-9]+
REAL        ([0-9]+"."[0-9]*|"."[0-9]+){EXPONENT}?|[0-9]+{EXPONENT}
IN_DOUBLE   \"([^"\\\n]|\\[^\n])*
IN_SINGLE   '([^'\\\n]|\\[^\n])*
IN_COMMENT  "/*"([^*]|"*"+[^*/])*"*"*

%%

[ \t\r\n\v\f]+          ;
"//"[^\n]*              note_comment(yyextra, *yylloc);
{IN_COMMENT}"*/"        note_comment(yyextra, *yylloc);
{IN_COMMENT}            {
                            yyextra->stopped = true;
                            yylloc->end = yylloc->begin + 2;
                            return REFUSE("this comment never ends");
                        }

edition                 return EDITION;
enum                    return ENUM;
extend                  return EXTEND;
extensions              return EXTENSIONS;
group                   return GROUP;
import                  return IMPORT;
map                     return MAP;
max                     return MAX;
message                 return MESSAGE;
oneof                   return ONEOF;
option                  return OPTION;
optional                return OPTIONAL;
package                 return PACKAGE;
public                  return PUBLIC;
repeated                return REPEATED;
required                return REQUIRED;
reserved                return RESERVED;
returns                 return RETURNS;
rpc                     return RPC;
service                 return SERVICE;
stream                  return STREAM;
syntax                  return SYNTAX;
to                      return TO;
weak                    return WEAK;
{WORD}                  return NAME;

{INTEGER}               {
                            yylval->INTEGER = literal_integer(yyextra, yytext, *yylloc);
                            return INTEGER;
                        }
{REAL}                  { yylval->REAL = literal_real(yytext, *yylloc); return REAL; }
({INTEGER}|{REAL}){WORD} return REFUSE("this is neither a number nor a name");

{IN_DOUBLE}\"           |
{IN_SINGLE}'            { yylval->STRING = literal_string(yyextra, *yylloc); return STRING; }
{IN_DOUBLE}             |
{IN_SINGLE}             return REFUSE("this string does not end on its line");

"{"                     return parse_nest(yyextra, &yyextra->depth, *yylloc) ? '{' : YYerror;
"}"                     { yyextra->depth -= yyextra->depth > 0; return '}'; }
[-+;,.:=/()<>\[\]]      return yytext[0];

"#"[^\n]*               return REFUSE("comments start with // or /*, not with #");
\xe2\x80[\x98\x99\x9c\x9d] return REFUSE("this is a typographic quote; use \" or '");
\xc2\xa0                return REFUSE("this is a no-break space; use a plain one");
[\x80-\xff]+            return REFUSE("only comments and strings may hold non-ASCII text");
[!-~]                   return REFUSE("stray '%s'", yytext);
.                       return REFUSE("stray control character 0x%02x", yytext[0]);

%%

int yylex(YYSTYPE *value, YYLTYPE *at, yyscan_t scanner)
{
    struct parser *parser = yyget_extra(scanner);
    int token = YYEOF;

    if (!parser->stopped && !report_is_full(parser->report))
        token = scan(value, at, scanner);
    else
        parser->stopped = true;
    if (token == YYEOF)
        *at = (struct span){parser->file->source, parser->offset, parser->offset};
    parser->previous = parser->token;
    parser->token = *at;
    return token;
}
