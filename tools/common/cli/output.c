#include "common/cli/output.h"

#include <err.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <shunt/wire.h>

#include "common/cli/fail.h"

#define REPLACEMENT "\xef\xbf\xbd"

void *must(void *pointer)
{
    if (!pointer)
        fail(EXIT_FAILURE, "out of memory");
    return pointer;
}

void *allocate_in(shunt_arena *arena, size_t count, size_t size)
{
    size_t total;

    if (__builtin_mul_overflow(count ? count : 1, size, &total))
        must(NULL);
    return memset(must(shunt_arena_alloc(arena, total)), 0, total);
}

const char *format_text(shunt_arena *arena, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);

    char *text = allocate_in(arena, size, 1);
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

/* Of the character that starts the text; 0 if none does. */
static size_t character_size(const char *text, size_t left)
{
    for (size_t size = 1; size <= 4 && size <= left; size++)
        if (shunt_is_utf8(text, size))
            return size;
    return 0;
}

/* DEL, the C1 controls, and the marks that turn text around. JSON leaves all these as they are. */
static unsigned hidden_control_at(const char *text, size_t size)
{
    const uint8_t *bytes = (const uint8_t *)text;
    unsigned point = size == 1   ? bytes[0]
                     : size == 2 ? (bytes[0] & 0x1fU) << 6 | (bytes[1] & 0x3fU)
                     : size == 3
                         ? (bytes[0] & 0xfU) << 12 | (bytes[1] & 0x3fU) << 6 | (bytes[2] & 0x3fU)
                         : 0;

    return (point >= 0x7f && point < 0xa0) || (point >= 0x2028 && point <= 0x202e) ||
                   (point >= 0x2066 && point <= 0x2069)
               ? point
               : 0;
}

json_object *json_text(shunt_str text)
{
    if (text.size > INT_MAX / 3)
        fail(EXIT_FAILURE, "a value of %zu bytes is too large for JSON", text.size);
    if (shunt_is_utf8(text.data, text.size))
        return must(json_object_new_string_len(text.size ? text.data : "", (int)text.size));

    char *mended = must(malloc(3 * text.size + 1)), *end = mended;
    for (size_t at = 0, size; at < text.size; at += size ? size : 1) {
        size = character_size(text.data + at, text.size - at);
        end = mempcpy(end, size ? text.data + at : REPLACEMENT, size ? size : strlen(REPLACEMENT));
    }

    json_object *value = must(json_object_new_string_len(mended, (int)(end - mended)));
    free(mended);
    return value;
}

void json_set(json_object *object, const char *key, json_object *value)
{
    if (json_object_object_add(object, key, value) != 0)
        must(NULL);
}

void json_append(json_object *array, json_object *value)
{
    if (json_object_array_add(array, value) != 0)
        must(NULL);
}

void json_set_text(json_object *object, const char *key, const char *text)
{
    json_set(object, key, json_text(shunt_str_of(text)));
}

void json_set_count(json_object *object, const char *key, uint64_t count)
{
    json_set(object, key, must(json_object_new_uint64(count)));
}

void json_set_flag(json_object *object, const char *key, bool flag)
{
    json_set(object, key, must(json_object_new_boolean(flag)));
}

json_object *json_set_array(json_object *object, const char *key)
{
    json_object *array = must(json_object_new_array());

    json_set(object, key, array);
    return array;
}

json_object *json_append_object(json_object *array)
{
    json_object *object = must(json_object_new_object());

    json_append(array, object);
    return object;
}

json_object *json_real(double value, bool is_float)
{
    char text[40];

    for (int digits = is_float ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (is_float ? strtof(text, NULL) == (float)value : strtod(text, NULL) == value)
            break;
    }
    return must(json_object_new_double_s(value, text));
}

const char *json_line(json_object *value)
{
    return must((void *)json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN |
                                                                  JSON_C_TO_STRING_NOSLASHESCAPE));
}

void json_print(json_object *value)
{
    const char *text = json_line(value);
    size_t length = strlen(text), written = 0;

    for (size_t at = 0, size; at < length; at += size ? size : 1) {
        size = (uint8_t)text[at] < 0x7f ? 1 : character_size(text + at, length - at);
        if (size > 0 && !hidden_control_at(text + at, size))
            continue;
        fwrite(text + written, 1, at - written, stdout);
        printf("\\u%04x", size ? hidden_control_at(text + at, size) : 0xfffd);
        written = at + (size ? size : 1);
    }
    fwrite(text + written, 1, length - written, stdout);
    putchar('\n');
    json_object_put(value);
    flush_output();
}

enum {
    SCRATCH_SIZE = 1100
};

static char *scratch(void)
{
    static _Thread_local char buffers[4][SCRATCH_SIZE];
    static _Thread_local unsigned next;

    return buffers[next++ % 4];
}

const char *printable(shunt_str text)
{
    char *out = scratch(), *end = out;

    for (size_t at = 0, size; at < text.size && end < out + SCRATCH_SIZE - 5;
         at += size ? size : 1) {
        size = character_size(text.data + at, text.size - at);
        if (size > 0 && (uint8_t)text.data[at] >= ' ' && !hidden_control_at(text.data + at, size))
            end = mempcpy(end, text.data + at, size);
        else
            end = stpcpy(end, REPLACEMENT);
    }
    *end = '\0';
    return out;
}

const char *duration(double nanoseconds)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    char *out = scratch();
    size_t unit = 0;

    for (; nanoseconds >= 999.5 && unit < 3; unit++)
        nanoseconds /= 1000;
    snprintf(out, SCRATCH_SIZE, nanoseconds < 999.5 ? "%.3g %s" : "%.0f %s", nanoseconds,
             units[unit]);
    return out;
}

void flush_output(void)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        err(EXIT_FAILURE, "cannot write the output");
}
