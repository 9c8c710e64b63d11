/* JSON values, one after another, from an argument, a file or standard input. */
#ifndef SHUNT_TOOL_INPUT_H
#define SHUNT_TOOL_INPUT_H

#include "common/cli/output.h"

struct input {
    int fd;           /* -1 once there is nothing more to read */
    const char *text; /* what has not been parsed yet */
    size_t size;
    const char *path;        /* of a file, else NULL */
    size_t line, value_line; /* the second is where the latest value starts */
    bool has_begun;
    json_tokener *parser;
    enum json_tokener_error state; /* of the value that is being parsed */
    json_object *value;
    json_tokener *string_parser; /* reads each string once more, in case it is a key */
    json_object *string;
    json_object *keys[SHUNT_MAX_DEPTH + 1]; /* of each object that is open */
    size_t depth;
    char buffer[1 << 16];
};

/*
 * `input` is zeroed or was opened before. `argument` is the JSON itself, or "-" for standard input.
 */
void input_open(struct input *input, const char *argument);

/* The same for a file, which stays open. Ends the program if it cannot be read. */
void input_open_file(struct input *input, const char *path);

/* False at the end. Returns as soon as a value is whole. Malformed JSON ends the program. */
bool input_next(struct input *input, json_object **value);

/* Whether it is written as JSON's grammar has a number. */
bool is_json_numeral(const char *text);

#endif
