#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "admin.shunt.h"
#include "shunt/verbs/remote.h"

static const char usage[] =
    "Usage: shunt stats [--prometheus] ADDR\n"
    "\n"
    "Prints what the server has counted since it was made: connections by "
    "lane, each port's bulk and\n"
    "rails, fallbacks, and each method's calls, errors and latency.\n"
    "A percentile is the upper end of a bucket; buckets double.\n"
    "The latency of a busy method is sampled, so a rare slow call can be missed.\n"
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

static const char *status_name(uint32_t status)
{
    return shunt_status_name(status <= SHUNT_UNAUTHENTICATED ? (shunt_status)status
                                                             : SHUNT_UNKNOWN);
}

static uint64_t timed_calls(const shunt_admin_MethodStats *method)
{
    uint64_t total = 0;

    EACH (count, method->latency_counts)
        total += *count;
    return total;
}

/*
 * The bound below which that share of the calls lies. 0 if none was timed, or it lies past the
 * last.
 */
static uint64_t percentile(const shunt_admin_StatsReply *stats,
                           const shunt_admin_MethodStats *method, double share)
{
    double wanted = share * (double)timed_calls(method), below = 0;

    for (size_t i = 0;
         wanted > 0 && i < method->latency_counts.count && i < stats->latency_bounds_ns.count; i++)
        if ((below += (double)method->latency_counts.items[i]) >= wanted)
            return stats->latency_bounds_ns.items[i];
    return 0;
}

static uint64_t mean(const shunt_admin_MethodStats *method)
{
    uint64_t calls = timed_calls(method);

    return calls ? method->latency_sum_ns / calls : 0;
}

/* ---- Text ---- */

static const char *time_or_dash(uint64_t nanoseconds)
{
    return nanoseconds ? duration((double)nanoseconds) : "-";
}

static void print_method(const shunt_admin_StatsReply *stats, const shunt_admin_MethodStats *method)
{
    printf("%10" PRIu64 " %9s %9s %9s  %s", method->calls, time_or_dash(mean(method)),
           time_or_dash(percentile(stats, method, 0.5)),
           time_or_dash(percentile(stats, method, 0.99)), printable(method->name));
    EACH (error, method->errors)
        printf("%s%" PRIu64 " %s", error == method->errors.items ? "  errors: " : ", ",
               error->value, status_name(error->key));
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
    printf("%sfailed handshakes: %" PRIu64 "; calls of unknown methods: %" PRIu64 "\n\n",
           stats->fallbacks.count ? "" : "no fallbacks; ", stats->failed_handshakes,
           stats->unknown_calls);
    printf("%10s %9s %9s %9s  %s\n", "calls", "mean", "p50 <=", "p99 <=", "method");
    EACH (method, stats->methods)
        print_method(stats, method);
}

/* ---- JSON ---- */

static json_object *add_entry(json_object *array, const char *key, shunt_str name)
{
    json_object *entry = must(json_object_new_object());

    json_set(entry, key, json_text(name));
    json_append(array, entry);
    return entry;
}

static json_object *add_array(json_object *object, const char *key)
{
    json_set(object, key, must(json_object_new_array()));
    return json_object_object_get(object, key);
}

static void add_method(const shunt_admin_StatsReply *stats, const shunt_admin_MethodStats *method,
                       json_object *entry)
{
    json_object *errors = must(json_object_new_object());

    json_set_count(entry, "calls", method->calls);
    EACH (error, method->errors)
        json_set_count(errors, status_name(error->key), error->value);
    json_set(entry, "errors", errors);
    json_set_count(entry, "mean_ns", mean(method));
    json_set_count(entry, "p50_ns", percentile(stats, method, 0.5));
    json_set_count(entry, "p99_ns", percentile(stats, method, 0.99));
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

    json_object *lanes = add_array(whole, "lanes"), *fallbacks = add_array(whole, "fallbacks"),
                *methods = add_array(whole, "methods"), *ports = add_array(whole, "ports");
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
    json_print(whole);
}

/* ---- Prometheus ---- */

static void begin_family(const char *name, const char *type, const char *help)
{
    printf("# HELP shunt_%s %s\n# TYPE shunt_%s %s\n", name, help, name, type);
}

