#include "keyring/keyring.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/list.h"
#include "keyring/credential_files.h"
#include "process/exit.h"
#include "process/fork.h"
#include "process/log.h"
#include "process/settings.h"
#include "process/thread.h"

#define POLL_INTERVAL (500 * SHUNT_MS)

/*
 * How long changed files must stay as they are. A bundle or a chain that is cut between two
 * certificates is valid, so one that has shrunk gets as long as the promised 5 s allow.
 */
#define SETTLE_TIME (900 * SHUNT_MS)
#define SETTLE_TIME_IF_SHRUNK (2900 * SHUNT_MS)

/* What the plugin made of the credentials at one moment. */
struct version {
    atomic_uint users;
    const shunt_tls_ops *plugin;
    void *keys;
    struct snapshot files;
};

/* Where credentials come from. It does not change. */
struct source {
    const shunt_tls_ops *plugin;
    shunt_host *host;
    bool is_server;
    char *paths[CREDENTIAL_COUNT]; /* absolute */
    shunt_str texts[CREDENTIAL_COUNT];
    bool has_files, can_reread;
};

struct entry {
    struct list link; /* in `keyring.entries` */
    unsigned users, fork_generation;
    struct source source;
    struct version *current;
    bool is_watched;

    /* The thread's alone. */
    struct snapshot seen;
    shunt_time seen_since;
    struct version *next; /* loaded from that, while its certificate is outside its dates */
    shunt_status refusal; /* of what was seen; all but INVALID_ARGUMENT is worth another try */
    uint64_t round;
};

static struct {
    pthread_mutex_t lock;    /* a leaf; guards the rest, and each entry's link, users and version */
    pthread_mutex_t loading; /* so that threads which want the same credentials load them once */
    unsigned fork_generation;
    struct list entries;
    _Atomic uint32_t watched_count;
    bool has_thread;
    shunt_tls_ops ops;
} keyring = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
             .entries = {&keyring.entries, &keyring.entries}};

/* ---- Sources ---- */

/* Links stay unresolved, since they may be swapped. */
static char *absolute_path(const char *path)
{
    char folder[PATH_MAX], *joined;

    if (*path == '/' || !getcwd(folder, sizeof folder))
        return strdup(path);
    return asprintf(&joined, "%s/%s", folder, path) < 0 ? NULL : joined;
}

static shunt_str copy_text(shunt_str text)
{
    char *copy = malloc(text.size);

    return copy ? (shunt_str){memcpy(copy, text.data, text.size), text.size} : (shunt_str){0};
}

static shunt_status source_fill(struct source *source, const shunt_credentials *given)
{
    const char *paths[] = {given->psk_file, given->cert_file, given->key_file, given->ca_file};
    const shunt_str texts[] = {given->psk_hex, given->cert_pem, given->key_pem, given->ca_pem};

    source->can_reread = true;
    for (size_t i = 0; i < CREDENTIAL_COUNT; i++) {
        source->paths[i] = paths[i] ? absolute_path(paths[i]) : NULL;
        source->texts[i] = texts[i].data ? copy_text(texts[i]) : texts[i];
        if (!source->paths[i] != !paths[i] || source->texts[i].size != texts[i].size)
            return error_no_memory();
        source->has_files |= paths[i] != NULL;
        source->can_reread &= !paths[i] || credential_file_can_be_reread(source->paths[i]);
    }
    return SHUNT_OK;
}

static void source_destroy(struct source *source)
{
    for (size_t i = 0; i < CREDENTIAL_COUNT; i++) {
        if (source->texts[i].data)
            explicit_bzero((char *)source->texts[i].data, source->texts[i].size);
        free((char *)source->texts[i].data);
        free(source->paths[i]);
    }
}

static bool sources_equal(const struct source *one, const struct source *other)
{
    for (size_t i = 0; i < CREDENTIAL_COUNT; i++) {
        const char *path = one->paths[i], *other_path = other->paths[i];
        shunt_str text = one->texts[i], other_text = other->texts[i];

        if (!path != !other_path || (path && strcmp(path, other_path) != 0) ||
            text.size != other_text.size ||
            (text.size > 0 && memcmp(text.data, other_text.data, text.size) != 0))
            return false;
    }
    return one->is_server == other->is_server;
}

