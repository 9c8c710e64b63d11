/* What the options of every verb share. */
#ifndef SHUNT_TOOL_OPTIONS_H
#define SHUNT_TOOL_OPTIONS_H

#include <getopt.h>

#include <shunt/shunt.h>

/* Like read_option(), but a mistake ends the program. */
int next_option(int argc, char **argv, const char *verb, const char *letters,
                const struct option *options);

/* A mistake ends the program. */
size_t parse_count(const char *option, const char *text, size_t least, size_t most);
shunt_time parse_seconds(const char *option, const char *text);

#endif
