#include "common/options/read_option.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool is_long_option(const char *word)
{
    return strncmp(word, "--", 2) == 0;
}

static bool is_option(const char *word)
{
    return is_long_option(word) || (word[0] == '-' && isalpha((unsigned char)word[1]));
}

/* `word` holds the option, unless that is `letter` within a group of short ones. */
static const char *describe(const char *word, int letter, const char *fault)
{
    static char text[200];

    if (is_long_option(word))
        snprintf(text, sizeof text, "the option %.*s %s", (int)strcspn(word, "=: "), word, fault);
    else
        snprintf(text, sizeof text, "the option -%c %s", letter, fault);
    return text;
}

int read_option(int argc, char **argv, const char *letters, const struct option *options,
                const char **mistake)
{
    int first = optind > 0 ? optind : 1;
    char quiet[40];

    snprintf(quiet, sizeof quiet, ":%s", letters);

    int key = getopt_long(argc, argv, quiet, options, NULL);
    /* Within a group of short options, getopt has not moved past the word yet. */
    const char *word = optind > first ? argv[optind - 1] : "";

    if (key == ':')
        *mistake = describe(word, optopt, "lacks its value");
    else if (key == '?')
        *mistake = describe(word, optopt,
                            is_long_option(word) && optopt ? "takes no value" : "is unknown");
    else if (key != -1 && optarg == word && is_option(word))
        *mistake = describe(argv[optind - 2], key, "lacks its value");
    else
        return key;
    return '?';
}
