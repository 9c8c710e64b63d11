/* The values of number and string tokens. */
#include "parse/parse.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

struct value *literal_integer(struct parser *parser, const char *text, struct span at)
{
    struct value *value = parse_compound(VALUE_INTEGER, at);
    char *end;

    errno = 0;
    value->integer = strtoull(text, &end, 0);
    value->too_large = errno == ERANGE;
    value->real = value->too_large ? strtod(text, NULL) : (double)value->integer;
    if (*end)
        report_error(parser->report, at, "a number that starts with 0 is octal, and has no 8 or 9");
    return value;
}

struct value *literal_real(const char *text, struct span at)
{
    struct value *value = parse_compound(VALUE_REAL, at);

    value->real = strtod(text, NULL);
    return value;
}

struct value *literal_word(struct word word)
{
    struct value *value = parse_compound(VALUE_WORD, word.at);

    text_add(&value->text, word.text);
    return value;
}

/* Reads up to `most` digits. The closing quote stops it in time. Returns how many there were. */
static int read_digits(const char **at, uint32_t base, int most, uint32_t *number)
{
    int count = 0;

    for (*number = 0; count < most && isxdigit((unsigned char)**at); count++, ++*at) {
        int c = tolower((unsigned char)**at);
        uint32_t digit = (uint32_t)(isdigit(c) ? c - '0' : c - 'a' + 10);

        if (digit >= base)
            break;
        *number = *number * base + digit;
    }
    return count;
}

static bool read_unicode(const char **at, int digits, struct text *text)
{
    uint32_t code, low;

    if (read_digits(at, 16, digits, &code) != digits || code > 0x10ffff)
        return false;
    if (code >= 0xd800 && code < 0xdc00 && starts_with(*at, "\\u")) {
        const char *next = *at + 2;

        if (read_digits(&next, 16, 4, &low) == 4 && low >= 0xdc00 && low < 0xe000) {
            code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
            *at = next;
        }
    }
    text_add_utf8(text, code);
    return true;
}

/* `*at` is just past the backslash. */
static bool read_escape(const char **at, struct text *text)
{
    static const char letters[] = "abfnrtv\\?'\"", bytes[] = "\a\b\f\n\r\t\v\\?'\"";
    uint32_t number;

    if (read_digits(at, 8, 3, &number)) {
        text_add_char(text, (int)number);
        return true;
    }
    char letter = *(*at)++;
    const char *simple = letter ? strchr(letters, letter) : NULL;
    if (simple) {
        text_add_char(text, bytes[simple - letters]);
        return true;
    }
    if (letter == 'u' || letter == 'U')
        return read_unicode(at, letter == 'u' ? 4 : 8, text);
    if ((letter != 'x' && letter != 'X') || !read_digits(at, 16, 2, &number))
        return false;
    text_add_char(text, (int)number);
    return true;
}

struct value *literal_string(struct parser *parser, struct span at)
{
    struct value *value = parse_compound(VALUE_STRING, at);
    const char *text = at.source->text;

    for (const char *next = text + at.begin + 1; next < text + at.end - 1;) {
        uint32_t begin = (uint32_t)(next - text);
        char c = *next++;

        if (c != '\\')
            text_add_char(&value->text, c);
        else if (!read_escape(&next, &value->text))
            report_error(parser->report, (struct span){at.source, begin, (uint32_t)(next - text)},
                         "invalid escape sequence");
    }
    return value;
}
