#include "bench/options/arguments.h"

#include <ctype.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/common/buffer.h"
#include "bench/options/settle.h"
#include "bench/options/usage.h"
#include "common/options/read_option.h"

/* In groups, by what they describe. */
enum key {
    OPTION_SIZE = 256,
    OPTION_DEPTH,
    OPTION_CLIENTS,
    OPTION_RATE,
    OPTION_STREAM,
    OPTION_CONNECT,
    OPTION_BULK,
    OPTION_BESIDE,

    OPTION_MEMORY,
    OPTION_WORKING_SET,
    OPTION_VERIFY,
    OPTION_MAP,
    OPTION_ECHO,

    OPTION_PAGE,
    OPTION_POOLS,
    OPTION_PAGED,

    OPTION_COMPUTE,
    OPTION_ASLEEP,
    OPTION_SERIAL,

    OPTION_LANES,
    OPTION_SECONDS,
    OPTION_THREADS,
    OPTION_TIMEOUT,
    OPTION_IDLE,
    OPTION_JSON,
    OPTION_CSV,
    OPTION_PROGRESS,

    OPTION_HANDLER_TIME,
    OPTION_OVERLOAD,
    OPTION_CHANNEL,
    OPTION_SHARE_CHANNEL,

    OPTION_METHOD,
    OPTION_DATA,
    OPTION_DATA_FILE,
    OPTION_MESSAGES,
    OPTION_CALLS,
    OPTION_IGNORE_UNKNOWN,
    OPTION_IN,
    OPTION_HEADER,
    OPTION_PROTO,
    OPTION_PROTO_PATH,

    OPTION_WORKERS,
    OPTION_HANDLER_THREADS,
    OPTION_MAX_MEMORY,

    OPTION_FULL,
    OPTION_AT,
    OPTION_CPU,
    OPTION_WAIT,
    OPTION_GPU,
    OPTION_VERSION,
};

static const struct option options[] = {
    {"size", required_argument, NULL, OPTION_SIZE},
    {"depth", required_argument, NULL, OPTION_DEPTH},
    {"clients", required_argument, NULL, OPTION_CLIENTS},
    {"rate", required_argument, NULL, OPTION_RATE},
    {"stream", no_argument, NULL, OPTION_STREAM},
    {"connect", no_argument, NULL, OPTION_CONNECT},
    {"bulk", no_argument, NULL, OPTION_BULK},
    {"beside", required_argument, NULL, OPTION_BESIDE},
    {"memory", required_argument, NULL, OPTION_MEMORY},
    {"working-set", required_argument, NULL, OPTION_WORKING_SET},
    {"verify", no_argument, NULL, OPTION_VERIFY},
    {"map", no_argument, NULL, OPTION_MAP},
    {"echo", no_argument, NULL, OPTION_ECHO},
    {"page", required_argument, NULL, OPTION_PAGE},
    {"pools", required_argument, NULL, OPTION_POOLS},
    {"paged", required_argument, NULL, OPTION_PAGED},
    {"compute", required_argument, NULL, OPTION_COMPUTE},
    {"asleep", no_argument, NULL, OPTION_ASLEEP},
    {"serial", no_argument, NULL, OPTION_SERIAL},
    {"lanes", required_argument, NULL, OPTION_LANES},
    {"seconds", required_argument, NULL, OPTION_SECONDS},
    {"threads", required_argument, NULL, OPTION_THREADS},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"idle-connections", required_argument, NULL, OPTION_IDLE},
    {"json", no_argument, NULL, OPTION_JSON},
    {"csv", no_argument, NULL, OPTION_CSV},
    {"progress", no_argument, NULL, OPTION_PROGRESS},
    {"handler-time", required_argument, NULL, OPTION_HANDLER_TIME},
    {"overload", no_argument, NULL, OPTION_OVERLOAD},
    {"channel", required_argument, NULL, OPTION_CHANNEL},
    {"share-channel", no_argument, NULL, OPTION_SHARE_CHANNEL},
    {"method", required_argument, NULL, OPTION_METHOD},
    {"data", required_argument, NULL, OPTION_DATA},
    {"data-file", required_argument, NULL, OPTION_DATA_FILE},
    {"messages", required_argument, NULL, OPTION_MESSAGES},
    {"calls", required_argument, NULL, OPTION_CALLS},
    {"ignore-unknown", no_argument, NULL, OPTION_IGNORE_UNKNOWN},
    {"in", required_argument, NULL, OPTION_IN},
    {"header", required_argument, NULL, OPTION_HEADER},
    {"proto", required_argument, NULL, OPTION_PROTO},
    {"proto_path", required_argument, NULL, OPTION_PROTO_PATH},
    {"full", no_argument, NULL, OPTION_FULL},
    {"workers", required_argument, NULL, OPTION_WORKERS},
    {"handler-threads", required_argument, NULL, OPTION_HANDLER_THREADS},
    {"max-memory", required_argument, NULL, OPTION_MAX_MEMORY},
    {"at", required_argument, NULL, OPTION_AT},
    {"cpu", required_argument, NULL, OPTION_CPU},
    {"wait", required_argument, NULL, OPTION_WAIT},
    {"gpu", required_argument, NULL, OPTION_GPU},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, OPTION_VERSION},
    {0},
};

