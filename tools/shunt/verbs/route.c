#include <err.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cli/output.h"
#include "rdma/system/routes.h"
#include "shunt/cli/deadline.h"
#include "shunt/cli/options.h"
#include "shunt/cli/verbs.h"

static const char usage[] =
    "Usage: shunt route DEST --dev IFACE [--rule best|roce] [--json] [-t SECONDS]\n"
    "\n"
    "Says whether the interface reaches DEST, and lists the routes of all tables that cover it.\n"
    "\n"
    "  DEST         an IPv4 or IPv6 address, or a name, whose first address is used\n"
    "  --dev IFACE  the network interface; for a RoCE device, the one that `rdma link` shows\n"
    "  --rule best  no interface may have a more specific route (the default)\n"
    "  --rule roce  any route will do, but a default route only if none is more specific;\n"
    "               this is what Shunt asks of a RoCE device\n"
    "  --json       print one JSON object\n"
    "  -t, --timeout SECONDS\n"
    "               for the whole command\n"
    "\n"
    "Examples:\n"
    "  shunt route 10.1.2.3 --dev eth1\n"
    "  shunt route fd00:1::3 --dev eth1 --rule roce --json\n"
    "\n"
    "The exit status is 0 for reachable, 1 for not, and 2 for a mistake or a failure.\n";

static const char *const rule_names[] = {[ROUTE_RULE_BEST] = "best", [ROUTE_RULE_ROCE] = "roce"};
static const char *const state_names[] = {[ROUTE_USABLE] = "usable",
                                          [ROUTE_LOCAL] = "local",
                                          [ROUTE_REJECTS] = "rejects",
                                          [ROUTE_SHADOWED] = "overridden",
                                          [ROUTE_DOWN] = "down"};

struct arguments {
    const char *destination, *interface;
    enum route_rule rule;
    bool json;
};

struct verdict {
    bool is_reachable;
    char why[300];
    const struct route_match *matches;
    size_t count;
};

static enum route_rule parse_rule(const char *text)
{
    for (size_t i = 0; i < sizeof rule_names / sizeof rule_names[0]; i++)
        if (strcmp(text, rule_names[i]) == 0)
            return (enum route_rule)i;
    errx(EXIT_USAGE, "--rule is \"%s\", but must be best or roce", text);
}

static void take_option(int key, struct arguments *arguments)
{
    switch (key) {
    case 'd':
        arguments->interface = optarg;
        break;
    case 'r':
        arguments->rule = parse_rule(optarg);
        break;
    case 'j':
        arguments->json = true;
        break;
    case 't':
        deadline_set(optarg);
        break;
    default:
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    }
}

static struct arguments parse_arguments(int argc, char **argv)
{
    static const struct option options[] = {
        {"dev", required_argument, NULL, 'd'}, {"rule", required_argument, NULL, 'r'},
        {"json", no_argument, NULL, 'j'},      {"timeout", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},      {0},
    };
    struct arguments arguments = {.rule = ROUTE_RULE_BEST};
    int key;

    while ((key = next_option(argc, argv, "route", "ht:", options)) != -1)
        take_option(key, &arguments);
    if (argc - optind != 1)
        errx(EXIT_USAGE, "name one destination; see shunt route --help");
    if (!arguments.interface)
        errx(EXIT_USAGE, "name an interface with --dev; see shunt route --help");
    arguments.destination = argv[optind];
    return arguments;
}

static void resolve(const char *text, struct sockaddr_storage *address)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    int error = getaddrinfo(text, NULL, &hints, &found);

    if (error != 0)
        errx(EXIT_USAGE, "\"%s\" is neither an IP address nor a name that resolves: %s", text,
             gai_strerror(error));
    memcpy(address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
}

static void print_text(const struct arguments *arguments, const struct verdict *verdict)
{
    printf("%s by rule %s: %s\n", verdict->is_reachable ? "reachable" : "not reachable",
           rule_names[arguments->rule], verdict->why);
    for (size_t i = 0; i < verdict->count; i++) {
        const struct route_match *route = &verdict->matches[i];

        if (route->state == ROUTE_LOCAL || route->state == ROUTE_REJECTS)
            printf("  %s %s", route->type, route->prefix);
        else
            printf("  %s", route->prefix);
        if (route->ifindex != 0)
            printf(" dev %s", route->interface);
        printf(" table %s metric %u", route->table_name, route->metric);
        if (route->state == ROUTE_SHADOWED || route->state == ROUTE_DOWN)
            printf(" (%s)", state_names[route->state]);
        putchar('\n');
    }
}

static void add_route(const struct route_match *route, json_object *entry)
{
    json_set_text(entry, "prefix", route->prefix);
    json_set_text(entry, "type", route->type);
    if (route->ifindex != 0)
        json_set_text(entry, "dev", route->interface);
    json_set_text(entry, "state", state_names[route->state]);
    json_set_count(entry, "table", route->table);
    json_set_count(entry, "metric", route->metric);
}

/* Not by json_print(), whose exit status after a failed write means "not reachable" here. */
static void print_json(const struct arguments *arguments, const struct verdict *verdict)
{
    json_object *whole = must(json_object_new_object());

    json_set_flag(whole, "reachable", verdict->is_reachable);
    json_set_text(whole, "destination", arguments->destination);
    json_set_text(whole, "dev", arguments->interface);
    json_set_text(whole, "rule", rule_names[arguments->rule]);
    json_set_text(whole, "why", verdict->why);

    json_object *routes = json_set_array(whole, "routes");
    for (size_t i = 0; i < verdict->count; i++)
        add_route(&verdict->matches[i], json_append_object(routes));
    puts(json_line(whole));
    json_object_put(whole);
}

int route_main(int argc, char **argv)
{
    struct arguments arguments = parse_arguments(argc, argv);
    int ifindex = (int)if_nametoindex(arguments.interface);
    struct sockaddr_storage destination;
    struct verdict verdict;

    if (ifindex == 0)
        errx(EXIT_USAGE, "there is no interface \"%s\"; `ip link` lists them", arguments.interface);
    deadline_watch(EXIT_USAGE, "looking up", arguments.destination);
    resolve(arguments.destination, &destination);

    struct routes *routes = routes_open(verdict.why, sizeof verdict.why);
    if (!routes)
        errx(EXIT_USAGE, "%s", verdict.why);
    verdict.is_reachable = routes_reach(routes, arguments.rule, (struct sockaddr *)&destination,
                                        ifindex, verdict.why, sizeof verdict.why);
    if (!routes_evidence(routes, &verdict.matches, &verdict.count))
        errx(EXIT_USAGE, "%s", verdict.why);
    (arguments.json ? print_json : print_text)(&arguments, &verdict);
    routes_close(routes);
    if (fflush(stdout) != 0 || ferror(stdout)) /* not EXIT_FAILURE, which means "not reachable" */
        err(EXIT_USAGE, "cannot write the output");
    return verdict.is_reachable ? EXIT_SUCCESS : EXIT_FAILURE;
}
