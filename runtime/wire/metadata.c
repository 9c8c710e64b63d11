#include "wire/metadata.h"

#include <stdlib.h>

#include <shunt/wire.h>

#include "base/compiler.h"
#include "base/error.h"
#include "base/text.h"
#include "wire/frame.h"

enum {
    SIZES = 3,
    PAIR_OVERHEAD = SIZES + 2,
    KEY_MAX = 255,
    FOLDED_SIZE = KEY_MAX + 2
};

struct pair {
    shunt_str key, value;
    size_t size;
};

/* Reads the sizes only, so the caller can check them before it touches the rest. */
static inline struct pair pair_at(const uint8_t *at)
{
    size_t key_size = at[0], value_size = at[1] | (size_t)at[2] << 8;
    const char *key = (const char *)at + SIZES;

    return (struct pair){
        {key, key_size}, {key + key_size + 1, value_size}, PAIR_OVERHEAD + key_size + value_size};
}

static bool is_key_character(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_' || c == '.';
}

/* ---- Checking, 16 bytes at a time ---- */

typedef int8_t chunk __attribute__((vector_size(16)));
typedef uint64_t chunk_halves __attribute__((vector_size(16)));

static ALWAYS_INLINE chunk chunk_at(const char *text)
{
    chunk bytes;

    memcpy(&bytes, text, sizeof bytes);
    return bytes;
}

/* All of a text of 1 to 15 bytes, some of them more than once. It reads nothing past the end. */
static ALWAYS_INLINE chunk chunk_of_short(const char *text, size_t size)
{
    uint64_t half;

    if (size >= 8)
        return (chunk)(chunk_halves){shunt_load64(text), shunt_load64(text + size - 8)};
    if (size >= 4)
        half = shunt_load32(text) | (uint64_t)shunt_load32(text + size - 4) << 32;
    else
        half = ((uint8_t)text[0] * 0x101U | (uint32_t)(uint8_t)text[size / 2] << 16 |
                (uint32_t)(uint8_t)text[size - 1] << 24) *
               0x100000001U;
    return (chunk)(chunk_halves){half, half};
}

/*
 * Adding moves the range to the lowest signed values, so that one comparison tests both its ends.
 */
static ALWAYS_INLINE chunk in_range(chunk bytes, int first, int last)
{
    typedef uint8_t unsigned_chunk __attribute__((vector_size(16)));

    return (chunk)((unsigned_chunk)bytes + (uint8_t)(0x80 - first)) < (int8_t)(last - first - 127);
}

static ALWAYS_INLINE chunk are_key_characters(chunk bytes)
{
    return in_range(bytes, 'a', 'z') | in_range(bytes, '0', '9') | in_range(bytes, '-', '.') |
           (bytes == '_');
}

static ALWAYS_INLINE chunk are_printable(chunk bytes)
{
    return in_range(bytes, ' ', '~');
}

/* `text` is not empty. */
static ALWAYS_INLINE bool all_pass(shunt_str text, chunk (*test)(chunk bytes))
{
    chunk passed =
        test(text.size < sizeof passed ? chunk_of_short(text.data, text.size)
                                       : chunk_at(text.data + text.size - sizeof passed));

    for (size_t at = 0; at + sizeof passed < text.size; at += sizeof passed)
        passed &= test(chunk_at(text.data + at));
    return (((chunk_halves)passed)[0] & ((chunk_halves)passed)[1]) == UINT64_MAX;
}

static ALWAYS_INLINE bool key_is_valid(shunt_str key)
{
    return key.size > 0 && key.size <= KEY_MAX && all_pass(key, are_key_characters);
}

static ALWAYS_INLINE bool value_is_valid(shunt_str key, shunt_str value)
{
    return value.size == 0 || likely(all_pass(value, are_printable)) ||
           (key.size >= 4 && memcmp(key.data + key.size - 4, "-bin", 4) == 0);
}

bool metadata_is_valid(const uint8_t *bytes, size_t size)
{
    while (size >= PAIR_OVERHEAD) {
        struct pair pair = pair_at(bytes);

        if (unlikely(pair.size > size ||
                     (pair.key.data[pair.key.size] | pair.value.data[pair.value.size]) ||
                     !key_is_valid(pair.key) || !value_is_valid(pair.key, pair.value)))
            return false;
        bytes += pair.size;
        size -= pair.size;
    }
    return size == 0;
}

/* ---- Changing and searching ---- */

