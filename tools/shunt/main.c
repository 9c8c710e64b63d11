#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shunt/cli/verbs.h"

static const struct verb {
    const char *name, *summary, *example;
    int (*run)(int argc, char **argv);
} verbs[] = {
    {"info", "say which transports, devices and settings this host has, and why", "", info_main},
    {"ping", "time round trips, and with -v show how the lane was chosen", "-v node7:7100",
     ping_main},
    {"list", "list a server's methods, or show one's messages", "node7:7100", list_main},
    {"call", "call a method with JSON", "node7:7100 kv.Store/Get '{\"key\": \"a\"}'", call_main},
    {"stats", "print a server's connections, fallbacks, calls, errors and latency",
     "--prometheus node7:7100", stats_main},
    {"top", "show live rates and latencies by method", "node7:7100", top_main},
    {"health", "ask whether a server is serving", "node7:7100", health_main},
    {"conns", "list a server's connections, their memory, and what they wait for", "localhost:7100",
     conns_main},
    {"calls", "list a server's oldest unanswered requests, and what they wait for",
     "-i 1 localhost:7100", calls_main},
    {"log", "show or change a server's log level", "localhost:7100 debug", log_main},
    {"route", "say whether an interface reaches an address, and by which routes",
     "10.1.2.3 --dev eth1 --rule roce", route_main},
};

enum {
    VERB_COUNT = sizeof verbs / sizeof verbs[0]
};

static void print_usage(FILE *stream)
{
    fputs("Usage: shunt VERB [ARGUMENT...]\n"
          "       shunt VERB --help\n"
          "       shunt --version\n"
          "\n"
          "Verbs:\n",
          stream);
    for (size_t i = 0; i < VERB_COUNT; i++)
        fprintf(stream, "  %-8s%s\n", verbs[i].name, verbs[i].summary);
    fputs("\nExamples:\n", stream);
    for (size_t i = 0; i < VERB_COUNT; i++)
        fprintf(stream, "  shunt %s%s%s\n", verbs[i].name, *verbs[i].example ? " " : "",
                verbs[i].example);
    fputs(
        "\nEvery verb takes --json and --timeout. The exit status is 0 for success, 1 for no or a\n"
        "failure, 2 for a mistake in the arguments, 3 for no connection, and 64 plus the code of "
        "a\n"
        "call that failed.\n",
        stream);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("shunt " SHUNT_BUILD_VERSION);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < VERB_COUNT; i++) {
        if (strcmp(argv[1], verbs[i].name) == 0) {
            argv[1] = argv[0];
            return verbs[i].run(argc - 1, argv + 1);
        }
    }
    if (*argv[1] == '-') /* not repeated, since it may be a header */
        errx(EXIT_USAGE, "the verb comes before the options; see shunt --help");
    errx(EXIT_USAGE, "there is no verb \"%s\"; see shunt --help", argv[1]);
}
