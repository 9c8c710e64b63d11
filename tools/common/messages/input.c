#include "common/messages/input.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/cli/fail.h"

void input_open(struct input *input, const char *argument)
{
    bool is_piped = strcmp(argument, "-") == 0;

    input->fd = is_piped ? STDIN_FILENO : -1;
    input->text = argument;
    input->size = is_piped ? 0 : strlen(argument);
    input->path = NULL;
    input->line = 1;
    if (!input->parser) {
        input->parser = must(json_tokener_new_ex(SHUNT_MAX_DEPTH));
        input->string_parser = must(json_tokener_new());
    }
    json_tokener_set_flags(input->parser, JSON_TOKENER_STRICT | JSON_TOKENER_ALLOW_TRAILING_CHARS);
}

void input_open_file(struct input *input, const char *path)
{
    input_open(input, "");
    input->path = path;
    input->fd = open(path, O_RDONLY | O_CLOEXEC);
    if (input->fd < 0)
        fail_with_errno(EXIT_USAGE, "cannot read", path);
}

static const char *name_of(const struct input *input)
{
    return input->path ? input->path : "the JSON";
}

static void advance(struct input *input, size_t count)
{
    for (; count > 0; count--, input->size--)
        input->line += *input->text++ == '\n';
}

/* False at the end. */
static bool fill(struct input *input)
{
    while (input->size == 0 && input->fd >= 0) {
        ssize_t size = read(input->fd, input->buffer, sizeof input->buffer);

        if (size < 0 && errno != EINTR)
            fail_with_errno(EXIT_FAILURE, "cannot read",
                            input->path ? input->path : "standard input");
        input->fd = size == 0 ? -1 : input->fd;
        input->text = input->buffer;
        input->size = size > 0 ? (size_t)size : 0;
    }
    return input->size > 0;
}

/* Passes over blanks, and at the start a byte order mark. False at the end. */
static bool find_value(struct input *input)
{
    if (!input->has_begun && fill(input) && input->size >= 2 &&
        (uint8_t)input->text[0] + (uint8_t)input->text[1] == 0xff + 0xfe)
        fail(EXIT_USAGE, "%s is in UTF-16; save it as UTF-8", name_of(input));
    while (fill(input) && *input->text &&
           strchr(input->has_begun ? " \t\r\n" : " \t\r\n\xef\xbb\xbf", *input->text))
        advance(input, 1);
    input->has_begun = true;
    return input->size > 0;
}

/* ---- The parser is fed piece by piece, to mend or refuse what it would change silently. ---- */

enum {
    HIGH_SURROGATES = 0xd800,
    LOW_SURROGATES = 0xdc00,
    SURROGATE_BITS = 0x3ff,
    SAFE_DIGITS = 18, /* an integer with no more fits 64 bits */
    NUMERAL_MAX = 2000,
};

/* A line that was cut short shows only on the next one. */
static _Noreturn void refuse_text(const struct input *input, const char *why)
{
    char start[60] = "";

    if (input->value_line != input->line)
        snprintf(start, sizeof start, " (the value starts on line %zu)", input->value_line);
    fail(EXIT_USAGE, "%s is malformed on line %zu: %s%s", name_of(input), input->line, why, start);
}

