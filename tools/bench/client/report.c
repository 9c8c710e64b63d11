#include "bench/client/report.h"

#include <err.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct row {
    const struct arguments *arguments;
    const struct workload *workload;
    const struct outcome *outcome;
    uint64_t parties;
    struct summary times;
};

struct text {
    char chars[24];
};

static const char *name_of(const struct workload *workload)
{
    static const char *const names[] = {
        [WORK_CALLS] = "call",      [WORK_PACED] = "paced",   [WORK_STREAM] = "stream",
        [WORK_CONNECT] = "connect", [WORK_BESIDE] = "beside", [WORK_OVERLAP] = "overlap"};
    static const char *const bulk_names[] = {
        [BULK_WRITE] = "bulk", [BULK_MAP] = "bulk-map", [BULK_ECHO] = "bulk-echo"};

    return workload->work == WORK_BULK ? bulk_names[workload->bulk.mode] : names[workload->work];
}

/* A mapping moves no bytes, so it has none. */
static bool has_bandwidth(const struct workload *workload)
{
    return workload->bulk.size > 0 && workload->bulk.mode != BULK_MAP;
}

static double gbytes_per_second(const struct row *row)
{
    return row->outcome->transfers_per_s * (double)row->workload->bulk.size / 1e9;
}

/* ---- For programs ---- */

struct record {
    enum {
        AS_JSON,
        AS_CSV,
        AS_CSV_HEADER
    } form;
    bool has_begun;
    bool applies; /* if not, JSON leaves a member out, and CSV leaves it empty */
};

SHUNT_PRINTF(3, 4) static void put(struct record *record, const char *name, const char *format, ...)
{
    va_list args;

    if (record->form == AS_JSON && !record->applies)
        return;
    if (record->form == AS_JSON)
        printf("%s\"%s\": ", record->has_begun ? ", " : "{", name);
    else
        printf("%s%s", record->has_begun ? "," : "", record->form == AS_CSV_HEADER ? name : "");
    record->has_begun = true;
    va_start(args, format);
    if (record->applies && record->form != AS_CSV_HEADER)
        vprintf(format, args);
    va_end(args);
}

/* `word` has nothing in it that would need escaping. */
static void put_word(struct record *record, const char *name, const char *word)
{
    const char *quote = record->form == AS_JSON ? "\"" : "";

    put(record, name, "%s%s%s", quote, word, quote);
}

static void put_bulk(struct record *record, const struct row *row)
{
    const struct bulk_workload *bulk = &row->workload->bulk;
    const struct outcome *outcome = row->outcome;

    record->applies = has_bandwidth(row->workload);
    put(record, "gbytes_per_s", "%.6g", gbytes_per_second(row));
    record->applies = bulk->size > 0 && bulk->mode == BULK_MAP;
    put(record, "maps_per_s", "%.1f", outcome->transfers_per_s);
    record->applies = bulk->size > 0;
    put_word(record, "memory", memory_names[bulk->memory]);
    put(record, "transfers", "%" PRIu64, outcome->transfers);
    put(record, "working_set", "%" PRIu64, outcome->working_set);
    put_word(record, "path", outcome->path.way);
    put(record, "staged_by_sender", "%s", outcome->path.staged_by_sender ? "true" : "false");
    put(record, "staged_by_receiver", "%s", outcome->path.staged_by_receiver ? "true" : "false");
}

static void put_conditions(struct record *record, const struct row *row)
{
    const struct arguments *arguments = row->arguments;

    record->applies = true;
    put(record, "full", "%s", arguments->is_full ? "true" : "false");
    put_word(record, "channel", channel_names[arguments->channel]);
    put(record, "shared_channel", "%s", arguments->shares_channel ? "true" : "false");
    record->applies = arguments->handler_time > 0;
    put(record, "handler_ns", "%" PRId64, arguments->handler_time);
    record->applies = arguments->is_overload;
    put(record, "shed", "%" PRIu64, row->outcome->shed);
}

