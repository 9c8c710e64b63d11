#include "util/util.h"

#include <ctype.h>
#include <stdio.h>

enum {
    GUESS_LENGTH_MAX = 64
};

char *copy_text(const char *text, size_t size)
{
    return memcpy(allocate(size + 1), text, size);
}

char *format(const char *pattern, ...)
{
    struct text text = {0};
    va_list args;

    va_start(args, pattern);
    text_vprintf(&text, pattern, args);
    va_end(args);
    return text.data;
}

bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *text, const char *suffix)
{
    size_t size = strlen(text), suffix_size = strlen(suffix);

    return size >= suffix_size && same(text + size - suffix_size, suffix);
}

const char *path_join(const char *folder, const char *name)
{
    return same(folder, ".") ? name
                             : format("%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
}

const char *path_folder(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? copy_text(path, slash == path ? 1 : (size_t)(slash - path)) : ".";
}

const char *path_base(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

uint64_t hash_bytes(uint64_t seed, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    uint64_t hash = seed ^ UINT64_C(0xcbf29ce484222325);

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
    return hash ^ (hash >> 32);
}

size_t utf8_length(const char *text, size_t size)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    uint8_t first = (uint8_t)text[0];

    if (first < 0x80)
        return 1;
    size_t length = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
    if (first < 0xc0 || first > 0xf4 || length > size)
        return 0;
    uint32_t code = first & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < least[length] || code > 0x10ffff || surrogate ? 0 : length;
}

/* The capacity is implied: the count, rounded up to a power of two. */
void *list_grow(void *items, size_t count)
{
    if (count == 0)
        return allocate(2 * sizeof(void *));
    if (count == 1 || (count & (count - 1)))
        return items;
    return memcpy(allocate(2 * count * sizeof(void *)), items, count * sizeof(void *));
}

static char *text_reserve(struct text *text, size_t size)
{
    if (!text->data || text->size + size >= text->capacity) {
        text->capacity = 2 * text->capacity + size + 1;
        text->data = memcpy(allocate(text->capacity), text_string(text), text->size);
    }
    return text->data + text->size;
}

void text_append(struct text *text, const void *data, size_t size)
{
    char *at = text_reserve(text, size);

    if (size)
        memcpy(at, data, size);
    at[size] = '\0';
    text->size += size;
}

void text_add(struct text *text, const char *string)
{
    text_append(text, string, strlen(string));
}

void text_add_char(struct text *text, int c)
{
    char byte = (char)c;

    text_append(text, &byte, 1);
}

void text_add_utf8(struct text *text, uint32_t code_point)
{
    static const uint32_t lead[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);

    text_add_char(text, (int)(lead[more] | code_point >> (6 * more)));
    while (more--)
        text_add_char(text, (int)(0x80 | (code_point >> (6 * more) & 0x3f)));
}

void text_vprintf(struct text *text, const char *pattern, va_list args)
{
    va_list again;

    va_copy(again, args);
    size_t size = (size_t)vsnprintf(NULL, 0, pattern, again);
    va_end(again);
    vsnprintf(text_reserve(text, size), size + 1, pattern, args);
    text->size += size;
}

void text_printf(struct text *text, const char *pattern, ...)
{
    va_list args;

    va_start(args, pattern);
    text_vprintf(text, pattern, args);
    va_end(args);
}

static size_t least_of(size_t a, size_t b)
{
    return a < b ? a : b;
}

static bool alike(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, changes and swaps of neighbours. Letter case is free. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t rows[3][GUESS_LENGTH_MAX + 1] = {{0}};

    for (size_t i = 0; i <= a_size; i++) {
        size_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];

        row[0] = i;
        for (size_t j = 1; j <= b_size; j++) {
            row[j] = row[j - 1] + 1;
            if (i == 0)
                continue;
            row[j] = least_of(row[j], above[j] + 1);
            row[j] = least_of(row[j], above[j - 1] + !alike(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                row[j] = least_of(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_size % 3][b_size];
}

bool guess_offer(struct guess *guess, const char *candidate)
{
    size_t size = strlen(guess->word), candidate_size = strlen(candidate);
    size_t allowed = least_of((size + 1) / 3, 2);

    if (size > GUESS_LENGTH_MAX || candidate_size > GUESS_LENGTH_MAX ||
        size > candidate_size + allowed || candidate_size > size + allowed ||
        same(guess->word, candidate))
        return false;
    size_t distance = edit_distance(guess->word, size, candidate, candidate_size);
    if (distance > allowed || (guess->best && distance >= guess->distance))
        return false;
    guess->best = candidate;
    guess->distance = distance;
    return true;
}

const char *guess_hint(const struct guess *guess)
{
    return guess->best ? format("; did you mean '%s'?", guess->best) : "";
}