static bool is_among(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool wants_more(const struct input *input)
{
    return input->state == json_tokener_continue;
}

static char peek(struct input *input)
{
    if (!fill(input))
        refuse_text(input, json_tokener_error_desc(json_tokener_error_parse_eof));
    return *input->text;
}

static char take(struct input *input)
{
    char c = peek(input);

    advance(input, 1);
    return c;
}

static void feed(struct input *input, const char *text, size_t size)
{
    input->value = json_tokener_parse_ex(input->parser, text, (int)size);
    input->state = json_tokener_get_error(input->parser);
}

static void feed_in_string(struct input *input, const char *text, size_t size)
{
    feed(input, text, size);
    input->string = json_tokener_parse_ex(input->string_parser, text, (int)size);
}

/* Up to a quote, an escape or the end of what has been read. */
static void feed_plain_text(struct input *input)
{
    size_t size = 0;

    for (; size < input->size && !is_among(input->text[size], "\"\\"); size++)
        if ((uint8_t)input->text[size] < ' ')
            refuse_text(input, "a control character in a string must be escaped, as in \\t or \\n");
    feed_in_string(input, input->text, size);
    advance(input, size);
}

static unsigned take_code_unit(struct input *input)
{
    char digits[5] = "";

    for (size_t i = 0; i < 4; i++) {
        digits[i] = take(input);
        if (!isxdigit((unsigned char)digits[i]))
            refuse_text(input, "\\u takes four hexadecimal digits");
    }
    return (unsigned)strtoul(digits, NULL, 16);
}

static bool is_surrogate(unsigned unit, unsigned half)
{
    return (unit & ~(unsigned)SURROGATE_BITS) == half;
}

/* json-c 0.16 turns some valid pairs into U+FFFD, as it does every lone half. */
static void feed_surrogate_pair(struct input *input, unsigned high)
{
    bool has_second =
        is_surrogate(high, HIGH_SURROGATES) && take(input) == '\\' && take(input) == 'u';
    unsigned low = has_second ? take_code_unit(input) : 0;

    if (!is_surrogate(low, LOW_SURROGATES))
        refuse_text(input, "a surrogate (\\ud800 to \\udfff) lacks its other half");

    unsigned point = 0x10000 + ((high & SURROGATE_BITS) << 10 | (low & SURROGATE_BITS));
    const uint8_t utf8[] = {(uint8_t)(0xf0 | point >> 18), (uint8_t)(0x80 | (point >> 12 & 0x3f)),
                            (uint8_t)(0x80 | (point >> 6 & 0x3f)),
                            (uint8_t)(0x80 | (point & 0x3f))};
    feed_in_string(input, (const char *)utf8, sizeof utf8);
}

static void feed_escape(struct input *input)
{
    char escape[16] = {take(input)};

    escape[1] = take(input);
    if (escape[1] != 'u') {
        feed_in_string(input, escape, 2);
        return;
    }

    unsigned unit = take_code_unit(input);
    if (is_surrogate(unit, HIGH_SURROGATES) || is_surrogate(unit, LOW_SURROGATES))
        feed_surrogate_pair(input, unit);
    else
        feed_in_string(input, escape, (size_t)snprintf(escape, sizeof escape, "\\u%04x", unit));
}

/* json-c cuts a key short at a NUL, and keeps only the last value of a key. */
static void check_key(const struct input *input)
{
    json_object *keys = input->keys[input->depth - 1];
    const char *key = json_object_get_string(must(input->string));

    if (strlen(key) != (size_t)json_object_get_string_len(input->string))
        fail(EXIT_USAGE, "a key on line %zu of %s has a NUL, which cannot be sent", input->line,
             name_of(input));
    if (json_object_object_get_ex(keys, key, NULL))
        fail(EXIT_USAGE, "the key \"%.80s\" on line %zu of %s is given already",
             printable(shunt_str_of(key)), input->line, name_of(input));
    json_set(keys, key, NULL);
}

static void feed_string(struct input *input)
{
    json_tokener_reset(input->string_parser);
    feed_in_string(input, (char[]){take(input)}, 1);
    while (wants_more(input) && peek(input) != '"') {
        if (peek(input) == '\\')
            feed_escape(input);
        else
            feed_plain_text(input);
    }
    if (wants_more(input))
        feed_in_string(input, (char[]){take(input)}, 1);
    if (wants_more(input) && input->depth > 0 && find_value(input) && peek(input) == ':')
        check_key(input);
    json_object_put(input->string);
    input->string = NULL;
}

/* NULL if there are none, or `text` is NULL. */
static const char *skip_digits(const char *text)
{
    return text && isdigit((unsigned char)*text) ? text + strspn(text, "0123456789") : NULL;
}

bool is_json_numeral(const char *text)
{
    text += *text == '-';
    text = *text == '0' ? text + 1 : skip_digits(text);
    if (text && *text == '.')
        text = skip_digits(text + 1);
    if (text && is_among(*text, "eE"))
        text = skip_digits(text + 1 + is_among(text[1], "+-"));
    return text && !*text;
}

/* json-c clamps a long integer and drops the sign of -0, but keeps the digits of a fraction. */
static void feed_number(struct input *input)
{
    char numeral[NUMERAL_MAX + sizeof ".0 "];
    size_t size = 0;

    while (fill(input) && is_among(peek(input), "0123456789+-.eE")) {
        if (size == NUMERAL_MAX)
            refuse_text(input, "a number is too long");
        numeral[size++] = take(input);
    }
    numeral[size] = '\0';
    if (!is_json_numeral(numeral))
        refuse_text(input, "a number is written as 0, -12, 0.5 or 1e3");

    bool needs_fraction =
        (size > SAFE_DIGITS && !strpbrk(numeral, ".eE")) || strcmp(numeral, "-0") == 0;
    const char *end = stpcpy(numeral + size, needs_fraction ? ".0 " : " ");
    feed(input, numeral, (size_t)(end - numeral));
}

/* json-c would also take NaN and Infinity. */
static void feed_word(struct input *input)
{
    char word[8] = "";

    for (size_t size = 0; size < 6 && fill(input) && isalpha((unsigned char)peek(input)); size++)
        word[size] = take(input);
    if (strcmp(word, "true") != 0 && strcmp(word, "false") != 0 && strcmp(word, "null") != 0)
        refuse_text(input, "any word but true, false and null takes double quotes");
    feed(input, word, (size_t)(stpcpy(word + strlen(word), " ") - word));
}

static const char *why_unexpected(char c)
{
    if (is_among(c, "/#"))
        return "JSON has no comments";
    if (c == ',')
        return "a comma is out of place";
    if (is_among(c, "]}"))
        return "a value is missing before a closing bracket; is a comma left over?";
    return json_tokener_error_desc(json_tokener_error_parse_unexpected);
}

static void feed_punctuation(struct input *input)
{
    char c = peek(input);

    if (!is_among(c, "{}[]:, \t\r\n"))
        refuse_text(input, why_unexpected(c));
    feed(input, &c, 1);
    if (input->state == json_tokener_error_parse_unexpected)
        refuse_text(input, why_unexpected(c));
    if (!wants_more(input) && input->state != json_tokener_success)
        return;
    advance(input, 1);
    if (c == '{') /* the parser limits the depth */
        input->keys[input->depth++] = must(json_object_new_object());
    else if (c == '}')
        json_object_put(input->keys[--input->depth]);
}

static void feed_piece(struct input *input)
{
    char c = peek(input);

    if (c == '"')
        feed_string(input);
    else if (c == '\'')
        refuse_text(input, "strings and keys take double quotes");
    else if (is_among(c, "0123456789+-."))
        feed_number(input);
    else if (isalpha((unsigned char)c))
        feed_word(input);
    else
        feed_punctuation(input);
}

bool input_next(struct input *input, json_object **value)
{
    if (!find_value(input))
        return false;
    input->value_line = input->line;
    json_tokener_reset(input->parser);
    input->state = json_tokener_continue;
    while (wants_more(input))
        feed_piece(input);
    if (input->state != json_tokener_success)
        refuse_text(input, json_tokener_error_desc(input->state));
    *value = input->value;
    return true;
}
