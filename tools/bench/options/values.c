#include "bench/options/values.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Moves `*at` past it. */
static bool read_whole(const char **at, struct range range, uint64_t *value)
{
    static const char units[] = "KMG";
    char *end;

    if (!isdigit((unsigned char)**at))
        return false;
    errno = 0;
    *value = strtoull(*at, &end, 10);

    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    for (ptrdiff_t powers = unit ? unit - units + 1 : 0; powers > 0; powers--)
        if (__builtin_mul_overflow(*value, range.unit, value))
            return false;
    *at = unit ? end + 1 : end;
    return errno == 0 && *value >= range.least && *value <= range.most;
}

static _Noreturn void refuse(const char *option, const char *text, struct range range,
                             const char *more)
{
    errx(EXIT_USAGE, "--%s is \"%s\", but must be a whole number from %" PRIu64 " to %" PRIu64 "%s",
         option, text, range.least, range.most, more);
}

uint64_t parse_whole(const char *option, const char *text, struct range range)
{
    const char *at = text;
    uint64_t value;

    if (!read_whole(&at, range, &value) || *at)
        refuse(option, text, range, "");
    return value;
}

static bool read_span(const char **at, struct range range, uint64_t *from, uint64_t *to)
{
    if (!read_whole(at, range, from))
        return false;
    *to = *from;
    if (strncmp(*at, "..", 2) != 0)
        return true;
    *at += 2;
    return read_whole(at, range, to) && *from <= *to;
}

struct series parse_series(const char *option, const char *text, struct range range)
{
    struct series series = {0};
    const char *at = text;

    do {
        uint64_t value, last;

        if (!read_span(&at, range, &value, &last) || (*at && *at != ','))
            refuse(option, text, range, ", a list such as 1,8,64, or a range such as 1..64");
        for (;; value = value == 0 ? 1 : value > last / 2 ? last : 2 * value) {
            if (series.count == SERIES_MAX)
                errx(EXIT_USAGE, "--%s has more than %d values", option, SERIES_MAX);
            series.values[series.count++] = value;
            if (value == last)
                break;
        }
    } while (*at++);
    return series;
}

shunt_time parse_seconds(const char *option, const char *text)
{
    char *end;
    double seconds = strtod(text, &end);

    if (*end || !(seconds >= 1e-6 && seconds <= 1e6))
        errx(EXIT_USAGE, "--%s is \"%s\", but must be seconds from 0.000001 to 1000000", option,
             text);
    return (shunt_time)(seconds * (double)SHUNT_SECOND);
}

unsigned parse_choice(const char *option, const char *text, const char *const words[])
{
    char choices[100] = "";

    for (unsigned i = 0; words[i]; i++) {
        size_t length = strlen(choices);
        const char *joint = words[i + 1] ? ", " : " or ";

        if (strcmp(text, words[i]) == 0)
            return i;
        snprintf(choices + length, sizeof choices - length, "%s%s", i > 0 ? joint : "", words[i]);
    }
    errx(EXIT_USAGE, "--%s is \"%s\", but must be %s", option, text, choices);
}