void metadata_release(struct shunt_metadata *metadata)
{
    if (metadata->capacity)
        free(metadata->bytes);
    *metadata = (struct shunt_metadata){0};
}

/* Moves to a new block. The caller frees `*old`, once it has read any argument that lies there. */
static bool make_room(struct shunt_metadata *metadata, size_t size, uint8_t **old)
{
    *old = NULL;
    if (size <= metadata->capacity)
        return true;

    uint8_t *bytes = malloc(2 * size);
    if (!bytes)
        return false;
    if (metadata->size)
        memcpy(bytes, metadata->bytes, metadata->size);
    *old = metadata->bytes;
    metadata->bytes = bytes;
    metadata->capacity = (uint32_t)(2 * size);
    return true;
}

bool metadata_assign(struct shunt_metadata *to, const struct shunt_metadata *from)
{
    uint8_t *old;

    to->size = 0;
    if (!make_room(to, from->size, &old))
        return false;
    free(old);
    if (from->size)
        memcpy(to->bytes, from->bytes, from->size);
    to->size = from->size;
    to->may_repeat_keys = true;
    return true;
}

/* In lower case, whatever the locale. One that is too long is cut, and still too long. */
static shunt_str fold(const char *key, char folded[static FOLDED_SIZE])
{
    size_t size = 0;

    for (; key && key[size] && size <= KEY_MAX; size++)
        folded[size] = (char)(key[size] >= 'A' && key[size] <= 'Z' ? key[size] | 0x20 : key[size]);
    folded[size] = '\0';
    return (shunt_str){folded, size};
}

/* False if the key is invalid even in lower case. Most keys need no folding. */
static ALWAYS_INLINE bool take_key(const char *key, char folded[static FOLDED_SIZE],
                                   shunt_str *name)
{
    *name = shunt_str_of(key);
    return likely(key_is_valid(*name)) || key_is_valid(*name = fold(key, folded));
}

/* What follows the first wrong character may be a value, as in "authorization: Bearer ...". */
COLD static shunt_status refuse_key(shunt_str key)
{
    char shown[80];
    size_t size = 0;

    while (size < key.size && is_key_character(key.data[size]))
        size++;
    text_escape(shown, sizeof shown, key.data, min_size(size + 1, key.size));
    return shunt_error(SHUNT_INVALID_ARGUMENT,
                       "metadata key \"%s%s\" must be 1 to 255 of a-z, 0-9, '-', '_' and '.'",
                       shown, size + 1 < key.size ? "..." : "");
}

static shunt_status check_value(shunt_str key, shunt_str value, size_t size_of_others)
{
    if (value.size > METADATA_MAX ||
        size_of_others + PAIR_OVERHEAD + key.size + value.size > METADATA_MAX)
        return shunt_error(SHUNT_RESOURCE_EXHAUSTED,
                           "with \"%s\" the metadata would pass its limit of %d bytes", key.data,
                           METADATA_MAX);
    if (!value_is_valid(key, value))
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "the value of metadata key \"%s\" is not printable ASCII; "
                           "end the key in -bin to send any bytes",
                           key.data);
    return SHUNT_OK;
}

static shunt_status append(shunt_metadata *metadata, shunt_str key, shunt_str value)
{
    size_t size = PAIR_OVERHEAD + key.size + value.size;
    uint8_t *old;

    if (!make_room(metadata, metadata->size + size, &old))
        return error_no_memory();

    uint8_t *at = metadata->bytes + metadata->size;
    at[0] = (uint8_t)key.size;
    at[1] = (uint8_t)value.size;
    at[2] = (uint8_t)(value.size >> 8);
    memcpy(at + SIZES, key.data, key.size + 1);
    if (value.size)
        memcpy(at + SIZES + key.size + 1, value.data, value.size);
    at[size - 1] = '\0';
    metadata->size += (uint32_t)size;
    free(old);
    return SHUNT_OK;
}

shunt_status shunt_metadata_add(shunt_metadata *metadata, const char *key, shunt_str value)
{
    char folded[FOLDED_SIZE];
    shunt_str name;

    if (!take_key(key, folded, &name))
        return refuse_key(name);

    shunt_status status = check_value(name, value, metadata->size);
    metadata->may_repeat_keys |= metadata->size > 0;
    return status != SHUNT_OK ? status : append(metadata, name, value);
}

