#include "bench/options/arguments.h"

#include <ctype.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/common/buffer.h"
#include "bench/options/plan.h"
#include "common/options/read_option.h"

const char *const memory_names[] = {"plain", "shared", "device", "registered", NULL};
const char *const paged_names[] = {"both", "client", "server", NULL};
const char *const channel_names[] = {"supplied", "own", "background", NULL};

static const char usage[] =
    "Usage: shunt-bench [OPTION...]             start a server, and measure it\n"
    "       shunt-bench serve ADDR [OPTION...]  serve until interrupted\n"
    "       shunt-bench run ADDR [OPTION...]    measure a server\n"
    "\n"
    "Measures Shunt's round trips, rates and bandwidth. The first form, given no work, does a\n"
    "little of everything. Under mpirun or srun its rank 0 serves and the others are clients.\n"
    "\n"
    "  ADDR                  host:port or unix:/path; NAME:// in front demands a lane\n"
    "  LIST                  a number, several such as 1,8,64, or a range that doubles: 8..4M\n"
    "                        K, M and G are powers of 1024; for --rate, of 1000\n"
    "\n"
    "The work, which is echo calls in a closed loop unless said; every combination is measured:\n"
    "  --size LIST           bytes of payload (32; with --bulk 1M)\n"
    "  --depth LIST          in flight for each client (1; with --rate at most 256; with --bulk\n"
    "                        those that make 8M, from 2 to 32)\n"
    "  --clients LIST        connections of each thread (1)\n"
    "  --lanes NAME,...      each in turn (Shunt's choice; with its own server, shm,tcp)\n"
    "  --rate LIST           an open loop: each thread starts so many calls a second, and times\n"
    "                        them from when they were due\n"
    "  --stream              echo messages on a stream\n"
    "  --connect             connect, call once and close, again and again\n"
    "  --bulk                send the payload as bulk, which the server reads into its own buffer\n"
    "  --beside BYTES        time single calls at random moments, while transfers of this size\n"
    "                        follow each other on the same connection\n"
    "\n"
    "With echo calls, in either loop; --overload also with --method:\n"
    "  --full                give each a deadline, a token and a trace id from an interceptor, on\n"
    "                        an idempotent method; `serve` needs it too, and checks the token\n"
    "  --handler-time S      the handler keeps its worker busy for so long, up to 1 s (none)\n"
    "  --overload            with --rate and --timeout: count late and refused calls as shed,\n"
    "                        not as failures, and allow in flight what two timeouts start\n"
    "\n"
    "With --bulk or --beside:\n"
    "  --memory KIND         at both ends: plain (the default); registered; or shared or device,\n"
    "                        which come from shunt_mem_alloc()\n"
    "  --page BYTES          the payload lies in pages of this size, in random order (one range)\n"
    "  --pools N             the pages lie in this many allocations (1)\n"
    "  --paged END           whose buffer is in pages: both (the default), client or server\n"
    "  --working-set BYTES   rotate through this much at both ends (one payload, reused)\n"
    "  --verify              write new contents for each call and check every byte, which is\n"
    "                        slow; each call in flight then has buffers of its own\n"
    "  --map                 the server maps it instead: reports maps a second, no bandwidth;\n"
    "                        memory is then shared by default\n"
    "  --echo                the server returns it instead, and Shunt delivers it in its own\n"
    "                        memory at both ends; one call is in flight by default\n"
    "\n";

static const char method_usage[] =
    "Any method of any server, Shunt or gRPC, in either loop:\n"
    "  --method METHOD       kv.Store/Put or kv.Store.Put, of any of the four kinds; the report "
    "has\n"
    "                        a count for each status, and a histogram\n"
    "  --data JSON           the request ({}), or several, which calls take in turn; - reads them\n"
    "                        from standard input\n"
    "  --data-file PATH      the same from a file: JSON Lines, or an array\n"
    "  --messages N          where the client streams, each call sends so many (each request "
    "once)\n"
    "  --calls N             each thread makes so many calls and no others, with no warm-up\n"
    "  --in FIELD=PATH       a bytes field of each request, or of a stream's first, comes from "
    "this\n"
    "                        file; FIELD may be a.b.c, and a repeated one takes several\n"
    "  -H, --header 'KEY: VALUE'\n"
    "                        metadata for each call, in base64 if KEY ends in -bin; may be "
    "repeated\n"
    "  --proto FILE          take the schema from this .proto file, not from the server; may be\n"
    "                        repeated\n"
    "  -I, --proto_path DIR  look for those files' imports in DIR; may be repeated (.)\n"
    "  --ignore-unknown      skip the fields and enum values that the schema lacks\n"
    "\n";

