#include "wireup/lookup.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/un.h>

#include "base/text.h"
#include "base/thread.h"

struct lookup {
    struct task finish;
    struct scheduler *scheduler;
    struct address_list *addresses;
    struct resolution resolution;
    void (*done)(void *owner, struct resolution *resolution); /* NULL once cancelled */
    void *owner;
};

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

static bool is_name(const struct address *address)
{
    struct in_addr parsed;

    return !address->is_unix && address->host[0] && !strchr(address->host, ':') &&
           inet_pton(AF_INET, address->host, &parsed) != 1;
}

static void add_inet(struct resolution *resolution, const struct address *address)
{
    struct addrinfo *found,
        hints = {
            .ai_socktype = SOCK_STREAM,
            .ai_flags = AI_NUMERICSERV | (is_name(address) ? 0 : AI_NUMERICHOST),
        };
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

void resolve(const struct address_list *addresses, const char *names_skipped,
             struct resolution *resolution)
{
    *resolution = (struct resolution){0};
    for (size_t i = 0; i < addresses->count; i++) {
        const struct address *address = &addresses->items[i];

        if (address->is_unix)
            add_unix(resolution, address);
        else if (names_skipped && is_name(address))
            note_problem(resolution, address, names_skipped);
        else
            add_inet(resolution, address);
    }
}

bool address_list_has_names(const struct address_list *addresses)
{
    for (size_t i = 0; i < addresses->count; i++)
        if (is_name(&addresses->items[i]))
            return true;
    return false;
}

static void finish(struct task *task)
{
    struct lookup *lookup = container_of(task, struct lookup, finish);

    if (lookup->done)
        lookup->done(lookup->owner, &lookup->resolution);
    else
        free(lookup->resolution.endpoints);
    free(lookup->addresses);
    free(lookup);
}

static void *run_lookup(void *arg)
{
    struct lookup *lookup = arg;
    struct scheduler *scheduler = lookup->scheduler;

    resolve(lookup->addresses, NULL, &lookup->resolution);
    scheduler_post(scheduler, &lookup->finish);
    scheduler_release(scheduler);
    return NULL;
}

shunt_status lookup_start(struct scheduler *scheduler, const struct address_list *addresses,
                          void (*done)(void *owner, struct resolution *resolution), void *owner,
                          struct lookup **lookup)
{
    struct lookup *made = malloc(sizeof *made);
    struct address_list *copy = address_list_copy(addresses);
    pthread_t thread;

    if (!made || !copy) {
        free(made);
        free(copy);
        return error_no_memory();
    }
    *made = (struct lookup){{.run = finish}, scheduler, copy, .done = done, .owner = owner};
    scheduler_hold(scheduler);

    shunt_status status = thread_start(&thread, "shunt-lookup", run_lookup, made);
    if (status != SHUNT_OK) {
        scheduler_release(scheduler);
        free(made);
        free(copy);
        return status;
    }
    pthread_detach(thread);
    *lookup = made;
    return SHUNT_OK;
}

void lookup_cancel(struct lookup *lookup)
{
    lookup->done = NULL;
}
