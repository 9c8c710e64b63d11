#include <stdio.h>
#include <stdlib.h>

#include "shunt/verbs/debug.h"

static const char usage[] = "Usage: shunt log ADDR [LEVEL]\n"
                            "\n"
                            "Shows the log level of the server's process, or sets it to off, "
                            "error, warn, info or debug.\n" DEBUG_ACCESS_USAGE "\n"
                            "Example:\n"
                            "  shunt log localhost:7100 debug\n";

static void check_level(const char *level)
{
    static const char *const levels[] = {"off", "error", "warn", "info", "debug"};

    for (size_t i = 0; i < sizeof levels / sizeof *levels; i++)
        if (strcmp(level, levels[i]) == 0)
            return;
    fail(EXIT_USAGE, "the level must be off, error, warn, info or debug");
}

int log_main(int argc, char **argv)
{
    static struct remote remote = {"log", usage, .most_operands = 1, .timeout = 5 * SHUNT_SECOND};
    const shunt_admin_LogReply *reply;

    remote_parse(&remote, argc, argv);
    if (remote.operand_count > 0)
        check_level(remote.operands[0]);
    remote_connect(&remote, false);

    shunt_admin_LogRequest request = {.level = shunt_str_of(remote.operands[0])};
    debug_check(&remote, shunt_admin_Debug_Log(remote.call, &request, &reply));
    if (remote.json) {
        json_object *whole = must(json_object_new_object());

        json_set(whole, "level", json_text(reply->level));
        json_set(whole, "previous", json_text(reply->previous));
        json_print(whole);
    } else if (remote.operand_count > 0) {
        printf("%s (was %s)\n", printable(reply->level), printable(reply->previous));
    } else {
        puts(printable(reply->level));
    }
    return remote_finish(&remote, EXIT_SUCCESS);
}
