#include <stdio.h>
#include <stdlib.h>

#include "shunt/verbs/remote.h"

static const char usage[] = "Usage: shunt ping [-v] [-c COUNT] [-i SECONDS] ADDR\n"
                            "\n"
                            "Connects, and times calls of the server's health service. A server "
                            "that has none\n"
                            "refuses them, which takes a round trip too.\n"
                            "\n"
                            "  -v, --verbose            show each step of connecting: each lane "
                            "chosen or refused, and why\n"
                            "  -c, --count COUNT        of round trips, up to 10000000 (100)\n"
                            "  -i, --interval SECONDS   pause between them, and print each (0)\n"
                            "\n"
                            "Examples:\n"
                            "  shunt ping -v node7:7100\n"
                            "  shunt ping -c 10 -i 1 rdma://node7:7100\n";

static bool is_verbose;
static size_t count = 100;
static shunt_time interval;

static void take_option(int letter, const char *value)
{
    if (letter == 'v')
        is_verbose = true;
    else if (letter == 'i')
        interval = parse_seconds("--interval", value);
    else
        count = parse_count("--count", value, 1, 10000000);
}

static void show_steps(const struct remote *remote, json_object *result)
{
    char text[SHUNT_EXPLAIN_MAX], *rest;

    shunt_channel_explain(remote->channel, text, sizeof text);
    if (!remote->json) {
        fputs(text, stdout);
        flush_output();
        return;
    }

    json_object *steps = json_set_array(result, "steps");
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        json_append(steps, json_text(shunt_str_of(line + strspn(line, " "))));
}

/* A gRPC server's health service need not know the empty name. */
static shunt_status ask(const struct remote *remote)
{
    shunt_status status = remote_ask_health(remote, "", &(bool){false});

    return status == SHUNT_UNIMPLEMENTED || status == SHUNT_NOT_FOUND ? SHUNT_OK : status;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const shunt_time *)a > *(const shunt_time *)b) -
           (*(const shunt_time *)a < *(const shunt_time *)b);
}

/* Sorted. */
static void measure(const struct remote *remote, shunt_time *times)
{
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && interval > 0)
            remote_pause(remote, interval);

        shunt_time start = shunt_now();
        remote_check(remote, ask(remote));
        times[i] = shunt_now() - start;
        if (interval > 0 && !remote->json) {
            printf("%zu: %s\n", i + 1, duration((double)times[i]));
            flush_output();
        }
    }
    qsort(times, count, sizeof *times, compare_times);
}

/* The call fails at once, and has the status and the text of the failure to connect. */
static _Noreturn void fail_to_connect(const struct remote *remote)
{
    deadline_check();

    shunt_status status = ask(remote);
    fail_with_status(EXIT_UNREACHABLE, status ? status : SHUNT_UNAVAILABLE,
                     shunt_call_error(remote->call));
}

static void report(const struct remote *remote, shunt_time connecting, const shunt_time *times,
                   json_object *result)
{
    const char *lane = shunt_channel_lane(remote->channel);

    json_set_text(result, "address", remote->address);
    json_set_text(result, "lane", lane);
    json_set_count(result, "connect_ns", (uint64_t)connecting);
    json_set_count(result, "count", count);
    json_set_count(result, "min_ns", (uint64_t)times[0]);
    json_set_count(result, "median_ns", (uint64_t)times[count / 2]);
    json_set_count(result, "max_ns", (uint64_t)times[count - 1]);
    if (remote->json) {
        json_print(json_object_get(result));
        return;
    }

    shunt_time median = times[count / 2];
    printf("%s: connected on lane %s in %s\n", remote->address, lane, duration((double)connecting));
    printf("%zu round trip%s: least %s, median %s, most %s\n", count, count == 1 ? "" : "s",
           duration((double)times[0]), duration((double)median),
           duration((double)times[count - 1]));
}

int ping_main(int argc, char **argv)
{
    static const struct option options[] = {{"verbose", no_argument, NULL, 'v'},
                                            {"count", required_argument, NULL, 'c'},
                                            {"interval", required_argument, NULL, 'i'},
                                            {0}};
    static struct remote remote = {"ping",  usage,       options,
                                   "vc:i:", take_option, .timeout = 5 * SHUNT_SECOND};
    static json_object *result;
    static shunt_time *times;

    remote_parse(&remote, argc, argv);
    result = must(json_object_new_object());
    fail_within(result);
    times = must(calloc(count, sizeof *times));

    shunt_time start = shunt_now();
    bool is_connected = remote_try_connect(&remote);
    shunt_time connecting = shunt_now() - start;
    if (is_verbose)
        show_steps(&remote, result);
    if (!is_connected)
        fail_to_connect(&remote);
    measure(&remote, times);
    report(&remote, connecting, times, result);
    json_object_put(result);
    free(times);
    return remote_finish(&remote, EXIT_SUCCESS);
}
