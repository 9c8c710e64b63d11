/* Carries the IDL's comments into C, where nothing in them may turn into code or a warning. */
#include "emit/emit.h"

#include <ctype.h>

/* The index of the first comment that begins at `offset` or later. */
static size_t first_from(const struct file *file, uint32_t offset)
{
    size_t low = 0, high = file->comments.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (file->comments.items[middle]->begin < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Goes back over white space with at most one line end in it. */
static uint32_t before_gap(const char *text, uint32_t at)
{
    for (int lines = 0; at > 0 && isspace((unsigned char)text[at - 1]); at--) {
        if (text[at - 1] == '\n' && lines++)
            break;
    }
    return at;
}

static bool opens_line(const char *text, uint32_t at)
{
    while (at > 0 && (text[at - 1] == ' ' || text[at - 1] == '\t'))
        at--;
    return at == 0 || text[at - 1] == '\n';
}

/* Drops the comment's own marks: slashes, stars down the side, and one space after them. */
static void add_lines(string_list *lines, struct span comment)
{
    const char *at = comment.source->text + comment.begin + 2;
    bool is_block = at[-1] == '*';
    const char *end = comment.source->text + comment.end - (is_block ? 2 : 0);

    while (is_block && end > at && end[-1] == '*')
        end--;
    while (at < end) {
        const char *line_end = memchr(at, '\n', (size_t)(end - at));
        const char *next = line_end ? line_end + 1 : end;

        line_end = next;
        while (is_block && at < line_end && (*at == ' ' || *at == '\t'))
            at++;
        while (at < line_end && *at == (is_block ? '*' : '/'))
            at++;
        at += at < line_end && *at == ' ';
        while (line_end > at && isspace((unsigned char)line_end[-1]))
            line_end--;
        list_add(*lines, copy_text(at, (size_t)(line_end - at)));
        at = next;
    }
    if (comment.end - comment.begin == 2)
        list_add(*lines, "");
}

static string_list lines_of(const struct decl *decl)
{
    const struct file *file = decl->file;
    const char *text = file->source->text;
    size_t end = first_from(file, decl->head.begin), first = end;
    string_list lines = {0};

    for (uint32_t at = decl->head.begin; first > 0; at = file->comments.items[--first]->begin) {
        const struct span *comment = file->comments.items[first - 1];

        if (before_gap(text, at) > comment->end || !opens_line(text, comment->begin))
            break;
    }
    for (; first < end; first++)
        add_lines(&lines, *file->comments.items[first]);

    size_t after = first_from(file, decl->head.end);
    size_t next = decl->head.end + strspn(text + decl->head.end, " \t");
    if (after < file->comments.count && file->comments.items[after]->begin == next)
        add_lines(&lines, *file->comments.items[after]);
    return lines;
}

/* U+202A to U+202E and U+2066 to U+2069 reorder what an editor shows; compilers warn of them. */
static bool is_direction_mark(const char *c)
{
    uint8_t last = (uint8_t)c[2];

    return (starts_with(c, "\xe2\x80") && last >= 0xaa && last <= 0xae) ||
           (starts_with(c, "\xe2\x81") && last >= 0xa6 && last <= 0xa9);
}

static void add_safely(struct text *out, const char *line)
{
    for (size_t left = strlen(line), size; left; line += size, left -= size) {
        uint8_t c = (uint8_t)*line;

        size = utf8_length(line, left);
        if (size == 0) {
            size = 1;
            text_add_utf8(out, c < 0xa0 ? '?' : c); /* Latin-1 */
        } else if ((c < ' ' && c != '\t') || (size == 3 && is_direction_mark(line))) {
            text_add_char(out, ' ');
        } else {
            text_append(out, line, size);
        }
        /* Part what would end the comment, start another, or be a trigraph. */
        if (starts_with(line, "*/") || starts_with(line, "/*") ||
            (starts_with(line, "??") && line[2] && strchr("=/'()!<>-", line[2])))
            text_add_char(out, ' ');
    }
}

void emit_as_comment(struct text *out, const char *text)
{
    text_add(out, "/* ");
    add_safely(out, text);
    text_add(out, " */\n");
}

void emit_comment(struct text *out, const struct decl *decl, const char *indent)
{
    if (!decl->head.source)
        return;

    string_list lines = lines_of(decl);
    size_t first = 0, end = lines.count;

    while (first < end && !*lines.items[first])
        first++;
    while (end > first && !*lines.items[end - 1])
        end--;
    if (first == end)
        return;
    text_printf(out, "%s/**", indent);
    for (size_t i = first; i < end; i++) {
        if (end - first > 1)
            text_printf(out, "\n%s *", indent);
        text_add(out, *lines.items[i] ? " " : "");
        add_safely(out, lines.items[i]);
    }
    text_printf(out, "%s%s */\n", end - first > 1 ? "\n" : "", end - first > 1 ? indent : "");
}
