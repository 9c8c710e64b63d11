#include "common/cli/metadata.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/cli/base64.h"
#include "common/cli/fail.h"

static bool is_binary(const char *key)
{
    size_t size = strlen(key);

    return size >= 4 && strcmp(key + size - 4, "-bin") == 0;
}

static shunt_str trimmed(const char *text)
{
    shunt_str inner = shunt_str_of(text + strspn(text, " \t"));

    while (inner.size > 0 && isspace((unsigned char)inner.data[inner.size - 1]))
        inner.size--;
    return inner;
}

/* An empty one is most likely the start of a header that the shell has split into words. */
static shunt_str value_after_colon(const char *key, const char *text, uint8_t *room)
{
    shunt_str value = trimmed(text);
    shunt_bytes bytes;

    if (value.size == 0)
        fail(EXIT_USAGE,
             "the header %s has no value; quote it whole, or send an empty one as %s=", key, key);
    if (!is_binary(key))
        return value;
    if (!base64_decode(value, room, &bytes))
        fail(EXIT_USAGE, "the value of the header %s must be base64, since its key ends in -bin",
             key);
    return (shunt_str){(const char *)bytes.data, bytes.size};
}

struct header header_parse(const char *argument, size_t number)
{
    size_t size = 0;

    while (isalnum((unsigned char)argument[size]) ||
           (argument[size] && strchr("-_.", argument[size])))
        size++;
    if (size == 0 || size > 255 || (argument[size] != ':' && argument[size] != '='))
        fail(EXIT_USAGE,
             "header %zu must be 'KEY: VALUE' or KEY=VALUE, where KEY is 1 to 255 letters, digits, "
             "'-', '_' and '.'",
             number);

    char *key = must(strdup(argument));
    const char *rest = argument + size + 1;
    for (size_t i = 0; i < size; i++)
        key[i] = (char)tolower((unsigned char)key[i]);
    key[size] = '\0';
    return (struct header){key, argument[size] == '='
                                    ? shunt_str_of(rest)
                                    : value_after_colon(key, rest, (uint8_t *)key + size + 1)};
}

static json_object *value_json(const char *key, shunt_str value)
{
    return is_binary(key) ? base64_json(shunt_bytes_of(value.data, value.size)) : json_text(value);
}

/* The library lets only printable ASCII through, but for the values of binary keys. */
void metadata_show(const shunt_metadata *metadata, const char *kind, bool as_json)
{
    json_object *pairs = must(json_object_new_object());
    const char *key;
    shunt_str value;

    for (size_t cursor = 0; shunt_metadata_next(metadata, &cursor, &key, &value);) {
        json_object *text = value_json(key, value);

        if (!json_object_object_get(pairs, key))
            json_set(pairs, key, must(json_object_new_array()));
        json_append(json_object_object_get(pairs, key), text);
        if (!as_json)
            fprintf(stderr, "%s %s: %s\n", kind, key, json_object_get_string(text));
    }
    if (as_json)
        fprintf(stderr, "{\"%ss\":%s}\n", kind, json_line(pairs));
    json_object_put(pairs);
}