static struct range bytes_from(uint64_t least)
{
    return (struct range){least, (uint64_t)1 << 40, 1024};
}

static struct range between(uint64_t least, uint64_t most)
{
    return (struct range){least, most, 1024};
}

static void choose_work(struct given *given, const char *name, enum work work)
{
    if (given->kind && given->sweep.work != work)
        errx(EXIT_USAGE, "--%s and --%s rule each other out", given->kind, name);
    given->kind = name;
    given->sweep.work = work;
}

static void take_work_option(int key, const char *name, struct given *given)
{
    struct sweep *sweep = &given->sweep;

    given->work = given->client = name;
    if (key == OPTION_SIZE) {
        sweep->sizes = parse_series(name, optarg, bytes_from(0));
    } else if (key == OPTION_DEPTH) {
        sweep->depths = parse_series(name, optarg, between(1, 1 << 20));
    } else if (key == OPTION_CLIENTS) {
        sweep->clients = parse_series(name, optarg, between(1, 1 << 20));
    } else if (key == OPTION_RATE) {
        sweep->rates = parse_series(name, optarg, (struct range){1, 1000000000, 1000});
        choose_work(given, name, WORK_PACED);
    } else if (key == OPTION_BESIDE) {
        sweep->beside = parse_whole(name, optarg, bytes_from(1));
        choose_work(given, name, WORK_BESIDE);
    } else {
        choose_work(given, name,
                    key == OPTION_STREAM ? WORK_STREAM
                    : key == OPTION_BULK ? WORK_BULK
                                         : WORK_CONNECT);
    }
}

static void take_bulk_option(int key, const char *name, struct given *given)
{
    struct bulk_workload *bulk = &given->sweep.bulk;
    enum bulk_mode mode = key == OPTION_MAP ? BULK_MAP : BULK_ECHO;

    given->bulk = given->client = name;
    given->memory = key == OPTION_MEMORY ? name : given->memory;
    if (key == OPTION_MEMORY)
        bulk->memory = (shunt_bench_Memory)parse_choice(name, optarg, memory_names);
    else if (key == OPTION_WORKING_SET)
        bulk->working_set = parse_whole(name, optarg, bytes_from(1));
    else if (key == OPTION_VERIFY)
        bulk->verify = true;
    else if (bulk->mode == BULK_WRITE || bulk->mode == mode)
        bulk->mode = mode;
    else
        errx(EXIT_USAGE, "--map and --echo rule each other out");
}

static void take_paging_option(int key, const char *name, struct given *given)
{
    struct paging *paging = &given->sweep.bulk.paging;

    given->paging = given->bulk = given->client = name;
    given->ends = key == OPTION_PAGED ? name : given->ends;
    if (key == OPTION_PAGE)
        paging->page = parse_whole(name, optarg, bytes_from(1));
    else if (key == OPTION_POOLS)
        paging->pools = (uint32_t)parse_whole(name, optarg, between(1, POOLS_MAX));
    else
        paging->ends = (enum paged_ends)parse_choice(name, optarg, paged_names);
}