static const char more_usage[] =
    "With --bulk, to see a transfer overlap with computing:\n"
    "  --compute S           start one transfer, use this much CPU time, wait for it, and again\n"
    "  --asleep              sleep for that time instead, as a caller does while its GPU works\n"
    "  --serial              wait for the transfer before computing, for comparison\n"
    "\n"
    "The client:\n"
    "  --seconds S           for each measurement (2; 0.2 if there are several)\n"
    "  --threads N           each does the whole work, and their figures are added up (1)\n"
    "  --channel KIND        supplied with its thread's worker (the default); with its own "
    "worker;\n"
    "                        or background\n"
    "  --share-channel       all threads make blocking calls on one channel, of kind own by "
    "default\n"
    "  -t, --timeout S       give each call a deadline; a stream is one call (none; with --full "
    "10)\n"
    "  --idle-connections N  hold this many more connections open meanwhile (0)\n"
    "  --json, --csv         print a JSON object or a CSV row for each measurement\n"
    "  --progress            show a progress line, although stderr is no terminal\n"
    "\n"
    "The server:\n"
    "  --workers N           (1)\n"
    "  --handler-threads N   run the methods Work and Sleep on a pool of so many threads (none)\n"
    "  --max-memory BYTES    what the working sets of all its clients may take (8G)\n"
    "  --at ADDR             where the first form serves (loopback; under a launcher, all of\n"
    "                        rank 0's interfaces, told through a file in the working directory);\n"
    "                        for `run --method` under a launcher, where the ranks meet\n"
    "\n"
    "Both:\n"
    "  --cpu N               pin to this CPU, and further workers and threads to the next ones\n"
    "  --wait MODE           adaptive (the default), spin or sleep\n"
    "  --gpu N               this end's CUDA ordinal, for --memory device (0)\n"
    "\n"
    "Examples:\n"
    "  shunt-bench --lanes shm --size 8..64K --depth 1,64 --csv\n"
    "  shunt-bench run node7:7100 --rate 10K..640K --clients 16\n"
    "  shunt-bench --bulk --size 32M --memory shared --page 16K --pools 160\n"
    "  shunt-bench run node7:7100 --method kv.Store/Get --data '{\"key\": \"a\"}' --depth 64\n"
    "  mpirun -n 2 --map-by node shunt-bench --bulk --size 4K..64M\n"
    "\n"
    "A closed loop times a sample of its calls, and is blind to the calls that a stall keeps it\n"
    "from making; --rate times every call, and shows stalls.\n"
    "\n"
    "The exit status is 1 if a call failed or never ended, and 2 for a mistake in the arguments.\n";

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

/* The name of an option of each group that was given, or NULL. */
struct given {
    const char *work, *kind, *bulk, *client, *server, *memory, *channel, *paging, *ends, *computing;
    const char *method;
    struct wishes wishes;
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
    if (given->kind && given->wishes.work != work)
        errx(EXIT_USAGE, "--%s and --%s rule each other out", given->kind, name);
    given->kind = name;
    given->wishes.work = work;
}

