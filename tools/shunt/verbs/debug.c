#include "shunt/verbs/debug.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LIMIT_MAX = 10000
};

static size_t limit = 100;
static shunt_time interval;

static void take_option(int letter, const char *value)
{
    if (letter == 'i') {
        interval = parse_seconds("--interval", value);
        if (interval < 100 * SHUNT_MS)
            fail(EXIT_USAGE, "--interval must be at least 0.1 seconds");
    } else {
        limit = parse_count("--limit", value, 0, LIMIT_MAX);
    }
}

void debug_check(const struct remote *remote, shunt_status status)
{
    remote_check_built_in(remote, status,
                          "the server lacks the service shunt.admin.Debug: its SHUNT_SERVICES "
                          "leaves out debug, or it is Shunt 0.1.0, or another gRPC server");
}

static size_t listed(const struct debug_list *list, const shunt_admin_Report *report)
{
    return list->lists_calls ? report->calls.count : report->connections.count;
}

static uint64_t total(const struct debug_list *list, const shunt_admin_Report *report)
{
    return list->lists_calls ? report->call_count : report->connection_count;
}

/* ---- Text ---- */

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static void print_silence(const shunt_admin_SilentWorker *worker)
{
    printf("worker %u has not responded for %s", worker->worker,
           duration((double)worker->silent_ns));
    if (worker->method.size > 0)
        printf(worker->in_handler ? ", and is in the handler of %s"
                                  : "; the last handler that it is known to have begun is %s",
               printable(worker->method));
    printf("; what follows leaves out its %" PRIu64 " connection%s\n", worker->connection_count,
           plural(worker->connection_count));
}

static void print_text(const struct debug_list *list, const shunt_admin_Report *report)
{
    EACH (worker, report->silent_workers)
        print_silence(worker);
    printf("%" PRIu64 " connection%s, %" PRIu64 " call%s in flight, up for %s%s\n",
           report->connection_count, plural(report->connection_count), report->call_count,
           plural(report->call_count), duration((double)report->uptime_ns),
           report->draining ? ", draining" : "");
    EACH (wait, report->waits)
        printf("%8" PRIu64 " %s: waiting for %s\n", wait->call_count, printable(wait->name),
               printable(wait->text));
    if (listed(list, report) > 0)
        list->print_rows(report);
    if (listed(list, report) < total(list, report))
        printf("cut: the first %zu of %" PRIu64 " are listed; see --limit\n", listed(list, report),
               total(list, report));
    if (interval)
        putchar('\n');
    flush_output();
}

/* ---- JSON ---- */

static void print_json(const struct debug_list *list, const shunt_admin_Report *report)
{
    json_object *whole = must(json_object_new_object());

    json_set_count(whole, "uptime_ns", report->uptime_ns);
    json_set_flag(whole, "draining", report->draining);
    json_set_count(whole, "connection_count", report->connection_count);
    json_set_count(whole, "call_count", report->call_count);
    json_set_flag(whole, "cut", listed(list, report) < total(list, report));

    json_object *waits = json_set_array(whole, "waits");
    EACH (wait, report->waits) {
        json_object *entry = json_append_object(waits);

        json_set(entry, "name", json_text(wait->name));
        json_set(entry, "text", json_text(wait->text));
        json_set_count(entry, "call_count", wait->call_count);
    }

    json_object *workers = json_set_array(whole, "silent_workers");
    EACH (worker, report->silent_workers) {
        json_object *entry = json_append_object(workers);

        json_set_count(entry, "worker", worker->worker);
        json_set_count(entry, "silent_ns", worker->silent_ns);
        json_set_count(entry, "connection_count", worker->connection_count);
        json_set(entry, "method", worker->method.size ? json_text(worker->method) : NULL);
        json_set_flag(entry, "in_handler", worker->in_handler);
    }
    list->append_rows(report, json_set_array(whole, list->lists_calls ? "calls" : "connections"));
    json_print(whole);
}

/* ---- Asking ---- */

static void print_report(const struct debug_list *list, const struct remote *remote,
                         const shunt_admin_Report *report)
{
    (remote->json ? print_json : print_text)(list, report);
}

/* A stream, since after a GOAWAY a channel starts no call on its connection. */
static void watch(const struct debug_list *list, const struct remote *remote,
                  const shunt_admin_InspectRequest *request)
{
    const shunt_admin_Report *report;

    shunt_call_set_timeout(remote->call, SHUNT_FOREVER);

    shunt_status status = shunt_admin_Debug_Watch_open(remote->call, request);
    while (status == SHUNT_OK &&
           (status = shunt_admin_Debug_Watch_recv(remote->call, &report)) == SHUNT_OK)
        print_report(list, remote, report);
    debug_check(remote, status == SHUNT_END_OF_STREAM ? SHUNT_OK : status);
}

int debug_list_main(const struct debug_list *list, int argc, char **argv)
{
    static const struct option options[] = {
        {"limit", required_argument, NULL, 'n'}, {"interval", required_argument, NULL, 'i'}, {0}};
    static struct remote remote;
    const shunt_admin_Report *report;

    remote = (struct remote){list->verb, list->usage, options,
                             "n:i:",     take_option, .timeout = 5 * SHUNT_SECOND};
    remote_parse(&remote, argc, argv);
    remote_connect(&remote, false);

    shunt_admin_InspectRequest request = {
        .max_connections = list->lists_calls ? 0 : (uint32_t)limit,
        .max_calls = list->lists_calls ? (uint32_t)limit : 0,
        .interval_ns = (uint64_t)interval,
    };
    if (interval) {
        watch(list, &remote, &request);
    } else {
        debug_check(&remote, shunt_admin_Debug_Inspect(remote.call, &request, &report));
        print_report(list, &remote, report);
    }
    return remote_finish(&remote, EXIT_SUCCESS);
}
