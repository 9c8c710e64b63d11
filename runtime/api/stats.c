/* A snapshot holds the stats service's messages, and the program's view of them. */
#include "api/stats.h"

#include "api/services/statistics.h"
#include "base/arena.h"
#include "base/error.h"
#include "prometheus/prometheus.h"

struct row {
    shunt_method_stats view;
    shunt_histogram latency, queue_time;
    struct method_totals *totals; /* a channel's */
};

struct shunt_stats {
    shunt_arena *arena;
    const shunt_admin_StatsReply *server; /* or NULL */
    bool has_channels;
    struct row **rows;
    size_t row_count;
    shunt_budget_stats *budgets;
    char *text;
    uint64_t bounds[HISTOGRAM_BUCKETS - 1];
};

/* ---- Making one ---- */

static shunt_stats *make(void)
{
    shunt_stats *stats = calloc(1, sizeof *stats);

    if (stats && (stats->arena = shunt_arena_new())) {
        statistics_fill_bounds(stats->bounds);
        return stats;
    }
    free(stats);
    return NULL;
}

void shunt_stats_free(shunt_stats *stats)
{
    if (!stats)
        return;
    shunt_arena_free(stats->arena);
    free(stats->rows);
    free(stats->text);
    free(stats);
}

static const char *keep_text(shunt_stats *stats, const char *text)
{
    char *copy = arena_alloc(stats->arena, strlen(text) + 1);

    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

/* NULL when out of memory. */
static struct row *add_row(shunt_stats *stats, const char *name, const char *target)
{
    struct row **rows = realloc(stats->rows, (stats->row_count + 1) * sizeof(struct row *));
    struct row *row = arena_alloc(stats->arena, sizeof *row);

    stats->rows = rows ? rows : stats->rows;
    if (!rows || !row || !(name = keep_text(stats, name)) ||
        (target && !(target = keep_text(stats, target))))
        return NULL;
    *row = (struct row){.view = {.size = sizeof row->view, .name = name, .target = target}};
    return rows[stats->row_count++] = row;
}

static shunt_histogram histogram_of(const shunt_stats *stats, const uint64_t *counts, uint64_t sum)
{
    shunt_histogram histogram = {
        sizeof histogram, HISTOGRAM_BUCKETS, stats->bounds, counts, 0, sum};

    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        histogram.count += counts[i];
    return histogram;
}

static void fill_view(const shunt_stats *stats, struct row *row, const shunt_admin_MethodStats *sum)
{
    shunt_method_stats *view = &row->view;
    uint64_t well = sum->calls - sum->in_flight;

    view->calls = sum->calls;
    view->in_flight = sum->in_flight;
    view->received_bytes = sum->received_bytes;
    view->sent_bytes = sum->sent_bytes;
    for (size_t i = 0; i < sum->errors.count; i++) {
        view->ended[sum->errors.items[i].key] = sum->errors.items[i].value;
        well -= min_size(well, sum->errors.items[i].value);
    }
    view->ended[SHUNT_OK] = well;
    row->latency = histogram_of(stats, sum->latency_counts.items, sum->latency_sum_ns);
    view->latency = &row->latency;
    if (sum->queue_counts.count > 0) {
        row->queue_time = histogram_of(stats, sum->queue_counts.items, sum->queue_sum_ns);
        view->queue_time = &row->queue_time;
    }
}

/* It is copied, so that the reply keeps no name of the server's. */
static bool collect_server(shunt_stats *stats, const shunt_server *server)
{
    shunt_arena *scratch = shunt_arena_new();
    shunt_admin_StatsReply reply;
    bool is_whole = statistics_collect(server, scratch, &reply) &&
                    shunt_admin_StatsReply_copy(&reply, stats->arena, &stats->server) == SHUNT_OK;

    shunt_arena_free(scratch);
    return is_whole;
}

static bool add_server(shunt_stats *stats, const shunt_server *server)
{
    if (!collect_server(stats, server))
        return false;

    const shunt_admin_StatsReply *reply = stats->server;
    for (size_t i = 0; i < reply->methods.count; i++) {
        struct row *row = add_row(stats, reply->methods.items[i].name.data, NULL);

        if (!row)
            return false;
        fill_view(stats, row, &reply->methods.items[i]);
    }
    stats->budgets = arena_alloc(stats->arena, reply->budgets.count * sizeof *stats->budgets);
    for (size_t i = 0; stats->budgets && i < reply->budgets.count; i++) {
        const shunt_admin_Budget *budget = &reply->budgets.items[i];

        stats->budgets[i] = (shunt_budget_stats){sizeof *stats->budgets, budget->name.data,
                                                 budget->used, budget->limit};
    }
    return stats->budgets != NULL;
}

static struct row *row_for(shunt_stats *stats, const char *name, const char *target)
{
    for (size_t i = 0; i < stats->row_count; i++) {
        const shunt_method_stats *view = &stats->rows[i]->view;

        if (view->target && strcmp(view->name, name) == 0 && strcmp(view->target, target) == 0)
            return stats->rows[i];
    }

    struct method_totals *totals = arena_alloc(stats->arena, sizeof *totals);
    struct row *row = totals ? add_row(stats, name, target) : NULL;
    if (row)
        method_totals_init(row->totals = totals, row->view.name);
    return row;
}

shunt_status stats_add_calls(shunt_stats *stats, const char *target,
                             const struct channel_stats *counted)
{
    free(stats->text);
    stats->text = NULL;
    stats->has_channels = true;
    for (size_t i = 0; i < CHANNEL_STATS_CHAINS; i++) {
        for (const struct channel_method *at = counted->chains[i]; at; at = at->next) {
            struct row *row = row_for(stats, at->method->name, target);

            if (!row)
                return error_no_memory();
            method_totals_add(row->totals, &at->calls);
            method_totals_add_errors(row->totals, at->unstarted, true);
            fill_view(stats, row, &row->totals->sum);
        }
    }
    return SHUNT_OK;
}

static shunt_status keep_if(bool is_whole, shunt_stats **stats)
{
    if (is_whole)
        return SHUNT_OK;
    shunt_stats_free(*stats);
    *stats = NULL;
    return error_no_memory();
}

shunt_status shunt_server_stats(const shunt_server *server, shunt_stats **stats)
{
    *stats = make();
    return keep_if(*stats && add_server(*stats, server), stats);
}

shunt_status shunt_channel_stats(const shunt_channel *channel, shunt_stats **stats)
{
    *stats = make();
    return keep_if(*stats && shunt_stats_add_channel(*stats, channel) == SHUNT_OK, stats);
}

/* ---- Reading ---- */

const shunt_method_stats *shunt_stats_method(const shunt_stats *stats, size_t index)
{
    return index < stats->row_count ? &stats->rows[index]->view : NULL;
}

const shunt_method_stats *shunt_stats_find_method(const shunt_stats *stats, const char *name)
{
    for (size_t i = 0; i < stats->row_count; i++)
        if (strcmp(stats->rows[i]->view.name, name) == 0)
            return &stats->rows[i]->view;
    return NULL;
}

const shunt_budget_stats *shunt_stats_budget(const shunt_stats *stats, size_t index)
{
    return stats->server && index < stats->server->budgets.count ? &stats->budgets[index] : NULL;
}

static char *make_text(shunt_stats *stats)
{
    size_t first = stats->server ? stats->server->methods.count : 0;
    size_t count = stats->row_count - first;
    shunt_admin_MethodStats *methods = arena_alloc(stats->arena, (count + 1) * sizeof *methods);
    const char **targets = arena_alloc(stats->arena, (count + 1) * sizeof *targets);
    struct prometheus_calls calls = {methods, targets, count, stats->bounds,
                                     COUNT_OF(stats->bounds)};

    if (!methods || !targets)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        methods[i] = stats->rows[first + i]->totals->sum;
        targets[i] = stats->rows[first + i]->view.target;
    }
    return prometheus_text(stats->server, stats->has_channels ? &calls : NULL);
}

const char *shunt_stats_prometheus(shunt_stats *stats)
{
    if (!stats->text && !(stats->text = make_text(stats)))
        error_no_memory();
    return stats->text;
}

shunt_status shunt_stats_value(shunt_stats *stats, const char *series, uint64_t *value)
{
    const char *line = shunt_stats_prometheus(stats);
    size_t size = strlen(series);

    *value = 0;
    if (!line)
        return error_no_memory();
    for (; *line; line = strchr(line, '\n') + 1) {
        if (*line != '#' && strncmp(line, series, size) == 0 && line[size] == ' ') {
            *value = strtoull(line + size, NULL, 10);
            return SHUNT_OK;
        }
    }
    return shunt_error(SHUNT_NOT_FOUND, "the statistics have no series %s", series);
}

shunt_time shunt_histogram_quantile(const shunt_histogram *histogram, double share)
{
    double wanted = (share < 1 ? share : 1) * (double)histogram->count;
    uint64_t below = 0;

    if (histogram->count == 0)
        return 0;
    for (size_t i = 0; i + 1 < histogram->bucket_count; i++)
        if ((below += histogram->counts[i]) > 0 && (double)below >= wanted)
            return (shunt_time)histogram->bounds[i];
    return SHUNT_FOREVER;
}
