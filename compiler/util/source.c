#include "util/source.h"

#include <errno.h>
#include <stdio.h>

/* How much of a long line is shown on either side of the caret. */
enum {
    CONTEXT_MAX = 100
};

/* Returns 0 or an errno. Stops early in a file that is too large. */
static int read_all(const char *path, struct text *text)
{
    FILE *stream = fopen(path, "rbe");
    char block[16384];
    size_t size;

    if (!stream)
        return errno;
    while (text->size <= LIMIT_FILE_SIZE && (size = fread(block, 1, sizeof block, stream)) > 0)
        text_append(text, block, size);
    int error = ferror(stream) ? errno : 0;
    fclose(stream);
    return error;
}

/* Recognised by a byte order mark, or by the NULs between ASCII letters. */
static const char *wide_encoding(const char *text, size_t size)
{
    if (size < 4)
        return NULL;
    if ((!text[0] && !text[1] && text[3]) || (text[0] && !text[2] && !text[3]))
        return "UTF-32";
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff") ||
        (text[0] && !text[1] && text[2] && !text[3]) || (!text[0] && text[1] && !text[2]))
        return "UTF-16";
    return NULL;
}

/* Old Mac line ends would otherwise make the first comment swallow the file. */
static void mend_line_ends(struct text *text)
{
    if (!text->size || memchr(text->data, '\n', text->size))
        return;
    for (size_t i = 0; i < text->size; i++) {
        if (text->data[i] == '\r')
            text->data[i] = '\n';
    }
}

struct source *source_read(struct report *report, const char *path, struct span wanted_at)
{
    struct text text = {0};
    int error = read_all(path, &text);
    const char *encoding = wide_encoding(text_string(&text), text.size);

    if (error) {
        report_error(report, wanted_at, "cannot read %s: %s", path, strerror(error));
        return NULL;
    }
    if (text.size > LIMIT_FILE_SIZE) {
        report_error(report, wanted_at, "%s is larger than the limit of %d MiB", path,
                     LIMIT_FILE_SIZE >> 20);
        return NULL;
    }
    struct source *source = NEW(struct source);
    *source = (struct source){.path = path, .text = ""};
    if (encoding) {
        report_error(report, (struct span){source, 0, 0},
                     "this file is encoded as %s; save it as UTF-8", encoding);
        return NULL;
    }
    mend_line_ends(&text);
    size_t mark = starts_with(text_string(&text), "\xef\xbb\xbf") ? 3 : 0;
    source->text = text_string(&text) + mark;
    source->size = text.size - mark;

    uint32_t nul = (uint32_t)strlen(source->text);
    if (nul < source->size) {
        report_error(report, (struct span){source, nul, nul + 1},
                     "a NUL byte cannot be in a .proto file; is this one binary?");
        return NULL;
    }
    return source;
}

/* A byte that is not part of a UTF-8 character counts as a character of its own. */
static size_t character_size(const struct source *source, size_t at)
{
    size_t size = utf8_length(source->text + at, source->size - at);

    return size ? size : 1;
}

/* Control characters and stray bytes would garble a terminal. */
static void show_character(struct text *line, const char *at, size_t size)
{
    uint8_t first = (uint8_t)at[0];

    if (size == 1 ? (first < ' ' && first != '\t') || first >= 0x7f
                  : first == 0xc2 && (uint8_t)at[1] < 0xa0)
        text_add_char(line, '?');
    else
        text_append(line, at, size);
}

static void show_line(struct span at, size_t line_start)
{
    const char *text = at.source->text;
    struct text line = {0}, marks = {0};
    size_t from = at.begin - line_start > CONTEXT_MAX ? at.begin - CONTEXT_MAX : line_start;

    for (size_t i = from, size; i < at.source->size && i < at.begin + CONTEXT_MAX; i += size) {
        if (text[i] == '\n' || (text[i] == '\r' && text[i + 1] == '\n'))
            break;
        size = character_size(at.source, i);
        show_character(&line, text + i, size);
        if (i < at.begin)
            text_add_char(&marks, text[i] == '\t' ? '\t' : ' ');
        else if (i == at.begin || i < at.end)
            text_add_char(&marks, i == at.begin ? '^' : '~');
    }
    if (!strchr(text_string(&marks), '^'))
        text_add_char(&marks, '^');
    if (line.size)
        fprintf(stderr, "  %s\n  %s\n", line.data, marks.data);
}

static PRINTF(3, 0) void show(const char *severity, struct span at, const char *pattern,
                              va_list args)
{
    size_t line = 1, column = 1, line_start = 0;
    struct text message = {0};

    text_vprintf(&message, pattern, args);
    if (!at.source) {
        fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, severity, message.data);
        return;
    }
    for (size_t i = 0; i < at.begin; i++) {
        if (at.source->text[i] == '\n') {
            line++;
            line_start = i + 1;
        }
    }
    for (size_t i = line_start; i < at.begin; i += character_size(at.source, i))
        column++;
    fprintf(stderr, "%s:%zu:%zu: %s: %s\n", at.source->path, line, column, severity, message.data);
    show_line(at, line_start);
}

void report_error(struct report *report, struct span at, const char *pattern, ...)
{
    va_list args;

    report->muted = report_is_full(report);
    report->errors++;
    if (report->muted)
        return;
    va_start(args, pattern);
    show("error", at, pattern, args);
    va_end(args);
}

void report_warning(struct report *report, struct span at, const char *pattern, ...)
{
    va_list args;

    report->muted = report->warnings++ >= LIMIT_ERRORS;
    if (report->muted)
        return;
    va_start(args, pattern);
    show("warning", at, pattern, args);
    va_end(args);
}

void report_note(struct report *report, struct span at, const char *pattern, ...)
{
    va_list args;

    if (report->muted)
        return;
    va_start(args, pattern);
    show("note", at, pattern, args);
    va_end(args);
}
