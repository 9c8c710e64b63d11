#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

static const char usage[] =
    "Usage: shunt-bench serve ADDR [--cpu N] [--wait MODE] [--workers N]\n"
    "       shunt-bench run ADDR [--size BYTES] [--depth N] [--seconds S] [--cpu N]\n"
    "                            [--wait MODE] [--timeout S] [--idle-connections N] [--json]\n"
    "\n"
    "`serve` echoes until it is interrupted. `run` calls it, checks every reply and reports the\n"
    "rate and the round trip.\n"
    "\n"
    "  ADDR                  host:port or unix:/path; tcp:// or shm:// in front demands a lane\n"
    "  --cpu N               pin to this CPU, and further workers to the next ones\n"
    "  --wait MODE           adaptive (the default), spin or sleep\n"
    "  --workers N           of the server (1)\n"
    "  --size BYTES          of the payload; K, M and G are powers of 1024 (32)\n"
    "  --depth N             calls in flight (1)\n"
    "  --seconds S           how long to measure; may be a fraction (2)\n"
    "  --timeout S           give each call a deadline (none)\n"
    "  --idle-connections N  hold this many more connections open meanwhile (0)\n"
    "  --json                print one JSON object\n"
    "\n"
    "Example:\n"
    "  shunt-bench serve 127.0.0.1:7100 --cpu 0 &\n"
    "  shunt-bench run 127.0.0.1:7100 --cpu 1 --depth 64\n"
    "\n"
    "The exit status is 1 if a call failed, and 2 for a mistake in the arguments.\n";

static uint64_t parse_whole(const char *name, const char *text, uint64_t least, uint64_t most)
{
    static const char units[] = "KMG";
    char *end;

    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    const char *unit = *end && end != text ? strchr(units, *end & ~0x20) : NULL;
    unsigned shift = unit ? 10 * (unsigned)(unit - units + 1) : 0;

    if (text[0] < '0' || text[0] > '9' || errno || end[unit ? 1 : 0] || value > most >> shift ||
        value << shift < least)
        errx(EXIT_USAGE, "--%s is \"%s\", but must be a whole number from %llu to %llu", name, text,
             (unsigned long long)least, (unsigned long long)most);
    return value << shift;
}

static shunt_time parse_seconds(const char *name, const char *text)
{
    char *end;
    double seconds = strtod(text, &end);

    if (*end || !(seconds >= 1e-6 && seconds <= 1e6))
        errx(EXIT_USAGE, "--%s is \"%s\", but must be seconds from 0.000001 to 1000000", name,
             text);
    return (shunt_time)(seconds * (double)SHUNT_SECOND);
}

static shunt_wait_mode parse_wait(const char *text)
{
    if (strcmp(text, "adaptive") == 0)
        return SHUNT_WAIT_ADAPTIVE;
    if (strcmp(text, "spin") == 0)
        return SHUNT_WAIT_SPIN;
    if (strcmp(text, "sleep") == 0)
        return SHUNT_WAIT_SLEEP;
    errx(EXIT_USAGE, "--wait is \"%s\", but must be adaptive, spin or sleep", text);
}

/* Returns the one verb that the option is for, or NULL if it is for both. */
static const char *take_option(int key, const char *name, struct arguments *arguments)
{
    switch (key) {
    case 'c':
        arguments->cpu = (int)parse_whole(name, optarg, 0, 1023);
        return NULL;
    case 'w':
        arguments->wait = parse_wait(optarg);
        return NULL;
    case 'W':
        arguments->workers = (uint32_t)parse_whole(name, optarg, 1, 1024);
        return "serve";
    case 's':
        arguments->size = (size_t)parse_whole(name, optarg, 0, 1 << 30);
        return "run";
    case 'd':
        arguments->depth = (size_t)parse_whole(name, optarg, 1, 1 << 20);
        return "run";
    case 'i':
        arguments->idle_connections = (size_t)parse_whole(name, optarg, 0, 1 << 20);
        return "run";
    case 'S':
        arguments->duration = parse_seconds(name, optarg);
        return "run";
    case 't':
        arguments->timeout = parse_seconds(name, optarg);
        return "run";
    case 'j':
        arguments->json = true;
        return "run";
    case 'h':
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    case 'V':
        printf("shunt-bench %s\n", shunt_version());
        exit(EXIT_SUCCESS);
    default:
        errx(EXIT_USAGE, "see shunt-bench --help");
    }
}

void parse_arguments(int argc, char **argv, const char **verb, struct arguments *arguments)
{
    static const struct option options[] = {
        {"cpu", required_argument, NULL, 'c'},
        {"wait", required_argument, NULL, 'w'},
        {"workers", required_argument, NULL, 'W'},
        {"size", required_argument, NULL, 's'},
        {"depth", required_argument, NULL, 'd'},
        {"idle-connections", required_argument, NULL, 'i'},
        {"seconds", required_argument, NULL, 'S'},
        {"timeout", required_argument, NULL, 't'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };
    const char *only_for_serve = NULL, *only_for_run = NULL;
    int key, index = 0;

    *arguments = (struct arguments){
        .cpu = -1, .workers = 1, .size = 32, .depth = 1, .duration = 2 * SHUNT_SECOND};
    while ((key = getopt_long(argc, argv, "h", options, &index)) != -1) {
        const char *its_verb = take_option(key, options[index].name, arguments);

        if (its_verb)
            *(strcmp(its_verb, "run") == 0 ? &only_for_run : &only_for_serve) = options[index].name;
    }
    if (argc - optind != 2 ||
        (strcmp(argv[optind], "serve") != 0 && strcmp(argv[optind], "run") != 0)) {
        fputs(usage, stderr);
        exit(EXIT_USAGE);
    }
    *verb = argv[optind];
    arguments->address = argv[optind + 1];

    const char *misplaced = strcmp(*verb, "run") == 0 ? only_for_serve : only_for_run;
    if (misplaced)
        errx(EXIT_USAGE, "--%s is not an option of `%s`", misplaced, *verb);
}
