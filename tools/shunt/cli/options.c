#include "shunt/cli/options.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/cli/fail.h"

int next_option(int argc, char **argv, const char *verb, const char *letters,
                const struct option *options)
{
    int first = optind > 0 ? optind : 1;
    char quiet[40];

    snprintf(quiet, sizeof quiet, ":%s", letters);

    int letter = getopt_long(argc, argv, quiet, options, NULL);
    if (letter != '?' && letter != ':')
        return letter;

    /* Within a group of short options, getopt has not moved past the word yet. */
    const char *word = optind > first ? argv[optind - 1] : "";
    char letter_alone[] = {'-', (char)optopt, '\0'};
    const char *name = strncmp(word, "--", 2) == 0 ? word : letter_alone;
    fail(EXIT_USAGE, "the option %.*s %s; see shunt %s --help", (int)strcspn(name, "=: "), name,
         letter == ':'            ? "lacks its value"
         : name == word && optopt ? "takes no value"
                                  : "is unknown",
         verb);
}

shunt_time parse_seconds(const char *option, const char *text)
{
    char *end;
    double seconds = strtod(text, &end);

    /* The text is not repeated: where the number was left out, it is the next option. */
    if (end == text || *end || !(seconds >= 0 && seconds <= 1e9))
        fail(EXIT_USAGE, "%s must be a number of seconds, such as 0.5", option);
    return (shunt_time)(seconds * 1e9);
}
