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

static uint64_t size_of(const struct arguments *arguments, const struct workload *workload)
{
    return arguments->loaded ? arguments->loaded->mean_size : workload->size;
}

static uint64_t errors_of(const struct row *row)
{
    return row->arguments->loaded ? outcome_failures(row->outcome) : row->outcome->errors;
}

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

/* In JSON an object of those that occurred, and in CSV a column for each. */
static void put_statuses(struct record *record, const struct endings *endings)
{
    const char *separator = "";

    if (record->form == AS_JSON)
        put(record, "statuses", "{");
    for (shunt_status code = SHUNT_OK; code < (shunt_status)STATUS_COUNT; code++) {
        if (record->form != AS_JSON) {
            put(record, shunt_status_name(code), "%" PRIu64, endings->counts[code]);
        } else if (endings->counts[code] > 0) {
            printf("%s\"%s\": %" PRIu64, separator, shunt_status_name(code), endings->counts[code]);
            separator = ", ";
        }
    }
    if (record->form == AS_JSON)
        putchar('}');
}

static void put_histogram(struct record *record, const struct histogram *times)
{
    struct bin bins[BINS_MAX];
    size_t count = record->form == AS_CSV_HEADER ? 0 : histogram_bins(times, bins);

    put(record, "histogram", "%s", record->form == AS_JSON ? "[" : "");
    for (size_t i = 0; i < count; i++) {
        if (record->form == AS_JSON)
            printf("%s{\"up_to_ns\": %" PRId64 ", \"count\": %" PRIu64 "}", i ? ", " : "",
                   bins[i].limit, bins[i].count);
        else
            printf("%s%" PRId64 ":%" PRIu64, i ? " " : "", bins[i].limit, bins[i].count);
    }
    if (record->form == AS_JSON)
        putchar(']');
}

static void put_method(struct record *record, const struct row *row)
{
    const struct outcome *outcome = row->outcome;

    record->applies = true;
    put_word(record, "method", row->arguments->method.name);
    put(record, "p90_ns", "%" PRId64, row->times.p90);
    put(record, "unfinished", "%" PRIu64, outcome->unfinished);
    put(record, "requests", "%" PRIu64, outcome->requests);
    put(record, "replies", "%" PRIu64, outcome->replies);
    put(record, "replies_per_s", "%.1f", outcome->replies_per_s);
    put_statuses(record, &outcome->endings);
    put_histogram(record, &outcome->times);
}

