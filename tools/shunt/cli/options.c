#include "shunt/cli/options.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/cli/fail.h"
#include "common/options/read_option.h"

int next_option(int argc, char **argv, const char *verb, const char *letters,
                const struct option *options)
{
    const char *mistake;
    int letter = read_option(argc, argv, letters, options, &mistake);

    if (letter == '?')
        fail(EXIT_USAGE, "%s; see shunt %s --help", mistake, verb);
    return letter;
}

size_t parse_count(const char *option, const char *text, size_t least, size_t most)
{
    char *end;
    size_t count = strtoul(text, &end, 10);

    if (!isdigit((unsigned char)*text) || *end || count < least || count > most)
        fail(EXIT_USAGE, "%s must be a number from %zu to %zu", option, least, most);
    return count;
}

shunt_time parse_seconds(const char *option, const char *text)
{
    char *end;
    double seconds = strtod(text, &end);

    if (end == text || *end || !(seconds >= 0 && seconds <= 1e9))
        fail(EXIT_USAGE, "%s must be a number of seconds, such as 0.5", option);
    return (shunt_time)(seconds * 1e9);
}
