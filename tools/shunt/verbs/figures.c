#include "shunt/verbs/figures.h"

#include <inttypes.h>
#include <stdio.h>

void figures_check(const struct remote *remote, shunt_status status)
{
    remote_check_built_in(remote, status,
                          remote_speaks_grpc(remote)
                              ? "this gRPC server has no statistics to give: only Shunt servers "
                                "have the service shunt.admin.Stats"
                              : "the server has switched its stats service off; "
                                "see its SHUNT_SERVICES");
}

bool figures_have_load(const shunt_admin_StatsReply *stats)
{
    return stats->budgets.count > 0;
}

/* The end of the bucket that holds the `rank`th of the counts. */
static uint64_t bound_at(const shunt_admin_StatsReply *stats, const uint64_t *counts, size_t count,
                         double rank)
{
    const uint64_t *bounds = stats->latency_bounds_ns.items;
    size_t bound_count = stats->latency_bounds_ns.count;
    uint64_t below = 0;

    for (size_t i = 0; i < count && i < bound_count; i++)
        if ((double)(below += counts[i]) >= rank)
            return bounds[i];
    return bound_count ? 2 * bounds[bound_count - 1] : 0;
}

static struct times times_of(const shunt_admin_StatsReply *stats, const uint64_t *counts,
                             size_t count, uint64_t sum)
{
    uint64_t total = 0;

    for (size_t i = 0; i < count; i++)
        total += counts[i];
    if (total == 0)
        return (struct times){0};
    return (struct times){sum / total, bound_at(stats, counts, count, 0.5 * (double)total),
                          bound_at(stats, counts, count, 0.99 * (double)total),
                          bound_at(stats, counts, count, (double)total)};
}

struct times figures_latency(const shunt_admin_StatsReply *stats,
                             const shunt_admin_MethodStats *method)
{
    return times_of(stats, method->latency_counts.items, method->latency_counts.count,
                    method->latency_sum_ns);
}

struct times figures_queue_time(const shunt_admin_StatsReply *stats,
                                const shunt_admin_MethodStats *method)
{
    return times_of(stats, method->queue_counts.items, method->queue_counts.count,
                    method->queue_sum_ns);
}

void figures_add_json(const shunt_admin_StatsReply *stats, const shunt_admin_MethodStats *method,
                      json_object *entry)
{
    struct times latency = figures_latency(stats, method),
                 queue = figures_queue_time(stats, method);

    json_set_count(entry, "mean_ns", latency.mean);
    json_set_count(entry, "p50_ns", latency.p50);
    json_set_count(entry, "p99_ns", latency.p99);
    json_set_count(entry, "max_ns", latency.max);
    if (!figures_have_load(stats))
        return;
    json_set_count(entry, "queue_mean_ns", queue.mean);
    json_set_count(entry, "queue_p99_ns", queue.p99);
    json_set_count(entry, "in_flight", method->in_flight);
}

void figures_add_budgets(const shunt_admin_StatsReply *stats, json_object *whole)
{
    json_object *array = json_set_array(whole, "budgets");

    EACH (budget, stats->budgets) {
        json_object *entry = json_append_object(array);

        json_set(entry, "name", json_text(budget->name));
        json_set_count(entry, "used", budget->used);
        json_set_count(entry, "limit", budget->limit);
    }
}

void figures_print_budgets(const shunt_admin_StatsReply *stats)
{
    const char *before = "budgets in use: ";

    EACH (budget, stats->budgets) {
        const char *name = printable(budget->name);

        if (budget->used == 0)
            continue;
        if (strstr(name, "_bytes"))
            printf("%s%s %s of %s", before, name, figures_size((double)budget->used).text,
                   figures_size((double)budget->limit).text);
        else
            printf("%s%s %" PRIu64 " of %" PRIu64, before, name, budget->used, budget->limit);
        before = ", ";
    }
    if (*before == ',')
        putchar('\n');
}

const char *figures_status_name(uint32_t status)
{
    return shunt_status_name(status <= SHUNT_UNAUTHENTICATED ? (shunt_status)status
                                                             : SHUNT_UNKNOWN);
}

const char *figures_time(uint64_t nanoseconds)
{
    return nanoseconds ? duration((double)nanoseconds) : "-";
}

struct size_text figures_size(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    struct size_text size;
    size_t unit = 0;

    for (; bytes >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++)
        bytes /= 1024;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0 && bytes < 100, bytes, units[unit]);
    return size;
}
