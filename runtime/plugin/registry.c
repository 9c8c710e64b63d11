#include "plugin/registry.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/error.h"
#include "base/text.h"
#include "process/exit.h"
#include "process/fork.h"
#include "process/settings.h"
#include "process/standard_streams.h"

struct plugin {
    struct plugin *next;
    shunt_transport transport;
    shunt_cm_ops cm;
    shunt_upgrade_ops upgrade;
    shunt_bulk_ops bulk;
    shunt_memory_ops memory;
    shunt_tls_ops tls;
    shunt_grpc_ops grpc;
    shunt_http_ops http;
};

shunt_status tcp_listen_inherited(void *context, int fd, shunt_listener **listener);
shunt_status tcp_listen_with_mode(void *context, const struct sockaddr *address, socklen_t length,
                                  mode_t mode, shunt_listener **listener);

const struct socket_listeners socket_listeners = {tcp_listen_inherited, tcp_listen_with_mode};

static const shunt_transport *const built_in[] = {&shm_transport, &tcp_transport};
static const char *const shipped[] = {"rdma", "cuda", "tls", "ofi", "grpc", "http"};
static struct plugin *_Atomic plugins; /* only ever added to */

static const shunt_transport *find_built_in(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(built_in); i++)
        if (strcmp(built_in[i]->name, name) == 0)
            return built_in[i];
    return NULL;
}

bool transport_is_built_in(const char *name)
{
    return find_built_in(name) != NULL;
}

/* "shunt" beside libshunt.so; or, in a program that has libshunt.a inside, "../lib/shunt". */
static void append_own_folder(char *folders, size_t capacity)
{
    Dl_info library, program;
    char path[PATH_MAX];

    if (!dladdr(built_in, &library) || !dladdr((void *)getauxval(AT_PHDR), &program))
        return;

    bool is_inside_program = library.dli_fbase == program.dli_fbase;
    if (!realpath(is_inside_program ? "/proc/self/exe" : library.dli_fname, path))
        return;
    *strrchr(path, '/') = '\0';
    if (is_inside_program && strrchr(path, '/'))
        *strrchr(path, '/') = '\0';
    text_append(path, sizeof path, "%s", is_inside_program ? "/lib/shunt" : "/shunt");
    if (strcmp(path, SHUNT_PLUGIN_FOLDER) != 0)
        text_append(folders, capacity, ":%s", path);
}

/* Separated by colons. */
static void list_folders(char *folders, size_t capacity)
{
    snprintf(folders, capacity, "%s", setting_text(SETTING_PLUGIN_PATH));
    append_own_folder(folders, capacity);
    text_append(folders, capacity, ":%s", SHUNT_PLUGIN_FOLDER);
}

static bool find_file(const char *name, const char *ending, char path[PATH_MAX])
{
    char folders[2 * PATH_MAX], *rest;

    list_folders(folders, sizeof folders);
    for (char *folder = strtok_r(folders, ":", &rest); folder; folder = strtok_r(NULL, ":", &rest))
        if (snprintf(path, PATH_MAX, "%s/libshunt-%s.%s", folder, name, ending) < PATH_MAX &&
            lstat(path, &(struct stat){0}) == 0)
            return true;
    return false;
}

static void add_name(struct transport_names *names, const char *name, size_t size)
{
    for (size_t i = 0; i < names->count; i++)
        if (strlen(names->of[i]) == size && memcmp(names->of[i], name, size) == 0)
            return;
    if (names->count < COUNT_OF(names->of) && transport_name_is_plain(name, size))
        snprintf(names->of[names->count++], TRANSPORT_NAME_MAX, "%.*s", (int)size, name);
}

static void add_names_in(const char *folder, const char *ending, struct transport_names *names)
{
    static const char prefix[] = "libshunt-";
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);

    for (int i = 0; i < count; free(entries[i++])) {
        const char *file = entries[i]->d_name, *dot = strrchr(file, '.');

        if (strncmp(file, prefix, strlen(prefix)) == 0 && dot && strcmp(dot + 1, ending) == 0)
            add_name(names, file + strlen(prefix), (size_t)(dot - file) - strlen(prefix));
    }
    if (count >= 0)
        free(entries);
}

static void add_plugins(const char *ending, struct transport_names *names)
{
    char folders[2 * PATH_MAX], *rest;

    list_folders(folders, sizeof folders);
    for (char *folder = strtok_r(folders, ":", &rest); folder; folder = strtok_r(NULL, ":", &rest))
        add_names_in(folder, ending, names);
}

static void list_present(struct transport_names *names)
{
    names->count = 0;
    for (size_t i = 0; i < COUNT_OF(built_in); i++)
        add_name(names, built_in[i]->name, strlen(built_in[i]->name));
    add_plugins("so", names);
}

void transport_list(struct transport_names *names)
{
    list_present(names);
    add_plugins("absent", names);
    for (size_t i = 0; i < COUNT_OF(shipped); i++)
        add_name(names, shipped[i], strlen(shipped[i]));
}