static void take_computing_option(int key, const char *name, struct given *given)
{
    struct computing *computing = &given->sweep.bulk.computing;

    given->computing = given->client = name;
    if (key == OPTION_COMPUTE)
        computing->time = parse_seconds(name, optarg);
    else if (key == OPTION_ASLEEP)
        computing->is_asleep = true;
    else
        computing->is_serial = true;
}

static void take_client_option(int key, const char *name, struct given *given,
                               struct arguments *arguments)
{
    enum format format = key == OPTION_JSON ? FORMAT_JSON : FORMAT_CSV;

    given->client = name;
    if (key == OPTION_LANES)
        given->sweep.lanes = optarg;
    else if (key == OPTION_SECONDS)
        arguments->duration = parse_seconds(name, optarg);
    else if (key == OPTION_THREADS)
        arguments->threads = (uint32_t)parse_whole(name, optarg, between(1, 1024));
    else if (key == OPTION_TIMEOUT)
        arguments->timeout = parse_seconds(name, optarg);
    else if (key == OPTION_IDLE)
        arguments->idle_connections = (size_t)parse_whole(name, optarg, between(0, 1 << 20));
    else if (key == OPTION_PROGRESS)
        arguments->shows_progress = true;
    else if (arguments->format == FORMAT_TABLE || arguments->format == format)
        arguments->format = format;
    else
        errx(EXIT_USAGE, "--json and --csv rule each other out");
}

static void take_call_option(int key, const char *name, struct given *given,
                             struct arguments *arguments)
{
    given->work = given->client = name;
    given->channel = key == OPTION_CHANNEL ? name : given->channel;
    if (key == OPTION_HANDLER_TIME)
        arguments->handler_time = parse_seconds(name, optarg);
    else if (key == OPTION_OVERLOAD)
        arguments->is_overload = true;
    else if (key == OPTION_CHANNEL)
        arguments->channel = (enum channel_kind)parse_choice(name, optarg, channel_names);
    else
        arguments->shares_channel = true;
}

/* The report repeats it, so it has nothing that would need escaping there. */
static const char *parse_method(const char *text)
{
    bool is_name = strpbrk(text, "./") != NULL;

    for (const char *at = text; *at; at++)
        is_name &= isalnum((unsigned char)*at) || strchr("_./", *at);
    if (!is_name)
        errx(EXIT_USAGE, "--method must be a service and its method, such as kv.Store/Put");
    return text;
}

static void add_text(struct texts *texts, const char *name)
{
    if (!*optarg)
        errx(EXIT_USAGE, "the value of --%s is empty", name);
    texts->items = or_exit(reallocarray(texts->items, texts->count + 1, sizeof *texts->items));
    texts->items[texts->count++] = optarg;
}

static void take_method_option(int key, const char *name, struct given *given,
                               struct arguments *arguments)
{
    struct method_options *method = &arguments->method;
    struct range count = {1, (uint64_t)1 << 40, 1000};

    if (method_left_out)
        errx(EXIT_USAGE, "%s", method_left_out);
    if ((key == OPTION_DATA || key == OPTION_DATA_FILE) && (method->data || method->data_file))
        errx(EXIT_USAGE, "give one --data or one --data-file, which may hold several requests");
    given->work = given->client = given->method = name;
    if (key == OPTION_METHOD)
        method->name = parse_method(optarg);
    else if (key == OPTION_DATA)
        method->data = optarg;
    else if (key == OPTION_DATA_FILE)
        method->data_file = optarg;
    else if (key == OPTION_MESSAGES)
        arguments->messages = parse_whole(name, optarg, count);
    else if (key == OPTION_CALLS)
        arguments->calls = parse_whole(name, optarg, count);
    else if (key == OPTION_IGNORE_UNKNOWN)
        method->ignores_unknown = true;
    else
        add_text(key == OPTION_IN       ? &method->files
                 : key == OPTION_HEADER ? &method->headers
                 : key == OPTION_PROTO  ? &method->protos
                                        : &method->folders,
                 name);
}

static void take_other_option(int key, const char *name, struct given *given,
                              struct arguments *arguments)
{
    static const char *const waits[] = {"adaptive", "spin", "sleep", NULL};

