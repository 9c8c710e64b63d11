/* shunt-bench: an echo server and its load generator, on generated stubs and the public API. */
#ifndef BENCH_H
#define BENCH_H

#include "bench.shunt.h"
#include "bench/method/method.h"

enum {
    EXIT_USAGE = 2,
    NAME_SIZE = 32 /* of a lane or a way, with its NUL */
};

#define LONGEST_HANDLER_TIME SHUNT_SECOND
#define LONGEST_DURATION (1000000 * SHUNT_SECOND)

enum work {
    WORK_CALLS,
    WORK_PACED, /* calls at a fixed rate, whatever becomes of the earlier ones */
    WORK_STREAM,
    WORK_CONNECT,
    WORK_BULK,
    WORK_BESIDE,  /* single calls, while transfers run on their connection */
    WORK_OVERLAP, /* single transfers, while their caller computes */
};

enum bulk_mode {
    BULK_WRITE, /* the server reads it into a buffer of its own */
    BULK_MAP,
    BULK_ECHO, /* Shunt delivers it, both ways */
};

/* Whose buffer lies in pages. */
enum paged_ends {
    PAGED_BOTH,
    PAGED_CLIENT,
    PAGED_SERVER,
};

/* By shunt_bench_Memory and by paged_ends, as options and reports spell them. */
extern const char *const memory_names[], *const paged_names[];

struct paging {
    uint64_t page; /* 0: each buffer is one range */
    uint32_t pools;
    enum paged_ends ends;
};

struct computing {
    shunt_time time; /* for each transfer; 0: there is none */
    bool is_asleep;  /* as while a GPU works */
    bool is_serial;  /* it follows the transfer */
};

struct bulk_workload {
    uint64_t size;        /* 0: there is no bulk */
    uint64_t working_set; /* in a plan, a multiple of the size */
    size_t depth;
    enum bulk_mode mode;
    shunt_bench_Memory memory;
    struct paging paging;
    struct computing computing;
    bool verify;
};

/* One measurement, and one row of the report. */
struct workload {
    enum work work;
    char lane[NAME_SIZE]; /* "" leaves the choice to Shunt */
    uint64_t size;
    size_t depth;   /* of each client */
    size_t clients; /* connections of each thread */
    uint64_t rate;  /* of each thread */
    struct bulk_workload bulk;
};

enum role {
    ROLE_BOTH, /* or, under a launcher, whichever the rank says */
    ROLE_SERVE,
    ROLE_RUN,
    ROLE_MEET, /* it only adds up the figures of ranks that load somebody else's server */
};

/* Whose worker a measured channel runs on. */
enum channel_kind {
    CHANNEL_SUPPLIED, /* its thread's */
    CHANNEL_OWN,
    CHANNEL_BACKGROUND,
};

/* By channel_kind, as options and reports spell them. */
extern const char *const channel_names[];

enum format {
    FORMAT_TABLE,
    FORMAT_JSON,
    FORMAT_CSV,
};

struct arguments {
    enum role role;
    const char *address;         /* NULL if none was given */
    const char *meeting_address; /* of the server in ROLE_MEET; NULL if there is none */
    shunt_wait_mode wait;
    int cpu; /* -1: not pinned */
    uint32_t workers, threads, gpu;
    uint32_t handler_threads; /* 0: every handler runs on its worker */
    uint64_t max_memory;
    size_t idle_connections;
    shunt_time duration, timeout; /* the second is 0 for none */
    shunt_time handler_time;      /* 0: the server only echoes */
    struct method_options method;
    const struct loaded_method *loaded; /* NULL without --method */
    uint64_t calls;                     /* of each thread; 0: as many as the time allows */
    uint64_t messages;                  /* of each client's stream; 0: each request once */
    bool is_full;
    bool is_overload; /* a call that is late or refused is shed, and no failure */
    enum channel_kind channel;
    bool shares_channel;
    enum format format;
    bool shows_progress;
    struct workload *workloads;
    size_t workload_count;
};

/* Whether a call that ends so under --overload was late or refused. */
static inline bool is_shed(shunt_status status)
{
    return status == SHUNT_DEADLINE_EXCEEDED || status == SHUNT_RESOURCE_EXHAUSTED;
}

/* Returns what was allocated, or exits if that is NULL. */
void *or_exit(void *memory);

#endif