/* A build that leaves a plugin out writes the reason to libshunt-NAME.absent. */
static shunt_status explain_absence(const char *name)
{
    char path[PATH_MAX], folders[2 * PATH_MAX], text[256] = "";
    struct transport_names names;
    FILE *file = find_file(name, "absent", path) ? fopen(path, "re") : NULL;

    if (file) {
        bool has_reason = fgets(text, sizeof text, file) != NULL;

        fclose(file);
        return shunt_error(SHUNT_UNAVAILABLE, "the %s plugin was not built: %.*s", name,
                           has_reason ? (int)strcspn(text, "\n") : 0, text);
    }
    list_folders(folders, sizeof folders);
    for (size_t i = 0; i < COUNT_OF(shipped); i++)
        if (strcmp(name, shipped[i]) == 0)
            return shunt_error(SHUNT_INVALID_ARGUMENT,
                               "the %s plugin is not installed: libshunt-%s.so is not in %.600s; "
                               "install shunt-plugin-%s, or set SHUNT_PLUGIN_PATH",
                               name, name, folders + (folders[0] == ':'), name);
    list_present(&names);
    for (size_t i = 0; i < names.count; i++)
        text_append(text, sizeof text, "%s%s", i ? ", " : "", names.of[i]);
    return shunt_error(SHUNT_INVALID_ARGUMENT,
                       "there is no transport called %s: libshunt-%s.so is not in %.600s "
                       "(see SHUNT_PLUGIN_PATH); there are %s",
                       name, name, folders + (folders[0] == ':'), text);
}

/* Returns `own`, or NULL if no table is given. */
static void *copy_table(void *own, size_t own_size, const void *given)
{
    uint32_t size;

    if (!given)
        return NULL;
    memcpy(&size, given, sizeof size);
    return memcpy(own, given, min_size(size, own_size));
}

static bool is_complete(const shunt_transport *transport)
{
    const shunt_cm_ops *cm = transport->cm;
    const shunt_upgrade_ops *upgrade = transport->upgrade;
    const shunt_bulk_ops *bulk = transport->bulk;
    const shunt_memory_ops *memory = transport->memory;
    const shunt_tls_ops *tls = transport->tls;

    return transport->open && transport->close &&
           (!cm || (cm->listen && cm->unlisten && cm->adopt && cm->reject && cm->connect)) &&
           (!upgrade || (upgrade->offer && upgrade->join)) &&
           (!bulk || (bulk->open && bulk->close && bulk->wish && bulk->grant && bulk->revoke &&
                      bulk->fetch && bulk->cancel && !bulk->map == !bulk->unmap)) &&
           (!memory || (memory->init && memory->classify && memory->allocate && memory->free &&
                        memory->copy_now && memory->await_now && memory->pin && memory->unpin &&
                        memory->start_copy && memory->cancel_copy)) &&
           (!tls || (tls->load && tls->unload && tls->open && tls->close && tls->handshake &&
                     tls->write && tls->read)) &&
           (!transport->grpc || transport->grpc->size >= sizeof *transport->grpc) &&
           (!transport->http || transport->http->size >= sizeof *transport->http);
}

static shunt_status take_tables(struct plugin *plugin, const shunt_transport *given,
                                const char *name, const char *path)
{
    shunt_transport *own = &plugin->transport;

    if (!given)
        return shunt_error(SHUNT_UNAVAILABLE, "%.800s does not export shunt_plugin", path);
    if (given->abi != SHUNT_TRANSPORT_ABI)
        return shunt_error(SHUNT_UNAVAILABLE,
                           "%.800s was built for plugin interface %u, but libshunt %s has %d; "
                           "rebuild it",
                           path, given->abi, shunt_version(), SHUNT_TRANSPORT_ABI);
    copy_table(own, sizeof *own, given);
    own->cm = copy_table(&plugin->cm, sizeof plugin->cm, own->cm);
    own->upgrade = copy_table(&plugin->upgrade, sizeof plugin->upgrade, own->upgrade);
    own->bulk = copy_table(&plugin->bulk, sizeof plugin->bulk, own->bulk);
    own->memory = copy_table(&plugin->memory, sizeof plugin->memory, own->memory);
    own->tls = copy_table(&plugin->tls, sizeof plugin->tls, own->tls);
    own->grpc = copy_table(&plugin->grpc, sizeof plugin->grpc, own->grpc);
    own->http = copy_table(&plugin->http, sizeof plugin->http, own->http);
    if (!own->name || strcmp(own->name, name) != 0 || !is_complete(own))
        return shunt_error(SHUNT_UNAVAILABLE,
                           "%.800s does not call itself %s, or lacks a function that it must have",
                           path, name);
    return SHUNT_OK;
}

/* Two threads may both load a plugin. That adds it twice, which does no harm. */
static shunt_status load(const char *name, const shunt_transport **transport)
{
    char path[PATH_MAX];

    if (!find_file(name, "so", path))
        return explain_absence(name);

    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return shunt_error(SHUNT_UNAVAILABLE, "the %s plugin does not load: %s", name, dlerror());

    struct plugin *plugin = calloc(1, sizeof *plugin);
    if (!plugin)
        return error_no_memory();

    shunt_status status = take_tables(plugin, dlsym(library, "shunt_plugin"), name, path);
    if (status != SHUNT_OK) {
        free(plugin);
        return status;
    }
    plugin->next = plugins;
    while (!atomic_compare_exchange_weak(&plugins, &plugin->next, plugin))
        continue;
    *transport = &plugin->transport;
    exit_note_library();
    return SHUNT_OK;
}

shunt_status transport_find(const char *name, const shunt_transport **transport)
{
    *transport = find_built_in(name);
    for (struct plugin *plugin = plugins; plugin && !*transport; plugin = plugin->next)
        if (strcmp(plugin->transport.name, name) == 0)
            *transport = &plugin->transport;
    if (*transport)
        return SHUNT_OK;
    if (!transport_name_is_plain(name, strlen(name)))
        return shunt_error(SHUNT_INVALID_ARGUMENT,
                           "a transport's name is 1 to 31 of a-z, 0-9, '_' and '-'");
    reserve_standard_streams();
    fork_block();
    shunt_status status = load(name, transport);
    fork_unblock();
    return status;
}
