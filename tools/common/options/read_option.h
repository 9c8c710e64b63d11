/* getopt_long() for both tools, whose own messages would repeat values that may be secrets. */
#ifndef SHUNT_TOOL_READ_OPTION_H
#define SHUNT_TOOL_READ_OPTION_H

#include <getopt.h>

/*
 * Like getopt_long(), but prints nothing. After a mistake it gives '?', and `*mistake` is a static
 * sentence that names the option and no value. An option is never taken for the value of the one
 * before it, so such a value must be attached, as in --proto=-a.proto.
 */
int read_option(int argc, char **argv, const char *letters, const struct option *options,
                const char **mistake);

#endif
