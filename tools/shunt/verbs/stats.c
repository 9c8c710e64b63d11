#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "prometheus/prometheus.h"
#include "shunt/verbs/figures.h"

static const char usage[] =
    "Usage: shunt stats [--prometheus] ADDR\n"
    "\n"
    "Prints what the server has counted since it was made: connections by "
    "lane, each port's bulk and\n"
    "rails, fallbacks, budgets in use, and each method's calls, errors, latency, mean time\n"
    "in queues, calls in flight and bytes.\n"
    "A percentile or a maximum is the upper end of a bucket; buckets double.\n"
    "\n"
    "  --prometheus             print Prometheus's text format\n"
    "\n"
    "Examples:\n"
    "  shunt stats node7:7100\n"
    "  shunt stats --prometheus node7:7100 >shunt.prom\n";

static bool wants_prometheus;

static void take_option(int letter, const char *value)
{
    (void)letter, (void)value;
    wants_prometheus = true;
}

static const char *kind_name(const shunt_admin_Fallback *fallback)
{
    return fallback->kind == shunt_admin_Fallback_Kind_BULK ? "bulk" : "messages";
}

/* ---- Text ---- */

static void print_method(const shunt_admin_StatsReply *stats, const shunt_admin_MethodStats *method)
{
    struct times latency = figures_latency(stats, method);

    printf("%10" PRIu64 " %9s %9s %9s %9s", method->calls, figures_time(latency.mean),
           figures_time(latency.p50), figures_time(latency.p99), figures_time(latency.max));
    if (figures_have_load(stats))
        printf(" %9s %9" PRIu64 " %9s %9s", figures_time(figures_queue_time(stats, method).mean),
               method->in_flight, figures_size((double)method->received_bytes).text,
               figures_size((double)method->sent_bytes).text);
    printf("  %s", printable(method->name));
    EACH (error, method->errors)
        printf("%s%" PRIu64 " %s", error == method->errors.items ? "  errors: " : ", ",
               error->value, figures_status_name(error->key));
    putchar('\n');
}

static void print_text(const shunt_admin_StatsReply *stats)
{
    printf("Shunt %s, up for %s, %u worker%s\n", printable(stats->version),
           duration((double)stats->uptime_ns), stats->workers, stats->workers == 1 ? "" : "s");
    EACH (lane, stats->lanes)
        printf("connections on %s: %" PRIu64 " open, %" PRIu64 " in all\n", printable(lane->lane),
               lane->open, lane->total);
    EACH (port, stats->ports)
        printf("rails on %s: %" PRIu64 " up, %" PRIu64 " down; %" PRIu64 " bytes sent, %" PRIu64
               " received\n",
               printable(port->port), port->rails_up, port->rails_down, port->sent_bytes,
               port->received_bytes);
    EACH (fallback, stats->fallbacks)
        printf("fallbacks from %s, for %s: %" PRIu64 "\n", printable(fallback->lane),
               kind_name(fallback), fallback->count);
    figures_print_budgets(stats);
    printf("%sfailed handshakes: %" PRIu64 "; calls of unknown methods: %" PRIu64 "\n\n",
           stats->fallbacks.count ? "" : "no fallbacks; ", stats->failed_handshakes,
           stats->unknown_calls);
    printf("%10s %9s %9s %9s %9s", "calls", "mean", "p50 <=", "p99 <=", "max <=");
    if (figures_have_load(stats))
        printf(" %9s %9s %9s %9s", "queued", "in flight", "received", "sent");
    puts("  method");
    EACH (method, stats->methods)
        print_method(stats, method);
}

/* ---- JSON ---- */

static json_object *add_entry(json_object *array, const char *key, shunt_str name)
{
    json_object *entry = json_append_object(array);

    json_set(entry, key, json_text(name));
    return entry;
}

static void add_method(const shunt_admin_StatsReply *stats, const shunt_admin_MethodStats *method,
                       json_object *entry)
{
    json_object *errors = must(json_object_new_object());

    json_set_count(entry, "calls", method->calls);
    EACH (error, method->errors)
        json_set_count(errors, figures_status_name(error->key), error->value);
    json_set(entry, "errors", errors);
    figures_add_json(stats, method, entry);
    if (!figures_have_load(stats))
        return;
    json_set_count(entry, "received_bytes", method->received_bytes);
    json_set_count(entry, "sent_bytes", method->sent_bytes);
}

static void add_port(const shunt_admin_PortStats *port, json_object *entry)
{
    json_set_count(entry, "sent_bytes", port->sent_bytes);
    json_set_count(entry, "received_bytes", port->received_bytes);
    json_set_count(entry, "rails_up", port->rails_up);
    json_set_count(entry, "rails_down", port->rails_down);
}

static void print_json(const shunt_admin_StatsReply *stats)
{
    json_object *whole = must(json_object_new_object()), *entry;

    json_set(whole, "version", json_text(stats->version));
    json_set_count(whole, "uptime_ns", stats->uptime_ns);
    json_set_count(whole, "workers", stats->workers);
    json_set_count(whole, "failed_handshakes", stats->failed_handshakes);
    json_set_count(whole, "unknown_calls", stats->unknown_calls);

    json_object *lanes = json_set_array(whole, "lanes"),
                *fallbacks = json_set_array(whole, "fallbacks"),
                *methods = json_set_array(whole, "methods"),
                *ports = json_set_array(whole, "ports");
    EACH (lane, stats->lanes) {
        json_set_count(entry = add_entry(lanes, "lane", lane->lane), "open", lane->open);
        json_set_count(entry, "total", lane->total);
    }
    EACH (fallback, stats->fallbacks) {
        json_set_text(entry = add_entry(fallbacks, "lane", fallback->lane), "kind",
                      kind_name(fallback));
        json_set_count(entry, "count", fallback->count);
    }
    EACH (method, stats->methods)
        add_method(stats, method, add_entry(methods, "name", method->name));
    EACH (port, stats->ports)
        add_port(port, add_entry(ports, "port", port->port));
    figures_add_budgets(stats, whole);
    json_print(whole);
}

static void print_prometheus(const shunt_admin_StatsReply *stats)
{
    char *text = must(prometheus_text(stats, NULL));

    fputs(text, stdout);
    free(text);
}

int stats_main(int argc, char **argv)
{
    static const struct option options[] = {{"prometheus", no_argument, NULL, 'p'}, {0}};
    static struct remote remote = {"stats", usage,       options,
                                   NULL,    take_option, .timeout = 5 * SHUNT_SECOND};
    const shunt_admin_StatsReply *stats;

    remote_parse(&remote, argc, argv);
    if (remote.json && wants_prometheus)
        fail(EXIT_USAGE, "choose --json or --prometheus");
    remote_connect(&remote, false);
    figures_check(&remote,
                  shunt_admin_Stats_Get(remote.call, &(shunt_admin_StatsRequest){0}, &stats));
    (remote.json ? print_json : wants_prometheus ? print_prometheus : print_text)(stats);
    return remote_finish(&remote, EXIT_SUCCESS);
}
