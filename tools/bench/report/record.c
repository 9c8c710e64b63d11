#include "bench/report/record.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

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
    put_word(&record, "work", work_name(workload));
    put(&record, "size", "%" PRIu64, payload_size(row->arguments, workload));
    put(&record, "depth", "%zu", workload->depth);
    put(&record, "clients", "%" PRIu64, workload->clients * row->parties);
    put(&record, "calls", "%" PRIu64, outcome->calls);
    put(&record, "errors", "%" PRIu64, outcome_failures(outcome));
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

void record_print(const struct row *row, bool is_first)
{
    bool is_csv = row->arguments->format == FORMAT_CSV;

    if (is_first && is_csv)
        print_record((struct record){.form = AS_CSV_HEADER}, row);
    print_record((struct record){.form = is_csv ? AS_CSV : AS_JSON}, row);
}