static void print_record(struct record record, const struct row *row)
{
    const struct workload *workload = row->workload;
    const struct outcome *outcome = row->outcome;

    record.applies = true;
    put_word(&record, "lane", outcome->lane);
    put_word(&record, "work", name_of(workload));
    put(&record, "size", "%" PRIu64, size_of(row->arguments, workload));
    put(&record, "depth", "%zu", workload->depth);
    put(&record, "clients", "%" PRIu64, workload->clients * row->parties);
    put(&record, "calls", "%" PRIu64, outcome->calls);
    put(&record, "errors", "%" PRIu64, errors_of(row));
    put(&record, "calls_per_s", "%.1f", outcome->calls_per_s);
    put(&record, "mean_ns", "%.1f", row->times.mean);
    put(&record, "p50_ns", "%" PRId64, row->times.p50);
    put(&record, "p99_ns", "%" PRId64, row->times.p99);
    put(&record, "p999_ns", "%" PRId64, row->times.p999);
    record.applies = workload->work == WORK_PACED || row->arguments->loaded;
    put(&record, "max_ns", "%" PRId64, row->times.max); /* elsewhere few calls are timed */
    record.applies = workload->work == WORK_PACED;
    put(&record, "rate", "%" PRIu64, workload->rate * row->parties);
    put(&record, "unsent", "%" PRIu64, outcome->unsent);
    put_bulk(&record, row);
    record.applies = outcome->calls > 0;
    put(&record, "cpu_ns", "%.1f",
        (double)outcome->cpu_ns / (double)(outcome->calls ? outcome->calls : 1));
    put_conditions(&record, row);
    put_paging(&record, &workload->bulk.paging);
    put_computing(&record, &workload->bulk.computing);
    if (row->arguments->loaded)
        put_method(&record, row);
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

static void print_statuses(const struct outcome *outcome)
{
    puts("\nstatus                    calls");
    for (shunt_status code = SHUNT_OK; code < (shunt_status)STATUS_COUNT; code++) {
        uint64_t count = outcome->endings.counts[code];

        if (count > 0)
            printf("%-19s %11" PRIu64 " %6.2f%%\n", shunt_status_name(code), count,
                   100 * (double)count / (double)outcome->calls);
    }
    if (outcome->unfinished > 0)
        printf("%-19s %11" PRIu64 "\n", "unfinished", outcome->unfinished);
}

static void print_histogram(const struct histogram *times)
{
    static const char bar[] = "########################################";
    struct bin bins[BINS_MAX];
    size_t count = histogram_bins(times, bins);
    double total = 0, most = 0, so_far = 0;

    for (size_t i = 0; i < count; i++) {
        total += (double)bins[i].count;
        most = (double)bins[i].count > most ? (double)bins[i].count : most;
    }
    if (count > 0)
        puts("\ntime up to                calls  so far");
    for (size_t i = 0; i < count; i++) {
        int width = bins[i].count ? 1 + (int)((double)bins[i].count / most * (sizeof bar - 2)) : 0;

        so_far += (double)bins[i].count;
        printf("%10s %20" PRIu64 " %6.2f%%%s%.*s\n", time_text(bins[i].limit).chars, bins[i].count,
               100 * so_far / total, width ? " " : "", width, bar);
    }
}

static void print_table_row(const struct row *row)
{
    const struct workload *workload = row->workload;
    const struct outcome *outcome = row->outcome;
    const struct loaded_method *loaded = row->arguments->loaded;

    printf(COLUMNS, name_of(workload), outcome->lane,
           size_text(size_of(row->arguments, workload)).chars, count_text(workload->depth).chars,
           count_text(workload->clients * row->parties).chars,
           rate_text(outcome->calls_per_s).chars, time_text(row->times.p50).chars,
           time_text(row->times.p99).chars, time_text(row->times.p999).chars);
    if (workload->bulk.size > 0)
        print_bulk_remarks(row);
    if (workload->work == WORK_PACED)
        printf("  of %s asked for, %" PRIu64 " unsent",
               rate_text((double)(workload->rate * row->parties)).chars, outcome->unsent);
    print_conditions(row);
    if (loaded && loaded->method.flags & SHUNT_METHOD_SERVER_STREAMS)
        printf("  %s replies a second", rate_text(outcome->replies_per_s).chars);
    puts(outcome->errors ? "  FAILED" : "");
    if (loaded) {
        print_statuses(outcome);
        print_histogram(&outcome->times);
    }
}

void report_progress(const struct arguments *arguments, size_t index)
{
    const struct workload *workload = &arguments->workloads[index];
    size_t count = arguments->workload_count;

    if (arguments->shows_progress && arguments->duration == LONGEST_DURATION)
        fprintf(stderr, "[%zu/%zu] %s, depth %zu\r", index + 1, count, name_of(workload),
                workload->depth);
    else if (arguments->shows_progress)
        fprintf(stderr, "[%zu/%zu] %s, size %s, depth %zu; about %.0f s to go\r", index + 1, count,
                name_of(workload), size_text(size_of(arguments, workload)).chars, workload->depth,
                0.5 + 1.1 * (double)(count - index) * (double)arguments->duration / 1e9);
}

static void print_row(enum format format, bool is_first, const struct row *row)
{
    if (!is_first && format == FORMAT_TABLE && row->arguments->loaded)
        putchar('\n');
    if ((is_first || row->arguments->loaded) && format == FORMAT_TABLE)
        printf(COLUMNS "\n", "work", "lane", "size", "depth", "clients", "a second", "p50", "p99",
               "p99.9");
    if (is_first && format == FORMAT_CSV)
        print_record((struct record){.form = AS_CSV_HEADER}, row);
    if (format == FORMAT_TABLE)
        print_table_row(row);
    else
        print_record((struct record){.form = format == FORMAT_CSV ? AS_CSV : AS_JSON}, row);
}

static void explain_endings(const struct arguments *arguments, const struct endings *endings)
{
    for (shunt_status code = SHUNT_OK + 1; code < (shunt_status)STATUS_COUNT; code++)
        if (endings->counts[code] > 0 && !(arguments->is_overload && is_shed(code)))
            warnx("%" PRIu64 " ended with %s, the first: %s", endings->counts[code],
                  shunt_status_name(code), endings->first_errors[code]);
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
    explain_endings(arguments, &outcome->endings);
    if (outcome->unfinished > 0)
        warnx("%" PRIu64 " had not ended when the time was up, and were cancelled; allow more "
              "--seconds, or give them a --timeout",
              outcome->unfinished);
    if (outcome->errors > 1)
        warnx("%" PRIu64 " failures, the first: %s", outcome->errors, outcome->first_error);
    else if (outcome->errors == 1)
        warnx("%s", outcome->first_error);
}