NOINLINE static size_t size_without(const shunt_metadata *metadata, const char *key)
{
    size_t size = 0;

    for (size_t at = 0; at < metadata->size;) {
        struct pair pair = pair_at(metadata->bytes + at);

        size += strcmp(pair.key.data, key) == 0 ? 0 : pair.size;
        at += pair.size;
    }
    return size;
}

/* Removes the pairs before `end` that have the key, which must not lie among them. */
static void remove_before(shunt_metadata *metadata, const char *key, size_t end)
{
    size_t kept = 0;

    for (size_t at = 0; at < metadata->size;) {
        struct pair pair = pair_at(metadata->bytes + at);

        if (at >= end || strcmp(pair.key.data, key) != 0) {
            memmove(metadata->bytes + kept, metadata->bytes + at, pair.size);
            kept += pair.size;
        }
        at += pair.size;
    }
    metadata->size = (uint32_t)kept;
}

void metadata_remove(struct shunt_metadata *metadata, const char *key)
{
    remove_before(metadata, key, metadata->size);
}

NOINLINE static shunt_status replace_pairs(shunt_metadata *metadata, const char *key,
                                           shunt_str value)
{
    char folded[FOLDED_SIZE];
    shunt_str name;

    if (!take_key(key, folded, &name))
        return refuse_key(name);

    size_t last = metadata->size, others = size_without(metadata, name.data);
    shunt_status status = check_value(name, value, others);
    if (status == SHUNT_OK)
        status = append(metadata, name, value);
    if (status == SHUNT_OK && others != last)
        remove_before(metadata, pair_at(metadata->bytes + last).key.data, last);
    return status;
}

COLD static bool equals_when_folded(shunt_str stored, const char *key)
{
    char folded[FOLDED_SIZE];

    return memcmp(stored.data, fold(key, folded).data, stored.size) == 0;
}

/* A key of the same size that differs in more than the bit of case cannot match. */
static ALWAYS_INLINE bool has_key(struct pair pair, const char *key, size_t size)
{
    if (pair.key.size != size)
        return false;
    if (size - 8 > 8)
        return memcmp(pair.key.data, key, size) == 0 || equals_when_folded(pair.key, key);

    uint64_t difference = (shunt_load64(pair.key.data) ^ shunt_load64(key)) |
                          (shunt_load64(pair.key.data + size - 8) ^ shunt_load64(key + size - 8));
    return difference == 0 ||
           (!(difference & ~0x2020202020202020U) && equals_when_folded(pair.key, key));
}

/* The first pair from `at` on that has the key, or `end`. */
static ALWAYS_INLINE uint8_t *find(uint8_t *at, const uint8_t *end, const char *key, size_t size)
{
    while (at != end && !has_key(pair_at(at), key, size))
        at += pair_at(at).size;
    return at;
}

/* A value that changes with each call, such as a trace id, is overwritten where it lies. */
shunt_status shunt_metadata_set(shunt_metadata *metadata, const char *key, shunt_str value)
{
    size_t end = likely(key && value.size) ? metadata->size : 0;

    for (size_t at = 0; at < end; at += pair_at(metadata->bytes + at).size) {
        struct pair pair = pair_at(metadata->bytes + at);

        if (pair.value.size == value.size && strcmp(pair.key.data, key) == 0 &&
            likely(value_is_valid(pair.key, value)) &&
            (!metadata->may_repeat_keys || size_without(metadata, key) + pair.size == end)) {
            memmove((char *)pair.value.data, value.data, value.size);
            return SHUNT_OK;
        }
    }
    return replace_pairs(metadata, key, value);
}

void shunt_metadata_clear(shunt_metadata *metadata)
{
    metadata->may_repeat_keys = false;
    metadata->size = 0;
}

bool shunt_metadata_next(const shunt_metadata *metadata, size_t *cursor, const char **key,
                         shunt_str *value)
{
    if (*cursor >= metadata->size)
        return false;

    struct pair pair = pair_at(metadata->bytes + *cursor);
    *cursor += pair.size;
    *key = pair.key.data;
    *value = pair.value;
    return true;
}

shunt_str shunt_metadata_get(const shunt_metadata *metadata, const char *key)
{
    if (!key || metadata->size == 0)
        return (shunt_str){NULL, 0};

    const uint8_t *end = metadata->bytes + metadata->size;
    const uint8_t *at = find(metadata->bytes, end, key, strlen(key));
    return at == end ? (shunt_str){NULL, 0} : pair_at(at).value;
}
