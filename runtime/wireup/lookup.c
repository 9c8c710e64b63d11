#include "wireup/lookup.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"
#include "process/thread.h"

static void note_problem(struct resolution *resolution, const struct address *address,
                         const char *why)
{
    text_append(resolution->problems, sizeof resolution->problems, "%scannot resolve host %s: %s",
                resolution->problems[0] ? "; " : "", address->host, why);
}

/* Without an IPv6 zone or the dot of an absolute name, which no certificate has. */
static size_t host_size(const struct address *address)
{
    size_t size = address->is_unix ? 0 : strcspn(address->host, "%");

    return size > 0 && address->host[size - 1] == '.' ? size - 1 : size;
}

static void add(struct resolution *resolution, const struct address *from, const void *address,
                socklen_t length)
{
    struct endpoint endpoint;

    endpoint_init(&endpoint, address, length);
    snprintf(endpoint.host, sizeof endpoint.host, "%.*s", (int)host_size(from), from->host);
    for (size_t i = 0; i < resolution->count; i++)
        if (strcmp(resolution->endpoints[i].text, endpoint.text) == 0)
            return;

    struct endpoint *grown =
        realloc(resolution->endpoints, (resolution->count + 1) * sizeof *grown);
    if (!grown) {
        note_problem(resolution, from, "out of memory");
        return;
    }
    grown[resolution->count++] = endpoint;
    resolution->endpoints = grown;
}

static void add_unix(struct resolution *resolution, const struct address *address)
{
    struct sockaddr_un socket_address = {.sun_family = AF_UNIX};
    size_t size = strlen(address->host);
    bool is_abstract = address->host[0] == '@';

    memcpy(socket_address.sun_path, address->host, size);
    if (is_abstract)
        socket_address.sun_path[0] = '\0';
    add(resolution, address, &socket_address,
        (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size + !is_abstract));
}

bool address_is_name(const struct address *address)
{
    struct in_addr parsed;

    return !address->is_unix && address->host[0] && !strchr(address->host, ':') &&
           inet_pton(AF_INET, address->host, &parsed) != 1;
}

static void add_inet(struct resolution *resolution, const struct address *address)
{
    int flags = AI_NUMERICSERV | (address_is_name(address) ? 0 : AI_NUMERICHOST);
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags};
    char port[8];

    snprintf(port, sizeof port, "%u", address->port);
    int error = getaddrinfo(address->host[0] ? address->host : "127.0.0.1", port, &hints, &found);
    if (error) {
        note_problem(resolution, address,
                     error == EAI_SYSTEM ? errno_text(errno) : gai_strerror(error));
        return;
    }
    for (struct addrinfo *at = found; at && resolution->count < ADDRESSES_MAX; at = at->ai_next)
        add(resolution, address, at->ai_addr, at->ai_addrlen);
    freeaddrinfo(found);
}

void resolve_address(const struct address *address, struct resolution *resolution)
{
    *resolution = (struct resolution){0};
    if (address->is_unix)
        add_unix(resolution, address);
    else
        add_inet(resolution, address);
}

/* ---- fork() and exit() ---- */

/*
 * The C library's resolver takes locks that fork() does not reset, and reads streams that exit()
 * tears down. So both wait until every resolver thread is gone, or sleeps on a name server that is
 * slow to answer, which it does with no lock held.
 */
#define SLOW_LOOKUP (100 * SHUNT_MS)
#define LONGEST_WAIT (2 * SHUNT_SECOND) /* for a thread that gets no CPU */
#define CHECK_EVERY (5 * SHUNT_MS)

struct lookup {
    struct task finish;
    struct scheduler *scheduler;
    struct address address;
    struct resolution resolution;
    void (*done)(void *owner, struct resolution *resolution); /* NULL once cancelled */
    void *owner;
    struct list link; /* in `resolvers.running` */
    shunt_time began_at;
    _Atomic pid_t resolver; /* the thread's id, once it runs */
    atomic_bool has_ended;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list running;
    unsigned holds; /* while there are any, no resolver thread starts */
} resolvers = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
               .running = {&resolvers.running, &resolvers.running}};

static bool is_runnable(pid_t thread)
{
    char path[64], stat[128];

    snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)thread);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;

    ssize_t size = read(fd, stat, sizeof stat - 1);
    close(fd);
    stat[size > 0 ? size : 0] = '\0';
    return strstr(stat, ") R ") || strstr(stat, ") D ");
}