static shunt_status source_load(const struct source *source, void **keys)
{
    const shunt_tls_ops *plugin = source->plugin;
    const shunt_credentials credentials = {
        .size = sizeof credentials,
        .psk_file = source->paths[CREDENTIAL_PSK],
        .cert_file = source->paths[CREDENTIAL_CERT],
        .key_file = source->paths[CREDENTIAL_KEY],
        .ca_file = source->paths[CREDENTIAL_CA],
        .psk_hex = source->texts[CREDENTIAL_PSK],
        .cert_pem = source->texts[CREDENTIAL_CERT],
        .key_pem = source->texts[CREDENTIAL_KEY],
        .ca_pem = source->texts[CREDENTIAL_CA],
    };

    fork_block();
    shunt_status status = (plugin->load_with_memory ? plugin->load_with_memory : plugin->load)(
        source->host, &credentials, source->is_server, keys);
    fork_unblock();
    return status;
}

/* ---- Versions ---- */

static void version_release(struct version *version)
{
    if (!version || --version->users > 0)
        return;
    fork_block();
    version->plugin->unload(version->keys);
    fork_unblock();
    free(version);
}

/* `files` is from before. If they change meanwhile, the version's snapshot equals no other. */
static shunt_status version_load(const struct source *source, const struct snapshot *files,
                                 struct version **made)
{
    struct version *version = malloc(sizeof *version);

    if (!version)
        return error_no_memory();
    *version = (struct version){.users = 1, .plugin = source->plugin};

    shunt_status status = source_load(source, &version->keys);
    if (status != SHUNT_OK) {
        free(version);
        return status;
    }
    if (source->can_reread)
        snapshot_take(&version->files, source->paths);
    if (!snapshots_equal(&version->files, files))
        version->files.of[0].error = -1;
    *made = version;
    return SHUNT_OK;
}

/* Comparing dates takes a lock of libc's, which a forked child must not inherit. */
static shunt_status check_dates(const struct source *source, const struct version *version)
{
    const char *path = source->paths[CREDENTIAL_CERT];

    if (!source->plugin->check_dates)
        return SHUNT_OK;
    fork_block();

    shunt_status status = source->plugin->check_dates(version->keys, path ? path : "cert_pem");
    fork_unblock();
    return status;
}

static void warn_of_dates(const struct entry *entry)
{
    if (check_dates(&entry->source, entry->current) != SHUNT_OK)
        log_line(SHUNT_LOG_WARN, "%s; peers will refuse it", shunt_last_error());
}

/* An entry whose current version was loaded from just this, with one more user; or NULL. */
static struct entry *find_entry(const struct source *source, const struct snapshot *files)
{
    struct entry *found = NULL;

    pthread_mutex_lock(&keyring.lock);
    list_for_each (link, &keyring.entries) {
        struct entry *entry = container_of(link, struct entry, link);

        if (!found && entry->source.can_reread && sources_equal(&entry->source, source) &&
            snapshots_equal(&entry->current->files, files))
            found = entry;
    }
    if (found)
        found->users++;
    pthread_mutex_unlock(&keyring.lock);
    return found;
}

static struct version *current_version(const struct entry *entry)
{
    pthread_mutex_lock(&keyring.lock);
    struct version *version = entry->current;
    version->users++;
    pthread_mutex_unlock(&keyring.lock);
    return version;
}

/* ---- The table that lanes see ---- */

static shunt_status open_session(void *entry, const char *server_name, shunt_tls_wire *wire,
                                 void **session)
{
    struct version *version = current_version(entry);
    shunt_status status = version->plugin->open(version->keys, server_name, wire, session);

    version_release(version);
    return status;
}

static void release_entry(void *opaque)
{
    struct entry *entry = opaque;

    if (entry->fork_generation != fork_generation)
        return;
    pthread_mutex_lock(&keyring.lock);
    bool is_last = --entry->users == 0;
    if (is_last && list_linked(&entry->link)) {
        list_remove(&entry->link);
        if (entry->is_watched && --keyring.watched_count == 0)
            futex_wake(&keyring.watched_count, 1);
    }
    pthread_mutex_unlock(&keyring.lock);
    if (!is_last)
        return;
    version_release(entry->current);
    version_release(entry->next);
    source_destroy(&entry->source);
    free(entry);
}

/* ---- Reloading ---- */

static const char *main_path(const struct source *source)
{
    size_t kind = 0;

    while (!source->paths[kind])
        kind++;
    return source->paths[kind];
}