static void take_work_option(int key, const char *name, struct given *given)
{
    struct wishes *wishes = &given->wishes;

    given->work = given->client = name;
    if (key == OPTION_SIZE) {
        wishes->sizes = parse_series(name, optarg, bytes_from(0));
    } else if (key == OPTION_DEPTH) {
        wishes->depths = parse_series(name, optarg, between(1, 1 << 20));
    } else if (key == OPTION_CLIENTS) {
        wishes->clients = parse_series(name, optarg, between(1, 1 << 20));
    } else if (key == OPTION_RATE) {
        wishes->rates = parse_series(name, optarg, (struct range){1, 1000000000, 1000});
        choose_work(given, name, WORK_PACED);
    } else if (key == OPTION_BESIDE) {
        wishes->beside = parse_whole(name, optarg, bytes_from(1));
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
    struct bulk_workload *bulk = &given->wishes.bulk;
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
    struct paging *paging = &given->wishes.bulk.paging;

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
    struct computing *computing = &given->wishes.bulk.computing;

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
        given->wishes.lanes = optarg;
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
        exit(printf("%s%s%s", usage, method_usage, more_usage) < 0);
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

/* The schemes of gRPC's targets name no lanes. */
static bool demands_lane(const char *address)
{
    static const char *const schemes[] = {"dns:", "unix:", "unix-abstract:", "ipv4:", "ipv6:"};

    for (size_t i = 0; i < sizeof schemes / sizeof *schemes; i++)
        if (strncasecmp(address, schemes[i], strlen(schemes[i])) == 0)
            return false;
    return strstr(address, "://") != NULL;
}

static void settle_paging_options(struct given *given)
{
    struct bulk_workload *bulk = &given->wishes.bulk;

    if (bulk->paging.page == 0)
        errx(EXIT_USAGE, "--%s needs --page", given->paging);
    if (bulk->mode == BULK_MAP)
        errx(EXIT_USAGE, "--map and --page rule each other out, since a view is one range");
    if (bulk->mode == BULK_ECHO && given->ends && bulk->paging.ends != PAGED_CLIENT)
        errx(EXIT_USAGE, "with --echo the server has no buffer, so --paged can only be client");
    if (bulk->mode == BULK_ECHO)
        bulk->paging.ends = PAGED_CLIENT;
    if (bulk->paging.pools == 0)
        bulk->paging.pools = 1;
}

static void settle_computing_options(struct given *given)
{
    if (given->wishes.work != WORK_BULK)
        errx(EXIT_USAGE, "--%s needs --bulk", given->computing);
    if (given->wishes.bulk.computing.time == 0)
        errx(EXIT_USAGE, "--%s needs --compute", given->computing);
    given->wishes.work = WORK_OVERLAP;
}

static void settle_method_options(struct arguments *arguments, const struct given *given,
                                  bool is_launched)
{
    const struct method_options *method = &arguments->method;
    const struct wishes *wishes = &given->wishes;
    const char *rival = wishes->work != WORK_CALLS && wishes->work != WORK_PACED ? given->kind
                        : wishes->sizes.count                                    ? "size"
                        : arguments->is_full                                     ? "full"
                        : arguments->handler_time                                ? "handler-time"
                        : arguments->shares_channel                              ? "share-channel"
                        : arguments->channel == CHANNEL_BACKGROUND ? "channel background"
                                                                   : NULL;

    if (!method->name)
        errx(EXIT_USAGE, "--%s needs --method", given->method);
    if (rival)
        errx(EXIT_USAGE, "--method and --%s rule each other out", rival);
    if (method->folders.count > 0 && method->protos.count == 0)
        errx(EXIT_USAGE,
             "-I is for the imports of the files that --proto names, and there is none");
    if (arguments->meeting_address && !is_launched)
        errx(EXIT_USAGE, "with `run`, --at says where a launcher's ranks meet, and there are none");
    if (arguments->calls && arguments->duration == 0)
        arguments->duration = LONGEST_DURATION;
}

static void make_plan(struct arguments *arguments, struct given *given, bool is_launched)
{
    struct wishes *wishes = &given->wishes;
    bool is_both = arguments->role == ROLE_BOTH;

    if (given->bulk && wishes->work != WORK_BULK && wishes->work != WORK_BESIDE)
        errx(EXIT_USAGE, "--%s needs --bulk or --beside", given->bulk);
    if (given->method)
        settle_method_options(arguments, given, is_launched);
    if (given->paging)
        settle_paging_options(given);
    if (given->computing)
        settle_computing_options(given);
    if (wishes->lanes && arguments->address && demands_lane(arguments->address))
        errx(EXIT_USAGE, "the address demands a lane, which rules out --lanes");
    if (wishes->lanes && strchr(wishes->lanes, ',') && arguments->idle_connections)
        errx(EXIT_USAGE, "--idle-connections stay for the whole run, so --lanes may name only one");
    if (is_launched && arguments->cpu >= 0)
        errx(EXIT_USAGE, "--cpu would put a host's ranks on one CPU; let the launcher bind them");
    if (wishes->bulk.mode == BULK_MAP && !given->memory)
        wishes->bulk.memory = shunt_bench_Memory_SHARED;
    if (arguments->shares_channel && !given->channel)
        arguments->channel = CHANNEL_OWN;
    if (arguments->is_full && arguments->timeout == 0)
        arguments->timeout = 10 * SHUNT_SECOND;
    if (is_both && !is_launched && !wishes->lanes && !arguments->address && !getenv("SHUNT_LANES"))
        wishes->lanes =
            wishes->bulk.mode == BULK_MAP || arguments->idle_connections ? "shm" : "shm,tcp";
    if (is_both && !given->work && !arguments->is_full)
        plan_tour(arguments, wishes->lanes);
    else
        plan_sweep(arguments, wishes);
    if (arguments->duration == 0)
        arguments->duration = arguments->workload_count > 1 ? 200 * SHUNT_MS : 2 * SHUNT_SECOND;
    arguments->shows_progress |= arguments->workload_count > 1 && isatty(STDERR_FILENO);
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
    make_plan(arguments, &given, is_launched);
}