/* Leaves the labels open. */
static void begin_sample(const char *name, const char *label, shunt_str value)
{
    printf("shunt_%s{%s=\"", name, label);
    for (const char *at = printable(value); *at; at++)
        printf(*at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
    putchar('"');
}

static void print_sample(const char *name, const char *label, shunt_str value, uint64_t count)
{
    begin_sample(name, label, value);
    printf("} %" PRIu64 "\n", count);
}

static void print_histogram(const shunt_admin_StatsReply *stats,
                            const shunt_admin_MethodStats *method)
{
    uint64_t below = 0;

    for (size_t i = 0; i < method->latency_counts.count && i < stats->latency_bounds_ns.count;
         i++) {
        begin_sample("call_duration_seconds_bucket", "method", method->name);
        below += method->latency_counts.items[i];
        printf(",le=\"%.12g\"} %" PRIu64 "\n", (double)stats->latency_bounds_ns.items[i] / 1e9,
               below);
    }
    begin_sample("call_duration_seconds_bucket", "method", method->name);
    printf(",le=\"+Inf\"} %" PRIu64 "\n", timed_calls(method));
    begin_sample("call_duration_seconds_sum", "method", method->name);
    printf("} %.9f\n", (double)method->latency_sum_ns / 1e9);
    print_sample("call_duration_seconds_count", "method", method->name, timed_calls(method));
}

static void print_connection_families(const shunt_admin_StatsReply *stats)
{
    begin_family("open_connections", "gauge", "Connections that are open.");
    EACH (lane, stats->lanes)
        print_sample("open_connections", "lane", lane->lane, lane->open);
    begin_family("connections_total", "counter", "Connections that have been opened.");
    EACH (lane, stats->lanes)
        print_sample("connections_total", "lane", lane->lane, lane->total);
    begin_family("fallbacks_total", "counter", "Times that a connection went without a lane.");
    EACH (fallback, stats->fallbacks) {
        begin_sample("fallbacks_total", "lane", fallback->lane);
        printf(",kind=\"%s\"} %" PRIu64 "\n", kind_name(fallback), fallback->count);
    }
    begin_family("failed_handshakes_total", "counter", "Clients that came but did not get in.");
    printf("shunt_failed_handshakes_total %" PRIu64 "\n", stats->failed_handshakes);
}

static void print_port_families(const shunt_admin_StatsReply *stats)
{
    begin_family("port_sent_bytes_total", "counter", "Bulk that has left by a port's rails.");
    EACH (port, stats->ports)
        print_sample("port_sent_bytes_total", "port", port->port, port->sent_bytes);
    begin_family("port_received_bytes_total", "counter", "Bulk that has come by a port's rails.");
    EACH (port, stats->ports)
        print_sample("port_received_bytes_total", "port", port->port, port->received_bytes);
    begin_family("rails", "gauge", "Rails of the connections that are open.");
    EACH (port, stats->ports) {
        begin_sample("rails", "port", port->port);
        printf(",state=\"up\"} %" PRIu64 "\n", port->rails_up);
        begin_sample("rails", "port", port->port);
        printf(",state=\"down\"} %" PRIu64 "\n", port->rails_down);
    }
}

static void print_prometheus(const shunt_admin_StatsReply *stats)
{
    begin_family("uptime_seconds", "gauge", "Time since the server was made.");
    printf("shunt_uptime_seconds %.3f\n", (double)stats->uptime_ns / 1e9);
    print_connection_families(stats);
    print_port_families(stats);
    begin_family("unknown_calls_total", "counter", "Calls of methods that have no handler.");
    printf("shunt_unknown_calls_total %" PRIu64 "\n", stats->unknown_calls);
    begin_family("calls_total", "counter", "Calls that have arrived.");
    EACH (method, stats->methods)
        print_sample("calls_total", "method", method->name, method->calls);
    begin_family("call_errors_total", "counter", "Calls that have failed.");
    EACH (method, stats->methods) {
        EACH (error, method->errors) {
            begin_sample("call_errors_total", "method", method->name);
            printf(",status=\"%s\"} %" PRIu64 "\n", status_name(error->key), error->value);
        }
    }
    begin_family("call_duration_seconds", "histogram",
                 "From a call's arrival to its end; sampled when busy.");
    EACH (method, stats->methods)
        print_histogram(stats, method);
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

    shunt_status status =
        shunt_admin_Stats_Get(remote.call, &(shunt_admin_StatsRequest){0}, &stats);
    remote_check_built_in(&remote, status,
                          remote_speaks_grpc(&remote)
                              ? "this gRPC server has no statistics to give: only Shunt servers "
                                "have the service shunt.admin.Stats"
                              : "the server has switched its stats service off; "
                                "see its SHUNT_SERVICES");
    (remote.json ? print_json : wants_prometheus ? print_prometheus : print_text)(stats);
    return remote_finish(&remote, EXIT_SUCCESS);
}