/* A channel that was made since the change may have loaded it already. */
static shunt_status load_next(struct entry *entry)
{
    shunt_status status = snapshot_check(&entry->current->files, &entry->seen, entry->source.paths);

    if (status != SHUNT_OK)
        return status;

    struct entry *newer = find_entry(&entry->source, &entry->seen);
    if (!newer)
        return version_load(&entry->source, &entry->seen, &entry->next);
    entry->next = current_version(newer);
    release_entry(newer);
    return SHUNT_OK;
}

static void drop_next(struct entry *entry)
{
    version_release(entry->next);
    entry->next = NULL;
}

static void use_next(struct entry *entry)
{
    struct version *old = entry->current;

    pthread_mutex_lock(&keyring.lock);
    entry->current = entry->next;
    pthread_mutex_unlock(&keyring.lock);
    entry->next = NULL;
    version_release(old);
    warn_of_dates(entry);
    log_line(SHUNT_LOG_INFO, "reloaded the credentials that go with %s; new connections use them",
             main_path(&entry->source));
}

static void keep_current(struct entry *entry, shunt_status refusal)
{
    if (entry->refusal == SHUNT_OK)
        log_line(SHUNT_LOG_WARN,
                 "the credentials changed on disk, but the old ones stay in use: %s",
                 shunt_last_error());
    entry->refusal = refusal;
}

/* A certificate that peers would refuse for its dates waits, while the current one is good. */
static void reload(struct entry *entry)
{
    shunt_status status = entry->next ? SHUNT_OK : load_next(entry);

    if (!entry->next) {
        keep_current(entry, status);
        return;
    }
    if (!snapshots_equal(&entry->next->files, &entry->seen)) {
        drop_next(entry);
        return;
    }
    if (check_dates(&entry->source, entry->current) == SHUNT_OK)
        status = check_dates(&entry->source, entry->next);
    if (status == SHUNT_OK)
        use_next(entry);
    else
        keep_current(entry, status);
}

static void check_files(struct entry *entry)
{
    const struct snapshot *loaded = &entry->current->files;
    struct snapshot files;

    snapshot_take(&files, entry->source.paths);
    if (!snapshots_equal(&files, &entry->seen)) {
        entry->seen = files;
        entry->seen_since = shunt_now();
        entry->refusal = SHUNT_OK;
        drop_next(entry);
    }
    if (!snapshots_equal(&files, loaded) && entry->refusal != SHUNT_INVALID_ARGUMENT &&
        shunt_now() - entry->seen_since >=
            (snapshot_has_shrunk(loaded, &files) ? SETTLE_TIME_IF_SHRUNK : SETTLE_TIME))
        reload(entry);
}

/* One that this round has not checked, with one more user; or NULL. */
static struct entry *next_to_check(uint64_t round)
{
    struct entry *found = NULL;

    pthread_mutex_lock(&keyring.lock);
    list_for_each (link, &keyring.entries) {
        struct entry *entry = container_of(link, struct entry, link);

        if (entry->is_watched && entry->round != round) {
            found = entry;
            found->round = round;
            found->users++;
            break;
        }
    }
    pthread_mutex_unlock(&keyring.lock);
    return found;
}

/* 0 means that the thread must end. */
static uint32_t count_watched(void)
{
    pthread_mutex_lock(&keyring.lock);
    uint32_t count = keyring.watched_count;
    keyring.has_thread = count > 0;
    pthread_mutex_unlock(&keyring.lock);
    return count;
}

/* A program that uses OpenSSL itself cleans it up at exit, and would lose this thread's state. */
static void clean_thread(void)
{
    if (!keyring.ops.clean_thread)
        return;
    fork_block();
    keyring.ops.clean_thread();
    fork_unblock();
}

static void *watch_files(void *unused)
{
    shunt_time due = shunt_now() + POLL_INTERVAL;

    for (uint32_t count; (count = count_watched()) > 0;) {
        shunt_time now = shunt_now();

        if (now < due) {
            futex_wait(&keyring.watched_count, count, due - now);
            continue;
        }
        due = now + POLL_INTERVAL;
        exit_checkpoint();
        for (struct entry *entry; (entry = next_to_check((uint64_t)now)); release_entry(entry))
            check_files(entry);
        clean_thread();
        exit_note_idle();
    }
    return unused;
}

