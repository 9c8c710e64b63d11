#include "input.h"

#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "verbs.h"

void input_open(struct input *input, const char *argument)
{
    bool is_piped = strcmp(argument, "-") == 0;

    input->fd = is_piped ? STDIN_FILENO : -1;
    input->text = argument;
    input->size = is_piped ? 0 : strlen(argument);
    input->line = 1;
    input->parser = must(json_tokener_new_ex(SHUNT_MAX_DEPTH));
    json_tokener_set_flags(input->parser, JSON_TOKENER_STRICT | JSON_TOKENER_ALLOW_TRAILING_CHARS);
}

static void advance(struct input *input, size_t count)
{
    for (; count > 0; count--, input->size--)
        input->line += *input->text++ == '\n';
}

/* False at the end. */
static bool fill(struct input *input)
{
    while (input->size == 0 && input->fd >= 0) {
        ssize_t size = read(input->fd, input->buffer, sizeof input->buffer);

        if (size < 0 && errno != EINTR)
            err(EXIT_FAILURE, "cannot read standard input");
        input->fd = size == 0 ? -1 : input->fd;
        input->text = input->buffer;
        input->size = size > 0 ? (size_t)size : 0;
    }
    return input->size > 0;
}

/* Passes over blanks, and at the start a byte order mark. False at the end. */
static bool find_value(struct input *input)
{
    if (!input->has_begun && fill(input) && input->size >= 2 &&
        (uint8_t)input->text[0] + (uint8_t)input->text[1] == 0xff + 0xfe)
        errx(EXIT_USAGE, "the JSON is in UTF-16; save it as UTF-8");
    while (fill(input) && *input->text &&
           strchr(input->has_begun ? " \t\r\n" : " \t\r\n\xef\xbb\xbf", *input->text))
        advance(input, 1);
    input->has_begun = true;
    return input->size > 0;
}

bool input_next(struct input *input, json_object **value)
{
    enum json_tokener_error error = json_tokener_continue;

    if (!find_value(input))
        return false;
    json_tokener_reset(input->parser);
    while (error == json_tokener_continue) {
        bool has_more = fill(input);

        *value = json_tokener_parse_ex(input->parser, has_more ? input->text : "",
                                       has_more ? (int)input->size : 1);
        error = json_tokener_get_error(input->parser);
        if (has_more)
            advance(input, json_tokener_get_parse_end(input->parser));
        else if (error == json_tokener_continue)
            error = json_tokener_error_parse_eof;
    }
    if (error != json_tokener_success)
        errx(EXIT_USAGE, "the JSON is malformed on line %zu: %s", input->line,
             json_tokener_error_desc(error));
    return true;
}
