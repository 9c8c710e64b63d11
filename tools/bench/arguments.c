#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

#define MOST_BYTES ((uint64_t)1 << 40)

static const char usage[] =
    "Usage: shunt-bench serve ADDR [OPTION...]\n"
    "       shunt-bench run ADDR [--bulk | --beside BYTES] [OPTION...]\n"
    "\n"
    "`serve` answers until it is interrupted. `run` has it echo, checks every reply and reports\n"
    "the rate and the round trip; or sends it bulk and reports the bandwidth.\n"
    "\n"
    "  ADDR                  host:port or unix:/path; tcp:// or shm:// in front demands a lane\n"
    "  BYTES                 a number; K, M and G are powers of 1024\n"
    "  --cpu N               pin to this CPU, and further workers to the next ones\n"
    "  --wait MODE           adaptive (the default), spin or sleep\n"
    "  --gpu N               this end's CUDA ordinal, for --memory device (0)\n"
    "\n"
    "Of `serve`:\n"
    "  --workers N           (1)\n"
    "  --max-memory BYTES    what the working sets of all its clients may take (8G)\n"
    "\n"
    "Of `run`:\n"
    "  --size BYTES          of the payload (32; with --bulk 1M)\n"
    "  --depth N             calls in flight (1; with --bulk those that make 8M, from 2 to 32)\n"
    "  --seconds S           how long to measure; may be a fraction (2)\n"
    "  --timeout S           give each call a deadline (none)\n"
    "  --idle-connections N  hold this many more connections open meanwhile (0)\n"
    "  --json                print one JSON object\n"
    "  --bulk                send the payload as bulk, which the server reads into its own buffer\n"
    "  --beside BYTES        time single calls at random moments, while transfers of this size\n"
    "                        follow each other on the same connection\n"
    "\n"
    "With --bulk or --beside:\n"
    "  --memory KIND         at both ends: plain (the default); or shared or device, which come\n"
    "                        from shunt_mem_alloc()\n"
    "  --working-set BYTES   rotate through this much at both ends (one payload, reused)\n"
    "  --verify              write new contents for each call and check every byte, which is\n"
    "                        slow; each call in flight then has buffers of its own\n"
    "  --map                 the server maps it instead: reports maps a second, no bandwidth\n"
    "  --echo                the server returns it instead, and Shunt delivers it in its own\n"
    "                        memory at both ends; one call is in flight by default\n"
    "\n"
    "Example:\n"
    "  shunt-bench serve 127.0.0.1:7100 --cpu 0 &\n"
    "  shunt-bench run 127.0.0.1:7100 --cpu 1 --depth 64\n"
    "  shunt-bench run 127.0.0.1:7100 --cpu 1 --bulk --size 1M --memory shared\n"
    "\n"
    "The exit status is 1 if a call failed, and 2 for a mistake in the arguments.\n";

/* The options whose meaning depends on others. Numbers are 0 unless given. */
struct given {
    bool bulk, has_size;
    uint64_t size, beside;
    size_t depth;
    const char *only_for_bulk;
};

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

static shunt_bench_Memory parse_memory(const char *text)
{
    if (strcmp(text, "plain") == 0)
        return shunt_bench_Memory_PLAIN;
    if (strcmp(text, "shared") == 0)
        return shunt_bench_Memory_SHARED;
    if (strcmp(text, "device") == 0)
        return shunt_bench_Memory_DEVICE;
    errx(EXIT_USAGE, "--memory is \"%s\", but must be plain, shared or device", text);
}

static void choose_mode(struct bulk_arguments *bulk, enum bulk_mode mode)
{
    if (bulk->mode != BULK_WRITE && bulk->mode != mode)
        errx(EXIT_USAGE, "--map and --echo rule each other out");
    bulk->mode = mode;
}

/* Returns whether the option is one of those that describe bulk. */
static bool take_bulk_option(int key, const char *name, struct bulk_arguments *bulk)
{
    switch (key) {
    case 'm':
        bulk->memory = parse_memory(optarg);
        return true;
    case 'k':
        bulk->working_set = parse_whole(name, optarg, 1, MOST_BYTES);
        return true;
    case 'v':
        bulk->verify = true;
        return true;
    case 'p':
        choose_mode(bulk, BULK_MAP);
        return true;
    case 'e':
        choose_mode(bulk, BULK_ECHO);
        return true;
    default:
        return false;
    }
}