static void put_paging(struct record *record, const struct paging *paging)
{
    record->applies = paging->page > 0;
    put(record, "page", "%" PRIu64, paging->page);
    put(record, "pools", "%" PRIu32, paging->pools);
    put_word(record, "paged", paged_names[paging->ends]);
}

static void put_computing(struct record *record, const struct computing *computing)
{
    record->applies = computing->time > 0;
    put(record, "compute_ns", "%" PRId64, computing->time);
    put(record, "asleep", "%s", computing->is_asleep ? "true" : "false");
    put(record, "serial", "%s", computing->is_serial ? "true" : "false");
}

static void print_record(struct record record, const struct row *row)
{
    const struct workload *workload = row->workload;
    const struct outcome *outcome = row->outcome;

    record.applies = true;
    put_word(&record, "lane", outcome->lane);
    put_word(&record, "work", name_of(workload));
    put(&record, "size", "%" PRIu64, workload->size);
    put(&record, "depth", "%zu", workload->depth);
    put(&record, "clients", "%" PRIu64, workload->clients * row->parties);
    put(&record, "calls", "%" PRIu64, outcome->calls);
    put(&record, "errors", "%" PRIu64, outcome->errors);
    put(&record, "calls_per_s", "%.1f", outcome->calls_per_s);
    put(&record, "mean_ns", "%.1f", row->times.mean);
    put(&record, "p50_ns", "%" PRId64, row->times.p50);
    put(&record, "p99_ns", "%" PRId64, row->times.p99);
    put(&record, "p999_ns", "%" PRId64, row->times.p999);
    record.applies = workload->work == WORK_PACED;
    put(&record, "max_ns", "%" PRId64, row->times.max); /* only there is every call timed */
    put(&record, "rate", "%" PRIu64, workload->rate * row->parties);
    put(&record, "unsent", "%" PRIu64, outcome->unsent);
    put_bulk(&record, row);
    record.applies = outcome->calls > 0;
    put(&record, "cpu_ns", "%.1f",
        (double)outcome->cpu_ns / (double)(outcome->calls ? outcome->calls : 1));
    put_conditions(&record, row);
    put_paging(&record, &workload->bulk.paging);
    put_computing(&record, &workload->bulk.computing);
    puts(record.form == AS_JSON ? "}" : "");
}

/* ---- For people ---- */

#define COLUMNS "%-9s %-5s %5s %5s %7s %8s %8s %8s %8s"

static struct text size_text(uint64_t size)
{
    static const char *const units[] = {"", "K", "M", "G"};
    struct text text;
    size_t unit = 0;

    for (; size > 0 && size % 1024 == 0 && unit < 3; unit++)
        size /= 1024;
    snprintf(text.chars, sizeof text.chars, "%" PRIu64 "%s", size, units[unit]);
    return text;
}

static struct text count_text(uint64_t count)
{
    struct text text;

    snprintf(text.chars, sizeof text.chars, "%" PRIu64, count);
    return text;
}

/* Three digits, and the unit that fits. */
static struct text scaled_text(double value, const char *const units[4])
{
    struct text text;
    size_t unit = 0;

    for (; value >= 999.5 && unit < 3; unit++)
        value /= 1000;
    snprintf(text.chars, sizeof text.chars, "%.*f%s", value < 9.995 ? 2 : value < 99.95, value,
             units[unit]);
    return text;
}

static struct text time_text(shunt_time time)
{
    return scaled_text((double)time, (const char *const[]){" ns", " us", " ms", " s"});
}

static struct text rate_text(double rate)
{
    return scaled_text(rate, (const char *const[]){"", " k", " M", " G"});
}

static void print_paging(const struct paging *paging)
{
    static const char *const ends[] = {
        [PAGED_BOTH] = "both ends", [PAGED_CLIENT] = "the client", [PAGED_SERVER] = "the server"};

    printf(", %s pages in %" PRIu32 " pool%s at %s", size_text(paging->page).chars, paging->pools,
           paging->pools == 1 ? "" : "s", ends[paging->ends]);
}