    if (key <= OPTION_MAX_MEMORY)
        given->server = name;
    if (key == OPTION_WORKERS)
        arguments->workers = (uint32_t)parse_whole(name, optarg, between(1, 1024));
    else if (key == OPTION_HANDLER_THREADS)
        arguments->handler_threads = (uint32_t)parse_whole(name, optarg, between(1, 4096));
    else if (key == OPTION_MAX_MEMORY)
        arguments->max_memory = parse_whole(name, optarg, bytes_from(0));
    else if (key == OPTION_FULL)
        arguments->is_full = true;
    else if (key == OPTION_AT)
        arguments->address = optarg;
    else if (key == OPTION_CPU)
        arguments->cpu = (int)parse_whole(name, optarg, between(0, 1023));
    else if (key == OPTION_WAIT)
        arguments->wait =
            (shunt_wait_mode)(SHUNT_WAIT_ADAPTIVE + parse_choice(name, optarg, waits));
    else
        arguments->gpu = (uint32_t)parse_whole(name, optarg, between(0, UINT16_MAX));
}

static void take_option(int key, const char *name, struct given *given, struct arguments *arguments)
{
    if (key == 'h')
        exit(!print_usage());
    if (key == OPTION_VERSION)
        exit(printf("shunt-bench %s\n", shunt_version()) < 0);
    if (key < OPTION_MEMORY)
        take_work_option(key, name, given);
    else if (key < OPTION_PAGE)
        take_bulk_option(key, name, given);
    else if (key < OPTION_COMPUTE)
        take_paging_option(key, name, given);
    else if (key < OPTION_LANES)
        take_computing_option(key, name, given);
    else if (key < OPTION_HANDLER_TIME)
        take_client_option(key, name, given, arguments);
    else if (key < OPTION_METHOD)
        take_call_option(key, name, given, arguments);
    else if (key < OPTION_WORKERS)
        take_method_option(key, name, given, arguments);
    else
        take_other_option(key, name, given, arguments);
}

static void take_verb(const char *verb, const char *address, const struct given *given,
                      struct arguments *arguments)
{
    if (strcmp(verb, "serve") != 0 && strcmp(verb, "run") != 0)
        errx(EXIT_USAGE, "\"%s\" is neither serve nor run; see shunt-bench --help", verb);
    if (!address)
        errx(EXIT_USAGE, "`%s` takes one address, such as 127.0.0.1:7100", verb);
    arguments->role = strcmp(verb, "run") == 0 ? ROLE_RUN : ROLE_SERVE;
    if (arguments->role == ROLE_RUN && given->method) {
        arguments->meeting_address = arguments->address;
        arguments->address = NULL;
    }

    const char *misplaced = arguments->address            ? "at"
                            : arguments->role == ROLE_RUN ? given->server
                                                          : given->client;
    if (misplaced)
        errx(EXIT_USAGE, "--%s is not an option of `%s`", misplaced, verb);
    arguments->address = address;
}

/* The letters are those of `shunt call`. */
static const struct option *option_of(int key)
{
    const struct option *option = options;

    key = key == 't'   ? OPTION_TIMEOUT
          : key == 'H' ? OPTION_HEADER
          : key == 'I' ? OPTION_PROTO_PATH
                       : key;
    while (option->val != key)
        option++;
    return option;
}

void parse_arguments(int argc, char **argv, bool is_launched, struct arguments *arguments)
{
    struct given given = {0};
    const char *mistake;
    int key;

    *arguments =
        (struct arguments){.cpu = -1, .workers = 1, .threads = 1, .max_memory = (uint64_t)8 << 30};
    while ((key = read_option(argc, argv, "ht:H:I:", options, &mistake)) != -1) {
        if (key == '?')
            errx(EXIT_USAGE, "%s; see shunt-bench --help", mistake);
        take_option(option_of(key)->val, option_of(key)->name, &given, arguments);
    }
    if (optind < argc)
        take_verb(argv[optind], argc - optind == 2 ? argv[optind + 1] : NULL, &given, arguments);
    settle_options(arguments, &given, is_launched);
}
