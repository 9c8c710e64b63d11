#include "base/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

struct unit {
    const char *suffix;
    int64_t scale;
};

/* Largest first, and of equals the one to print first. */
static const struct unit *units_of(enum quantity quantity)
{
    static const struct unit counts[] = {{"", 1}, {0}};
    static const struct unit bytes[] = {
        {"T", 1LL << 40}, {"TB", 1LL << 40}, {"TiB", 1LL << 40},
        {"G", 1 << 30},   {"GB", 1 << 30},   {"GiB", 1 << 30},
        {"M", 1 << 20},   {"MB", 1 << 20},   {"MiB", 1 << 20},
        {"K", 1 << 10},   {"KB", 1 << 10},   {"KiB", 1 << 10},
        {"", 1},          {"B", 1},          {0},
    };
    static const struct unit durations[] = {
        {"h", 3600 * SHUNT_SECOND},
        {"min", 60 * SHUNT_SECOND},
        {"s", SHUNT_SECOND},
        {"ms", SHUNT_MS},
        {"us", SHUNT_US},
        {"ns", 1},
        {0},
    };
    return quantity == BYTES ? bytes : quantity == DURATION ? durations : counts;
}

/* Not strtod(), whose decimal point follows the program's locale. */
bool quantity_parse(enum quantity quantity, const char *text, int64_t *value)
{
    double number = 0, divisor = 1;

    if (!isdigit((unsigned char)*text))
        return false;
    for (; isdigit((unsigned char)*text); text++)
        number = number * 10 + (*text - '0');
    if (*text == '.' && quantity != COUNT) {
        for (text++; isdigit((unsigned char)*text); text++) {
            number = number * 10 + (*text - '0');
            divisor *= 10;
        }
    }
    while (*text == ' ')
        text++;
    for (const struct unit *unit = units_of(quantity); unit->suffix; unit++) {
        double scaled = number * (double)unit->scale / divisor;

        if (strcasecmp(text, unit->suffix) == 0 && scaled < 0x1p62) {
            *value = (int64_t)scaled;
            return true;
        }
    }
    return false;
}

struct quantity_text quantity_text(enum quantity quantity, int64_t value)
{
    const struct unit *unit = units_of(quantity);
    struct quantity_text result;

    while (value % unit->scale != 0 || (value == 0 && unit->scale > 1))
        unit++;
    snprintf(result.text, sizeof result.text, "%" PRId64 "%s", value / unit->scale, unit->suffix);
    return result;
}

const char *quantity_name(enum quantity quantity)
{
    return quantity == BYTES ? "a size" : quantity == DURATION ? "a duration" : "a whole number";
}
