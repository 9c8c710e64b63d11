#include "soak/server_stats.h"

#include <stdlib.h>

#include "support/harness.h"
#include "support/namespaces.h"

#define COMMAND BUILD_FOLDER "/bin/shunt stats --prometheus "

static char output[128 << 10];

uint64_t server_stats_value(const struct group *group, const char *series)
{
    const char *address = group->shared->links[STEADY_LINK].address;

    if (shell_output(output, sizeof output, COMMAND "%s", address) != 0)
        test_fail(__FILE__, __LINE__, "no statistics from %s: %s", address, output);

    const char *line = strstr(output, series);
    return line ? strtoull(line + strlen(series), NULL, 10) : 0;
}

bool server_stats_come_from(const struct group *group, const char *name)
{
    return shell_output(output, sizeof output, "SHUNT_SERVER_NAME=%s " COMMAND "%s", name,
                        group->shared->links[STEADY_LINK].address) == 0;
}
