/* Memory, lists, text and paths. shuntc frees nothing, and exits when out of memory. */
#ifndef COMPILER_UTIL_H
#define COMPILER_UTIL_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Zeroed, and never NULL. */
void *allocate(size_t size) __attribute__((returns_nonnull));
#define NEW(type) ((type *)allocate(sizeof(type)))

char *copy_text(const char *text, size_t size);
char *format(const char *pattern, ...) PRINTF(1, 2);

static inline bool same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

bool starts_with(const char *text, const char *prefix);
bool ends_with(const char *text, const char *suffix);
uint64_t hash_bytes(uint64_t seed, const void *data, size_t size);

/* "a" and "b.proto" give "a/b.proto", and back. A bare name has the folder ".". */
const char *path_join(const char *folder, const char *name);
const char *path_folder(const char *path);
const char *path_base(const char *path);

/* The length of the valid UTF-8 character at the start of `size` bytes, or 0. */
size_t utf8_length(const char *text, size_t size);

/* A growing array of pointers. All zeros is an empty one. */
#define LIST(type) \
    struct { \
        __typeof__(type) **items; \
        size_t count; \
    }

void *list_grow(void *items, size_t count) __attribute__((returns_nonnull));

#define list_add(list, item) \
    ((list).items = list_grow((list).items, (list).count), (list).items[(list).count++] = (item))

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a declarator. */
#define list_for_each(item, list) \
    for (__typeof__(*(list).items) *item##_at = (list).items, item; \
         item##_at && item##_at < (list).items + (list).count && (item = *item##_at, true); \
         item##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

typedef LIST(const char) string_list;

/* Growing bytes, with a NUL after them. All zeros is an empty one. */
struct text {
    char *data;
    size_t size;
    size_t capacity;
};

void text_append(struct text *text, const void *data, size_t size);
void text_add(struct text *text, const char *string);
void text_add_char(struct text *text, int c);
void text_add_utf8(struct text *text, uint32_t code_point);
void text_printf(struct text *text, const char *pattern, ...) PRINTF(2, 3);
void text_vprintf(struct text *text, const char *pattern, va_list args) PRINTF(2, 0);

static inline const char *text_string(const struct text *text)
{
    return text->data ? text->data : "";
}

/* Picks the likeliest intended word out of those that it is offered. */
struct guess {
    const char *word;
    const char *best;
    size_t distance;
};

/* Returns whether `candidate` is the best so far. */
bool guess_offer(struct guess *guess, const char *candidate);

/* "; did you mean 'x'?", or "". */
const char *guess_hint(const struct guess *guess);

#endif
