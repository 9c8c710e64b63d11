#include <inttypes.h>
#include <stdio.h>

#include "shunt/verbs/debug.h"
#include "shunt/verbs/figures.h"

static const char usage[] =
    "Usage: shunt conns [-n COUNT] [-i SECONDS] ADDR\n"
    "\n"
    "Lists the server's connections: who each is, its calls in flight, the memory that it holds\n"
    "and what it waits for. Those with the oldest calls come first.\n" DEBUG_ACCESS_USAGE
    "\n" DEBUG_OPTIONS_USAGE "\n"
    "Examples:\n"
    "  shunt conns localhost:7100\n"
    "  shunt conns -i 1 unix:/run/kv.sock\n";

static void print_waits(const shunt_admin_Connection *conn)
{
    int width = conn->waits_for.count ? 0 : printf("-");

    EACH (wait, conn->waits_for)
        width += printf("%s%s", width ? "," : "", printable(*wait));
    printf("%*s", width < 14 ? 14 - width : 0, "");
}

static void print_identity(const shunt_admin_Connection *conn)
{
    if (conn->has_uid)
        printf(" uid=%u", conn->uid);
    if (conn->pid)
        printf(" pid=%u", conn->pid);
    if (conn->name.size > 0)
        printf(" certificate=%s", printable(conn->name));
    else if (strcmp(conn->proof.data, "none") != 0)
        printf(" %s", printable(conn->proof));
}

static void print_rows(const shunt_admin_Report *report)
{
    printf("\n%6s %-5s %6s %9s %6s %8s %8s %8s  %-14s %s\n", "conn", "lane", "worker", "age",
           "calls", "received", "unsent", "bulk", "waits for", "peer and identity");
    EACH (conn, report->connections) {
        printf("%6" PRIu64 " %-5s %6u %9s %6" PRIu64, conn->id, printable(conn->lane), conn->worker,
               duration((double)conn->age_ns), conn->call_count);
        printf(" %8s %8s %8s  ", figures_size((double)conn->received_bytes).text,
               figures_size((double)conn->unsent_bytes).text,
               figures_size((double)conn->bulk_bytes).text);
        print_waits(conn);
        printf(" %s%s", printable(conn->peer), conn->closed ? " (closed)" : "");
        print_identity(conn);
        putchar('\n');
    }
}

static void append_row(const shunt_admin_Connection *conn, json_object *row)
{
    json_set_count(row, "id", conn->id);
    json_set(row, "peer", json_text(conn->peer));
    json_set(row, "lane", json_text(conn->lane));
    json_set(row, "uid", conn->has_uid ? must(json_object_new_uint64(conn->uid)) : NULL);
    json_set(row, "pid", conn->pid ? must(json_object_new_uint64(conn->pid)) : NULL);
    json_set(row, "proof", json_text(conn->proof));
    json_set(row, "name", conn->name.size ? json_text(conn->name) : NULL);
    json_set_count(row, "worker", conn->worker);
    json_set_count(row, "age_ns", conn->age_ns);
    json_set_flag(row, "closed", conn->closed);
    json_set_count(row, "call_count", conn->call_count);
    json_set_count(row, "received_bytes", conn->received_bytes);
    json_set_count(row, "unsent_bytes", conn->unsent_bytes);
    json_set_count(row, "bulk_bytes", conn->bulk_bytes);

    json_object *waits = json_set_array(row, "waits_for");
    EACH (wait, conn->waits_for)
        json_append(waits, json_text(*wait));
}

static void append_rows(const shunt_admin_Report *report, json_object *array)
{
    EACH (conn, report->connections)
        append_row(conn, json_append_object(array));
}

int conns_main(int argc, char **argv)
{
    return debug_list_main(&(struct debug_list){"conns", usage, false, print_rows, append_rows},
                           argc, argv);
}