/* ---- Getting an entry ---- */

static shunt_status add_entry(struct entry *entry)
{
    pthread_t thread;

    pthread_mutex_lock(&keyring.lock);
    list_append(&keyring.entries, &entry->link);
    keyring.watched_count += entry->is_watched;
    bool needs_thread = entry->is_watched && !keyring.has_thread;
    keyring.has_thread |= needs_thread;
    pthread_mutex_unlock(&keyring.lock);
    if (!needs_thread)
        return SHUNT_OK;

    shunt_status status = thread_start(&thread, "shunt-keys", watch_files, NULL);
    if (status == SHUNT_OK) {
        pthread_detach(thread);
        return SHUNT_OK;
    }
    pthread_mutex_lock(&keyring.lock);
    keyring.has_thread = false;
    pthread_mutex_unlock(&keyring.lock);
    return status;
}

static bool can_watch(const struct source *source)
{
    if (!source->has_files)
        return false;
    if (!source->can_reread)
        log_line(SHUNT_LOG_INFO,
                 "the credentials that go with %s will not be reloaded: a pipe, a device or a "
                 "descriptor is read only once",
                 main_path(source));
    else if (!source->plugin->load_with_memory)
        log_line(SHUNT_LOG_WARN,
                 "the credentials that go with %s will not be reloaded: the tls plugin is too "
                 "old; install that of libshunt %s",
                 main_path(source), shunt_version());
    return source->can_reread && source->plugin->load_with_memory;
}

static shunt_status load_entry(struct entry *entry)
{
    shunt_status status = version_load(&entry->source, &entry->seen, &entry->current);

    if (!entry->current)
        return status;
    warn_of_dates(entry);
    entry->is_watched = can_watch(&entry->source);
    return SHUNT_OK;
}

/* Sets `*shared` if another entry serves as well. A pipe may block, so it takes no lock. */
static shunt_status share_or_load(struct entry *entry, struct entry **shared)
{
    shunt_status status = SHUNT_OK;

    if (entry->source.can_reread) {
        snapshot_take(&entry->seen, entry->source.paths);
        *shared = find_entry(&entry->source, &entry->seen);
    }
    if (!entry->source.can_reread || *shared)
        return *shared ? SHUNT_OK : load_entry(entry);
    fork_block();
    pthread_mutex_lock(&keyring.loading);
    *shared = find_entry(&entry->source, &entry->seen);
    if (!*shared)
        status = load_entry(entry);
    if (!*shared && status == SHUNT_OK)
        status = add_entry(entry);
    pthread_mutex_unlock(&keyring.loading);
    fork_unblock();
    return status;
}

/* A forked child starts afresh: it has no thread, and its parent's entries are never released. */
static void prepare(const shunt_tls_ops *plugin)
{
    fork_guards(&keyring.lock);
    pthread_mutex_lock(&keyring.lock);
    if (keyring.fork_generation != fork_generation) {
        keyring.fork_generation = fork_generation;
        keyring.loading = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
        list_init(&keyring.entries);
        keyring.watched_count = 0;
        keyring.has_thread = false;
    }
    if (!keyring.ops.open) {
        keyring.ops = *plugin;
        keyring.ops.load = keyring.ops.load_with_memory = NULL;
        keyring.ops.open = open_session;
        keyring.ops.unload = release_entry;
    }
    pthread_mutex_unlock(&keyring.lock);
}

shunt_status keyring_get(const shunt_tls_ops *plugin, shunt_host *host,
                         const shunt_credentials *given, bool is_server, const shunt_tls_ops **ops,
                         void **keys)
{
    struct entry *entry = malloc(sizeof *entry), *shared = NULL;

    if (!entry)
        return error_no_memory();
    prepare(plugin);
    *entry = (struct entry){.users = 1,
                            .fork_generation = fork_generation,
                            .source = {.plugin = plugin, .host = host, .is_server = is_server},
                            .seen_since = shunt_now()};

    shunt_status status = source_fill(&entry->source, given);
    if (status == SHUNT_OK)
        status = share_or_load(entry, &shared);
    if (status == SHUNT_OK) {
        *ops = &keyring.ops;
        *keys = shared ? shared : entry;
    }
    if (status != SHUNT_OK || shared)
        release_entry(entry);
    return status; /* NOLINT(clang-analyzer-unix.Malloc): its one user has just released it */
}
