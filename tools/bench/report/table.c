#include "bench/report/table.h"

#include <inttypes.h>
#include <stdio.h>

#define COLUMNS "%-9s %-5s %5s %5s %7s %8s %8s %8s %8s"

struct text size_text(uint64_t size)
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

    printf(COLUMNS, work_name(workload), outcome->lane,
           size_text(payload_size(row->arguments, workload)).chars,
           count_text(workload->depth).chars, count_text(workload->clients * row->parties).chars,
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

void table_print(const struct row *row, bool is_first)
{
    if (!is_first && row->arguments->loaded)
        putchar('\n');
    if (is_first || row->arguments->loaded)
        printf(COLUMNS "\n", "work", "lane", "size", "depth", "clients", "a second", "p50", "p99",
               "p99.9");
    print_table_row(row);
}
