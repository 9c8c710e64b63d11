/* Memory and output, as a short-lived program wants them: failures end it. */
#ifndef SHUNT_TOOL_OUTPUT_H
#define SHUNT_TOOL_OUTPUT_H

#include <json.h>

#include <shunt/shunt.h>

/* Walks a repeated field. */
#define EACH(item, list) \
    for (__typeof__((list).items + 0)(item) = (list).items; \
         (item) && (item) < (list).items + (list).count; (item)++)

/* Ends the program if `pointer` is NULL. */
void *must(void *pointer);

/* Zeroed. It lasts as long as the arena. */
void *allocate_in(shunt_arena *arena, size_t count, size_t size);

const char *format_text(shunt_arena *arena, const char *format, ...) SHUNT_PRINTF(2, 3);

/* Anyone's bytes as a JSON string: what is not UTF-8 becomes U+FFFD. */
json_object *json_text(shunt_str text);

/* These take over `value`. */
void json_set(json_object *object, const char *key, json_object *value);
void json_append(json_object *array, json_object *value);

void json_set_text(json_object *object, const char *key, const char *text);
void json_set_count(json_object *object, const char *key, uint64_t count);
void json_set_flag(json_object *object, const char *key, bool flag);

/* These add an empty one, and lend it to be filled. */
json_object *json_set_array(json_object *object, const char *key);
json_object *json_append_object(json_object *array);

/* The shortest that reads back as the same double, or the same float. */
json_object *json_real(double value, bool is_float);

/* Its text, with no blanks, until it changes or is freed. */
const char *json_line(json_object *value);

/* Prints it on one line that cannot drive a terminal, and frees it. NULL is JSON's null. */
void json_print(json_object *value);

/* A peer's text with its control characters replaced, until the fourth next call. */
const char *printable(shunt_str text);

/* Such as "1.5 ms", until the fourth next call. */
const char *duration(double nanoseconds);

/* Ends the program if standard output could not be written; in words only, of necessity. */
void flush_output(void);

#endif
