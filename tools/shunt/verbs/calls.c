#include <inttypes.h>
#include <stdio.h>

#include "shunt/verbs/debug.h"

static const char usage[] =
    "Usage: shunt calls [-n COUNT] [-i SECONDS] ADDR\n"
    "\n"
    "Lists the server's oldest unanswered requests, and what each waits for.\n" DEBUG_ACCESS_USAGE
    "\n" DEBUG_OPTIONS_USAGE "\n"
    "Examples:\n"
    "  shunt calls localhost:7100\n"
    "  shunt calls -i 1 --json localhost:7100\n";

static void print_row(const shunt_admin_Call *call)
{
    char deadline[40] = "none";
    double left = (double)call->time_left_ns;

    if (call->has_time_left_ns)
        snprintf(deadline, sizeof deadline, left < 0 ? "%s ago" : "in %s",
                 duration(left < 0 ? -left : left));
    printf("%9s %11s  %-14s %6" PRIu64 "  %-21s ", duration((double)call->age_ns), deadline,
           printable(call->waits_for), call->connection, printable(call->peer));
    printf("%s%s\n", printable(call->method), call->cancelled ? " (cancelled)" : "");
}

static void print_rows(const shunt_admin_Report *report)
{
    printf("\n%9s %11s  %-14s %6s  %-21s %s\n", "age", "deadline", "waits for", "conn", "peer",
           "method");
    EACH (call, report->calls)
        print_row(call);
}

static void append_rows(const shunt_admin_Report *report, json_object *array)
{
    EACH (call, report->calls) {
        json_object *row = json_append_object(array);

        json_set(row, "method", json_text(call->method));
        json_set(row, "waits_for", json_text(call->waits_for));
        json_set_flag(row, "cancelled", call->cancelled);
        json_set(row, "time_left_ns",
                 call->has_time_left_ns ? must(json_object_new_int64(call->time_left_ns)) : NULL);
        json_set_count(row, "age_ns", call->age_ns);
        json_set_count(row, "connection", call->connection);
        json_set(row, "peer", json_text(call->peer));
    }
}

int calls_main(int argc, char **argv)
{
    return debug_list_main(&(struct debug_list){"calls", usage, true, print_rows, append_rows},
                           argc, argv);
}