/* Returns the one verb that the option is for, or NULL if it is for both. */
static const char *take_option(int key, const char *name, struct arguments *arguments,
                               struct given *given)
{
    if (take_bulk_option(key, name, &arguments->bulk)) {
        given->only_for_bulk = name;
        return "run";
    }
    switch (key) {
    case 'c':
        arguments->cpu = (int)parse_whole(name, optarg, 0, 1023);
        return NULL;
    case 'w':
        arguments->wait = parse_wait(optarg);
        return NULL;
    case 'g':
        arguments->gpu = (uint32_t)parse_whole(name, optarg, 0, UINT16_MAX);
        return NULL;
    case 'W':
        arguments->workers = (uint32_t)parse_whole(name, optarg, 1, 1024);
        return "serve";
    case 'M':
        arguments->max_memory = parse_whole(name, optarg, 0, MOST_BYTES);
        return "serve";
    case 's':
        given->size = parse_whole(name, optarg, 0, MOST_BYTES);
        given->has_size = true;
        return "run";
    case 'd':
        given->depth = (size_t)parse_whole(name, optarg, 1, 1 << 20);
        return "run";
    case 'b':
        given->bulk = true;
        return "run";
    case 'B':
        given->beside = parse_whole(name, optarg, 1, MOST_BYTES);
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

/* Enough that the next transfer is there when one ends. An echo is for its round trip. */
static size_t default_depth(const struct bulk_arguments *bulk)
{
    uint64_t depth = (8 << 20) / bulk->size;

    if (bulk->mode == BULK_ECHO)
        return 1;
    return depth < 2 ? 2 : depth > 32 ? 32 : (size_t)depth;
}

static void settle_calls(struct arguments *arguments, const struct given *given)
{
    arguments->size = given->has_size ? given->size : 32;
    arguments->depth = given->depth ? given->depth : 1;
    if (arguments->size > 1 << 30)
        errx(EXIT_USAGE, "a --size above 1G needs --bulk");
}

static void settle_bulk(struct bulk_arguments *bulk, const struct given *given)
{
    if (given->beside && (given->bulk || given->depth))
        errx(EXIT_USAGE, "--beside rules out --bulk and --depth");
    bulk->size = given->beside ? given->beside : given->has_size ? given->size : 1 << 20;
    if (bulk->size == 0)
        errx(EXIT_USAGE, "--bulk needs a --size above 0");
    bulk->depth = given->beside ? 1 : given->depth ? given->depth : default_depth(bulk);
    if (bulk->working_set == 0)
        bulk->working_set = bulk->size;
    if (bulk->working_set < bulk->size)
        errx(EXIT_USAGE, "--working-set must hold at least one payload");
}

static void settle(struct arguments *arguments, const struct given *given)
{
    if (given->bulk || given->beside)
        settle_bulk(&arguments->bulk, given);
    else if (given->only_for_bulk)
        errx(EXIT_USAGE, "--%s needs --bulk or --beside", given->only_for_bulk);
    if (!given->bulk)
        settle_calls(arguments, given);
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
        {"gpu", required_argument, NULL, 'g'},
        {"max-memory", required_argument, NULL, 'M'},
        {"bulk", no_argument, NULL, 'b'},
        {"beside", required_argument, NULL, 'B'},
        {"memory", required_argument, NULL, 'm'},
        {"working-set", required_argument, NULL, 'k'},
        {"verify", no_argument, NULL, 'v'},
        {"map", no_argument, NULL, 'p'},
        {"echo", no_argument, NULL, 'e'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };
    const char *only_for_serve = NULL, *only_for_run = NULL;
    struct given given = {0};
    int key, index = 0;

    *arguments = (struct arguments){
        .cpu = -1, .workers = 1, .max_memory = (uint64_t)8 << 30, .duration = 2 * SHUNT_SECOND};
    while ((key = getopt_long(argc, argv, "h", options, &index)) != -1) {
        const char *its_verb = take_option(key, options[index].name, arguments, &given);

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
    settle(arguments, &given);
}
