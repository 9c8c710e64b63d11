/* Asks for a server's statistics again and again, and shows what has changed in between. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "shunt/verbs/figures.h"

static const char usage[] =
    "Usage: shunt top [-c COUNT] [-i SECONDS] ADDR\n"
    "\n"
    "Shows each active method's rates and latencies over the last interval, the busiest first.\n"
    "On a terminal each report replaces the last. Otherwise they follow each other, with --json\n"
    "one to a line. A percentile or a maximum is the upper end of a bucket; buckets double.\n"
    "\n"
    "  -c, --count COUNT        of reports; without it, they go on until Ctrl-C\n"
    "  -i, --interval SECONDS   between them, 0.01 or more (1)\n"
    "\n"
    "Examples:\n"
    "  shunt top node7:7100\n"
    "  shunt top --json -c 6 -i 10 node7:7100\n";

enum {
    LINES_BESIDE_ROWS = 7
};

static size_t count; /* 0 for no end */
static shunt_time interval = SHUNT_SECOND;

static void take_option(int letter, const char *value)
{
    if (letter == 'i') {
        interval = parse_seconds("--interval", value);
        if (interval < 10 * SHUNT_MS)
            fail(EXIT_USAGE, "--interval must be 0.01 seconds or more");
    } else {
        count = parse_count("--count", value, 1, 1000000000);
    }
}

/* ---- Differences ---- */

/* A method's counts over one interval. Its `errors` are left out, and summed here. */
struct row {
    shunt_admin_MethodStats method;
    uint64_t errors;
};

struct report {
    const shunt_admin_StatsReply *stats;
    uint64_t span_ns;
    bool has_restarted;
    struct row *rows;
    size_t row_count;
};

static uint64_t growth(uint64_t before, uint64_t now)
{
    return now > before ? now - before : 0;
}

static const uint64_t *growths(shunt_arena *arena, const uint64_t *before, size_t before_count,
                               const uint64_t *now, size_t now_count)
{
    uint64_t *grown = allocate_in(arena, now_count + 1, sizeof *grown);

    for (size_t i = 0; i < now_count; i++)
        grown[i] = growth(i < before_count ? before[i] : 0, now[i]);
    return grown;
}

static uint64_t errors_of(const shunt_admin_MethodStats *method)
{
    uint64_t total = 0;

    EACH (error, method->errors)
        total += error->value;
    return total;
}

static struct row row_of(shunt_arena *arena, const shunt_admin_MethodStats *before,
                         const shunt_admin_MethodStats *now)
{
    struct row row = {*now, growth(errors_of(before), errors_of(now))};
    shunt_admin_MethodStats *method = &row.method;

    method->calls = growth(before->calls, now->calls);
    method->received_bytes = growth(before->received_bytes, now->received_bytes);
    method->sent_bytes = growth(before->sent_bytes, now->sent_bytes);
    method->latency_sum_ns = growth(before->latency_sum_ns, now->latency_sum_ns);
    method->queue_sum_ns = growth(before->queue_sum_ns, now->queue_sum_ns);
    method->latency_counts.items =
        growths(arena, before->latency_counts.items, before->latency_counts.count,
                now->latency_counts.items, now->latency_counts.count);
    method->queue_counts.items =
        growths(arena, before->queue_counts.items, before->queue_counts.count,
                now->queue_counts.items, now->queue_counts.count);
    return row;
}

/* The one call of the stats service is this program's own. */
static bool is_active(const shunt_admin_StatsReply *stats, const shunt_admin_MethodStats *method)
{
    if (strcmp(method->name.data, shunt_admin_Stats_Get_method.name) == 0)
        return method->calls > 1;
    return method->calls > 0 || method->in_flight > 0 || figures_latency(stats, method).max > 0;
}

static int compare_rows(const void *a, const void *b)
{
    const shunt_admin_MethodStats *first = a, *second = b;

    if (first->calls != second->calls)
        return first->calls > second->calls ? -1 : 1;
    return strcmp(first->name.data, second->name.data);
}

/* A server's methods stay as they are, and its counts only grow. */
static bool is_same_server(const shunt_admin_StatsReply *before, const shunt_admin_StatsReply *now)
{
    if (now->uptime_ns <= before->uptime_ns || now->methods.count != before->methods.count)
        return false;
    for (size_t i = 0; i < now->methods.count; i++)
        if (now->methods.items[i].calls < before->methods.items[i].calls ||
            strcmp(now->methods.items[i].name.data, before->methods.items[i].name.data) != 0)
            return false;
    return true;
}

static struct report compare(shunt_arena *arena, const shunt_admin_StatsReply *before,
                             const shunt_admin_StatsReply *now)
{
    static const shunt_admin_MethodStats nothing;
    bool is_same = is_same_server(before, now);
    struct report report = {now, now->uptime_ns - (is_same ? before->uptime_ns : 0), !is_same,
                            allocate_in(arena, now->methods.count + 1, sizeof(struct row)), 0};

    for (size_t i = 0; i < now->methods.count; i++) {
        struct row row =
            row_of(arena, is_same ? &before->methods.items[i] : &nothing, &now->methods.items[i]);

        if (is_active(now, &row.method))
            report.rows[report.row_count++] = row;
    }
    qsort(report.rows, report.row_count, sizeof *report.rows, compare_rows);
    return report;
}

static double rate(const struct report *report, uint64_t amount)
{
    return report->span_ns ? (double)amount * 1e9 / (double)report->span_ns : 0;
}

/* ---- Output ---- */