static void print_bulk_remarks(const struct row *row)
{
    const struct bulk_workload *bulk = &row->workload->bulk;
    const struct path *path = &row->outcome->path;

    if (has_bandwidth(row->workload))
        printf("  %.2f GB/s%s", gbytes_per_second(row), bulk->mode == BULK_ECHO ? " each way" : "");
    else
        printf("  %.0f maps/s", row->outcome->transfers_per_s);
    printf(", %s by %s%s%s%s", memory_names[bulk->memory], *path->way ? path->way : "nothing",
           path->staged_by_sender ? ", staged by the sender" : "",
           path->staged_by_receiver ? ", staged by the receiver" : "",
           bulk->verify ? ", slowed by --verify" : "");
    if (bulk->paging.page > 0)
        print_paging(&bulk->paging);
    if (bulk->computing.time > 0)
        printf(", %s %s %s each", time_text(bulk->computing.time).chars,
               bulk->computing.is_asleep ? "asleep" : "of computing",
               bulk->computing.is_serial ? "after" : "during");
}

static void print_conditions(const struct row *row)
{
    const struct arguments *arguments = row->arguments;

    if (arguments->is_overload)
        printf(", %" PRIu64 " shed", row->outcome->shed);
    if (arguments->is_full)
        printf("  full calls");
    if (arguments->handler_time > 0)
        printf("  %s in the handler", time_text(arguments->handler_time).chars);
    if (arguments->channel != CHANNEL_SUPPLIED)
        printf("  %s channel%s", channel_names[arguments->channel],
               arguments->shares_channel ? ", shared" : "");
}

static void print_table_row(const struct row *row)
{
    const struct workload *workload = row->workload;
    const struct outcome *outcome = row->outcome;

    printf(COLUMNS, name_of(workload), outcome->lane, size_text(workload->size).chars,
           count_text(workload->depth).chars, count_text(workload->clients * row->parties).chars,
           rate_text(outcome->calls_per_s).chars, time_text(row->times.p50).chars,
           time_text(row->times.p99).chars, time_text(row->times.p999).chars);
    if (workload->bulk.size > 0)
        print_bulk_remarks(row);
    if (workload->work == WORK_PACED)
        printf("  of %s asked for, %" PRIu64 " unsent",
               rate_text((double)(workload->rate * row->parties)).chars, outcome->unsent);
    print_conditions(row);
    puts(outcome->errors ? "  FAILED" : "");
}

void report_progress(const struct arguments *arguments, size_t index)
{
    const struct workload *workload = &arguments->workloads[index];
    size_t count = arguments->workload_count;

    if (arguments->shows_progress)
        fprintf(stderr, "[%zu/%zu] %s, size %s, depth %zu; about %.0f s to go\r", index + 1, count,
                name_of(workload), size_text(workload->size).chars, workload->depth,
                0.5 + 1.1 * (double)(count - index) * (double)arguments->duration / 1e9);
}

static void print_row(enum format format, bool is_first, const struct row *row)
{
    if (is_first && format == FORMAT_TABLE)
        printf(COLUMNS "\n", "work", "lane", "size", "depth", "clients", "a second", "p50", "p99",
               "p99.9");
    if (is_first && format == FORMAT_CSV)
        print_record((struct record){.form = AS_CSV_HEADER}, row);
    if (format == FORMAT_TABLE)
        print_table_row(row);
    else
        print_record((struct record){.form = format == FORMAT_CSV ? AS_CSV : AS_JSON}, row);
}

void report(const struct arguments *arguments, size_t index, unsigned parties,
            const struct outcome *outcome)
{
    struct row row = {arguments, &arguments->workloads[index], outcome, parties,
                      histogram_summarise(&outcome->times)};

    if (arguments->shows_progress)
        fprintf(stderr, "%72s\r", "");
    if (*outcome->lane) /* else there never was a connection */
        print_row(arguments->format, index == 0, &row);
    if (fflush(stdout) != 0)
        err(EXIT_FAILURE, "cannot write the report");
    if (outcome->errors > 1)
        warnx("%" PRIu64 " failures, the first: %s", outcome->errors, outcome->first_error);
    else if (outcome->errors == 1)
        warnx("%s", outcome->first_error);
}