static bool any_may_hold_lock(void)
{
    list_for_each (link, &resolvers.running) {
        const struct lookup *lookup = container_of(link, struct lookup, link);

        if (shunt_now() - lookup->began_at < SLOW_LOOKUP || !lookup->resolver ||
            is_runnable(lookup->resolver))
            return true;
    }
    return false;
}

/* Returns with the lock held. */
static void hold_resolvers(void)
{
    shunt_time until = shunt_now() + LONGEST_WAIT;
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&resolvers.lock);
    resolvers.holds++;
    while (any_may_hold_lock() && shunt_now() < until) {
        struct timespec next = timespec_of(shunt_now() + CHECK_EVERY);

        pthread_cond_clockwait(&resolvers.changed, &resolvers.lock, CLOCK_MONOTONIC, &next);
    }
    pthread_setcancelstate(cancel_state, NULL);
}

static void release_resolvers(void)
{
    resolvers.holds--;
    pthread_cond_broadcast(&resolvers.changed);
    pthread_mutex_unlock(&resolvers.lock);
}

static void forget_resolvers(void)
{
    resolvers.holds = 0;
    list_init(&resolvers.running);
    pthread_cond_init(&resolvers.changed, NULL);
    pthread_mutex_unlock(&resolvers.lock);
}

/* At load, since a fork() that has begun does not run a handler that is added meanwhile. */
__attribute__((constructor)) static void add_fork_handlers(void)
{
    pthread_atfork(hold_resolvers, release_resolvers, forget_resolvers);
}

/* The priority puts it after the program's own destructors, which may still look names up. */
__attribute__((destructor(101))) static void hold_resolvers_at_exit(void)
{
    hold_resolvers();
    pthread_mutex_unlock(&resolvers.lock);
}

static void begin_resolving(struct lookup *lookup)
{
    pthread_mutex_lock(&resolvers.lock);
    while (resolvers.holds > 0)
        pthread_cond_wait(&resolvers.changed, &resolvers.lock);
    lookup->began_at = shunt_now();
    list_append(&resolvers.running, &lookup->link);
    pthread_mutex_unlock(&resolvers.lock);
}

static void end_resolving(struct lookup *lookup)
{
    pthread_mutex_lock(&resolvers.lock);
    list_remove(&lookup->link);
    pthread_cond_broadcast(&resolvers.changed);
    pthread_mutex_unlock(&resolvers.lock);
}

/* ---- On threads ---- */

static void finish(struct task *task)
{
    struct lookup *lookup = container_of(task, struct lookup, finish);

    if (lookup->done)
        lookup->done(lookup->owner, &lookup->resolution);
    else
        free(lookup->resolution.endpoints);
    free(lookup);
}

static void *run_resolver(void *arg)
{
    struct lookup *lookup = arg;

    lookup->resolver = gettid();
    resolve_address(&lookup->address, &lookup->resolution);
    return NULL;
}

/* A thread that has resolved takes the resolver's lock again as it exits, so this one joins it. */
static void *run_lookup(void *arg)
{
    struct lookup *lookup = arg;
    struct scheduler *scheduler = lookup->scheduler;
    pthread_t resolver;

    begin_resolving(lookup);
    if (thread_start(&resolver, "shunt-resolver", run_resolver, lookup) == SHUNT_OK)
        pthread_join(resolver, NULL);
    else
        note_problem(&lookup->resolution, &lookup->address, shunt_last_error());
    end_resolving(lookup);
    lookup->has_ended = true;
    scheduler_post(scheduler, &lookup->finish);
    scheduler_release(scheduler);
    return NULL;
}

shunt_status lookup_start(struct scheduler *scheduler, const struct address *address,
                          void (*done)(void *owner, struct resolution *resolution), void *owner,
                          struct lookup **lookup)
{
    struct lookup *made = malloc(sizeof *made);
    pthread_t thread;

    if (!made)
        return error_no_memory();
    *made = (struct lookup){{.run = finish}, scheduler, *address, .done = done, .owner = owner};
    scheduler_hold(scheduler);

    shunt_status status = thread_start(&thread, "shunt-lookup", run_lookup, made);
    if (status != SHUNT_OK) {
        scheduler_release(scheduler);
        free(made);
        return status;
    }
    pthread_detach(thread);
    *lookup = made;
    return SHUNT_OK;
}

bool lookup_has_ended(const struct lookup *lookup)
{
    return lookup->has_ended;
}

void lookup_cancel(struct lookup *lookup)
{
    lookup->done = NULL;
}