static void print_row(const struct report *report, const struct row *row)
{
    const shunt_admin_MethodStats *method = &row->method;
    struct times latency = figures_latency(report->stats, method);

    printf("%10.1f %9.1f %9s %9s %9s", rate(report, method->calls), rate(report, row->errors),
           figures_time(latency.p50), figures_time(latency.p99), figures_time(latency.max));
    if (figures_have_load(report->stats))
        printf(" %9s %9" PRIu64 " %9s %9s",
               figures_time(figures_queue_time(report->stats, method).mean), method->in_flight,
               figures_size(rate(report, method->received_bytes)).text,
               figures_size(rate(report, method->sent_bytes)).text);
    printf("  %s\n", printable(method->name));
}

static void print_text(const struct remote *remote, const struct report *report, size_t most_rows)
{
    const shunt_admin_StatsReply *stats = report->stats;
    uint64_t open = 0;

    EACH (lane, stats->lanes)
        open += lane->open;
    printf("%s: up for %s, %" PRIu64 " connection%s; over %s%s\n",
           printable(shunt_str_of(remote->address)), duration((double)stats->uptime_ns), open,
           open == 1 ? "" : "s", duration((double)report->span_ns),
           report->has_restarted ? ", since it is another server than before" : "");
    figures_print_budgets(stats);
    printf("%10s %9s %9s %9s %9s", "calls/s", "errors/s", "p50 <=", "p99 <=", "max <=");
    if (figures_have_load(stats))
        printf(" %9s %9s %9s %9s", "queued", "in flight", "in/s", "out/s");
    puts("  method");
    for (size_t i = 0; i < report->row_count && i < most_rows; i++)
        print_row(report, &report->rows[i]);
    if (report->row_count > most_rows)
        printf("and %zu more methods\n", report->row_count - most_rows);
    if (report->row_count == 0)
        puts("no calls");
}

static void add_rate(const struct report *report, json_object *entry, const char *key,
                     uint64_t amount)
{
    json_set(entry, key, json_real(rate(report, amount), false));
}

static json_object *row_json(const struct report *report, const struct row *row)
{
    json_object *entry = must(json_object_new_object());

    json_set(entry, "name", json_text(row->method.name));
    json_set_count(entry, "calls", row->method.calls);
    json_set_count(entry, "errors", row->errors);
    add_rate(report, entry, "calls_per_second", row->method.calls);
    add_rate(report, entry, "errors_per_second", row->errors);
    figures_add_json(report->stats, &row->method, entry);
    if (figures_have_load(report->stats)) {
        add_rate(report, entry, "received_bytes_per_second", row->method.received_bytes);
        add_rate(report, entry, "sent_bytes_per_second", row->method.sent_bytes);
    }
    return entry;
}

static void print_json(const struct report *report)
{
    json_object *whole = must(json_object_new_object()), *methods = must(json_object_new_array());

    for (size_t i = 0; i < report->row_count; i++)
        json_append(methods, row_json(report, &report->rows[i]));
    json_set_count(whole, "uptime_ns", report->stats->uptime_ns);
    json_set_count(whole, "interval_ns", report->span_ns);
    json_set_flag(whole, "restarted", report->has_restarted);
    json_set(whole, "methods", methods);
    figures_add_budgets(report->stats, whole);
    json_print(whole);
}

/* The terminal is left in no special mode, so a signal may end the program at any time. */
static void show(const struct remote *remote, const struct report *report, bool is_first)
{
    const char *terminal = getenv("TERM");
    struct winsize window;

    if (remote->json) {
        print_json(report);
    } else if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 &&
               !(terminal && strcmp(terminal, "dumb") == 0)) {
        fputs("\x1b[H\x1b[2J", stdout);
        print_text(remote, report,
                   window.ws_row > LINES_BESIDE_ROWS ? (size_t)window.ws_row - LINES_BESIDE_ROWS
                                                     : SIZE_MAX);
    } else {
        fputs(is_first ? "" : "\n", stdout);
        print_text(remote, report, SIZE_MAX);
    }
    flush_output();
}

/* ---- Asking ---- */

static const shunt_admin_StatsReply *ask(const struct remote *remote, shunt_arena *arena)
{
    const shunt_admin_StatsReply *stats;

    figures_check(remote,
                  shunt_admin_Stats_Get(remote->call, &(shunt_admin_StatsRequest){0}, &stats));
    remote_check(remote, shunt_admin_StatsReply_copy(stats, arena, &stats));
    return stats;
}

int top_main(int argc, char **argv)
{
    static const struct option options[] = {
        {"count", required_argument, NULL, 'c'}, {"interval", required_argument, NULL, 'i'}, {0}};
    static struct remote remote = {"top",  usage,       options,
                                   "c:i:", take_option, .timeout = 5 * SHUNT_SECOND};

    remote_parse(&remote, argc, argv);
    remote_connect(&remote, false);
    shunt_call_set_wait_for_ready(remote.call, true); /* through a restart */

    shunt_arena *last_arena = must(shunt_arena_new());
    const shunt_admin_StatsReply *last = ask(&remote, last_arena);
    for (size_t shown = 0; shown < count || count == 0; shown++) {
        shunt_arena *arena = must(shunt_arena_new());

        remote_pause(&remote, interval);

        const shunt_admin_StatsReply *stats = ask(&remote, arena);
        struct report report = compare(arena, last, stats);
        show(&remote, &report, shown == 0);
        shunt_arena_free(last_arena);
        last_arena = arena;
        last = stats;
    }
    shunt_arena_free(last_arena);
    return remote_finish(&remote, EXIT_SUCCESS);
}
