/* What the options of every verb share. */
#ifndef SHUNT_TOOL_OPTIONS_H
#define SHUNT_TOOL_OPTIONS_H

#include <getopt.h>

#include <shunt/shunt.h>

/*
 * Like getopt_long(), but a mistake ends the program. The error names the option without its
 * value, which may be a secret.
 */
int next_option(int argc, char **argv, const char *verb, const char *letters,
                const struct option *options);

/* A mistake ends the program. */
shunt_time parse_seconds(const char *option, const char *text);

#endif
