#include "common.h"

#include <err.h>

grpc_testing_Filler filler_of(int32_t size)
{
    static uint8_t zeros[LARGEST_FILLER];

    return (grpc_testing_Filler){.zeros = shunt_bytes_of(zeros, (size_t)size)};
}

static void read_flag(const char *argument, const struct flag *flags)
{
    for (; flags->name && strncmp(argument, "--", 2) == 0; flags++) {
        size_t length = strlen(flags->name);

        if (strncmp(argument + 2, flags->name, length) == 0 && argument[2 + length] == '=') {
            *flags->value = argument + 2 + length + 1;
            return;
        }
    }
    errx(2, "%s is not --NAME=VALUE for one of this program's flags", argument);
}

void read_flags(char **argv, const struct flag *flags)
{
    while (*++argv)
        read_flag(*argv, flags);
}

bool is_true(const char *value)
{
    if (strcmp(value, "true") != 0 && strcmp(value, "false") != 0)
        errx(2, "'%s' is neither true nor false", value);
    return strcmp(value, "true") == 0;
}
