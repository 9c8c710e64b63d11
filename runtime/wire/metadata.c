#include "wire/metadata.h"

#include <stdlib.h>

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
static struct pair pair_at(const uint8_t *at)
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

static bool key_is_valid(shunt_str key)
{
    for (size_t i = 0; i < key.size; i++)
        if (!is_key_character(key.data[i]))
            return false;
    return key.size > 0 && key.size <= KEY_MAX;
}

static bool value_is_valid(shunt_str key, shunt_str value)
{
    if (key.size >= 4 && memcmp(key.data + key.size - 4, "-bin", 4) == 0)
        return true;
    for (size_t i = 0; i < value.size; i++)
        if (value.data[i] < ' ' || value.data[i] > '~')
            return false;
    return true;
}

bool metadata_is_valid(const struct shunt_metadata *metadata)
{
    for (size_t at = 0; at < metadata->size;) {
        if (metadata->size - at < PAIR_OVERHEAD)
            return false;

        struct pair pair = pair_at(metadata->bytes + at);
        if (pair.size > metadata->size - at || !key_is_valid(pair.key) ||
            !value_is_valid(pair.key, pair.value) || pair.key.data[pair.key.size] != '\0' ||
            pair.value.data[pair.value.size] != '\0')
            return false;
        at += pair.size;
    }
    return metadata->size <= METADATA_MAX;
}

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

/* What follows the first wrong character may be a value, as in "authorization: Bearer ...". */
static shunt_status refuse_key(shunt_str key)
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

static shunt_status check_pair(shunt_str key, shunt_str value, size_t size_of_others)
{
    if (!key_is_valid(key))
        return refuse_key(key);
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
    shunt_str name = fold(key, folded);
    shunt_status status = check_pair(name, value, metadata->size);

    return status != SHUNT_OK ? status : append(metadata, name, value);
}

static size_t size_without(const shunt_metadata *metadata, const char *key)
{
    size_t size = 0;

    for (size_t at = 0; at < metadata->size;) {
        struct pair pair = pair_at(metadata->bytes + at);

        size += strcmp(pair.key.data, key) == 0 ? 0 : pair.size;
        at += pair.size;
    }
    return size;
}

/* Removes the earlier pairs that have the key of the last one, which lies at `last`. */
static void keep_only_last(shunt_metadata *metadata, size_t last)
{
    struct pair newest = pair_at(metadata->bytes + last);
    size_t kept = 0;

    for (size_t at = 0; at < metadata->size;) {
        struct pair pair = pair_at(metadata->bytes + at);

        if (at == last || strcmp(pair.key.data, newest.key.data) != 0) {
            memmove(metadata->bytes + kept, metadata->bytes + at, pair.size);
            kept += pair.size;
        }
        at += pair.size;
    }
    metadata->size = (uint32_t)kept;
}

shunt_status shunt_metadata_set(shunt_metadata *metadata, const char *key, shunt_str value)
{
    char folded[FOLDED_SIZE];
    shunt_str name = fold(key, folded);
    size_t last = metadata->size;
    shunt_status status = check_pair(name, value, size_without(metadata, name.data));

    if (status == SHUNT_OK)
        status = append(metadata, name, value);
    if (status == SHUNT_OK)
        keep_only_last(metadata, last);
    return status;
}

void shunt_metadata_clear(shunt_metadata *metadata)
{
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
    char folded[FOLDED_SIZE];
    const char *found;
    shunt_str value;

    fold(key, folded);
    for (size_t cursor = 0; shunt_metadata_next(metadata, &cursor, &found, &value);)
        if (strcmp(found, folded) == 0)
            return value;
    return (shunt_str){NULL, 0};
}
