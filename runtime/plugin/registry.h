/* The process's transports by name: the built-in ones, and plugins, which load at first use. */
#ifndef PLUGIN_REGISTRY_H
#define PLUGIN_REGISTRY_H

#include <shunt/transport.h>

enum {
    TRANSPORT_NAME_MAX = 32 /* with its NUL */
};

extern const shunt_transport tcp_transport, shm_transport;

/* What tcp offers beyond its table; transports/tcp/tcp.h has the contracts. */
struct socket_listeners {
    shunt_status (*inherited)(void *context, int fd, shunt_listener **listener);
    shunt_status (*with_mode)(void *context, const struct sockaddr *address, socklen_t length,
                              mode_t mode, shunt_listener **listener);
};

extern const struct socket_listeners socket_listeners;

/*
 * The tables live for ever, and have this library's layout: what a plugin lacks is NULL. Fails
 * with INVALID_ARGUMENT if there is no such transport, and UNAVAILABLE if there is one that was not
 * built or does not load. Any thread.
 */
shunt_status transport_find(const char *name, const shunt_transport **transport);

bool transport_is_built_in(const char *name);

/* Lower-case letters, digits, "_" and "-": never a path. */
static inline bool transport_name_is_plain(const char *name, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (!(name[i] >= 'a' && name[i] <= 'z') && !(name[i] >= '0' && name[i] <= '9') &&
            name[i] != '_' && name[i] != '-')
            return false;
    return size > 0 && size < TRANSPORT_NAME_MAX;
}

struct transport_names {
    size_t count;
    char of[64][TRANSPORT_NAME_MAX];
};

/* The built-in ones, those in a plugin folder, and Shunt's own plugins even if they are absent. */
void transport_list(struct transport_names *names);

#endif
