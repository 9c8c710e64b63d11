#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/cli/output.h"
#include "shunt/cli/deadline.h"
#include "shunt/cli/options.h"
#include "shunt/cli/verbs.h"

static const char usage[] =
    "Usage: shunt info [--json] [-t SECONDS]\n"
    "\n"
    "Says what this host can use and why: each transport, RDMA devices with their ports and GIDs,\n"
    "GPUs with their nearest NICs, the limit on locked memory, and every setting. For why one\n"
    "server is not reached by RDMA, go on with `shunt ping -v ADDR`.\n"
    "\n"
    "  -t, --timeout SECONDS    for the whole command\n"
    "\n"
    "Example:\n"
    "  shunt info --json | jq '.transports.rdma'\n"
    "\n"
    "The exit status is 1 if a setting has a bad value or the timeout passes, and 2 for a mistake\n"
    "in the arguments.\n";

enum {
    LINE_WIDTH = 100,
    LOW_MEMLOCK = 64 << 20,
};

/* ---- Gathering. The text is made from the JSON, so that the two say the same. ---- */

static json_object *member(json_object *object, const char *key, json_object *(*make)(void))
{
    if (!json_object_object_get(object, key))
        json_set(object, key, must(make()));
    return json_object_object_get(object, key);
}

static void take_fact(const shunt_fact *fact, void *transports)
{
    json_object *transport = member(transports, fact->transport, json_object_new_object);
    json_object *facts = member(transport, "facts", json_object_new_array);
    bool is_usable = strcmp(fact->topic, "usable") == 0;

    if (is_usable || strcmp(fact->topic, "unusable") == 0) {
        json_set_flag(transport, "usable", is_usable);
        if (!is_usable)
            json_set_text(transport, "why", fact->text);
        return;
    }

    json_object *entry = json_append_object(facts);
    json_set_text(entry, "topic", fact->topic);
    json_set_text(entry, "subject", fact->subject);
    json_set_text(entry, "text", fact->text);
}

static void gather_settings(json_object *settings)
{
    const shunt_setting *setting;

    for (size_t i = 0; (setting = shunt_setting_at(i)); i++) {
        json_object *entry = member(settings, setting->name, json_object_new_object);
        const char *value = getenv(setting->name);

        json_set_text(entry, "value", value && *value ? value : setting->default_value);
        json_set_text(entry, "default", setting->default_value);
        json_set_text(entry, "description", setting->description);
    }
}

static json_object *gather(void)
{
    json_object *info = must(json_object_new_object());
    struct rlimit memlock = {0};

    json_set_text(info, "version", shunt_version());
    if (shunt_inspect(take_fact, member(info, "transports", json_object_new_object)) != SHUNT_OK)
        json_set_text(info, "error", shunt_last_error());
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    json_set(info, "memlock_bytes",
             memlock.rlim_cur == RLIM_INFINITY ? NULL
                                               : must(json_object_new_uint64(memlock.rlim_cur)));
    gather_settings(member(info, "settings", json_object_new_object));
    return info;
}

/* ---- Text ---- */

static const char *text_at(json_object *object, const char *key)
{
    return printable(shunt_str_of(json_object_get_string(json_object_object_get(object, key))));
}

static void print_transport(const char *name, json_object *transport)
{
    json_object *facts = json_object_object_get(transport, "facts");

    if (json_object_object_get(transport, "why"))
        printf("  %-6s NOT usable: %s\n", name, text_at(transport, "why"));
    else
        printf("  %-6s usable\n", name);
    for (size_t i = 0; i < json_object_array_length(facts); i++) {
        json_object *fact = json_object_array_get_idx(facts, i);

        printf("         %-8s %-10s %s\n", text_at(fact, "topic"), text_at(fact, "subject"),
               text_at(fact, "text"));
    }
}

static void print_memlock(json_object *limit)
{
    unsigned long long bytes = json_object_get_uint64(limit);

    if (!limit)
        puts("Locked memory: unlimited");
    else
        printf("Locked memory: %llu KiB%s\n", bytes >> 10,
               bytes < LOW_MEMLOCK
                   ? ", which is low for RDMA unless the process has CAP_IPC_LOCK; see ulimit -l"
                   : "");
}

static void print_settings(json_object *settings, const char *heading, bool are_changed)
{
    int column = 0;

    json_object_object_foreach (settings, name, setting) {
        const char *value = text_at(setting, "value");

        if ((strcmp(value, text_at(setting, "default")) != 0) != are_changed)
            continue;
        if (column == 0)
            printf("%s", heading);
        if (column == 0 || (size_t)column + strlen(name) + strlen(value) + 3 > LINE_WIDTH)
            column = printf("\n");
        column += printf("  %s=%s", name, value);
    }
    if (column > 0)
        putchar('\n');
}

static void print_text(json_object *info)
{
    printf("Shunt %s\nTransports:\n", text_at(info, "version"));
    json_object_object_foreach (json_object_object_get(info, "transports"), name, transport)
        print_transport(name, transport);
    if (json_object_object_get(info, "error"))
        printf("Nothing will start: %s\n", text_at(info, "error"));
    print_memlock(json_object_object_get(info, "memlock_bytes"));
    print_settings(json_object_object_get(info, "settings"),
                   "Settings from the environment:", true);
    print_settings(json_object_object_get(info, "settings"), "Settings at their defaults:", false);
    json_object_put(info);
    flush_output();
}

int info_main(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"timeout", required_argument, NULL, 't'},
                                            {0}};
    bool json = false;

    for (int letter; (letter = next_option(argc, argv, "info", "ht:", options)) != -1;) {
        if (letter == 'h')
            return fputs(usage, stdout) < 0;
        if (letter == 't')
            deadline_set(optarg);
        json |= letter == 'j';
    }
    if (optind < argc)
        errx(EXIT_USAGE, "info takes no address; for a server, use shunt ping -v");
    deadline_watch(EXIT_FAILURE, "examining", "this host");

    json_object *info = gather();
    bool has_failed = json_object_object_get(info, "error") != NULL;
    (json ? json_print : print_text)(info);
    return has_failed;
}
