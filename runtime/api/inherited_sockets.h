/* Listening sockets that another process made: by number, or by systemd's socket activation. */
#ifndef API_INHERITED_SOCKETS_H
#define API_INHERITED_SOCKETS_H

#include "wireup/address.h"

enum {
    INHERITED_SOCKETS_MAX = 64
};

struct inherited_sockets {
    size_t count;
    int fds[INHERITED_SOCKETS_MAX];
};

/* The descriptors that an `fd:` or a `systemd:` address stands for; at least one. */
shunt_status inherited_sockets_find(const struct address *address, struct inherited_sockets *found);

/* Refuses all but a listening TCP or unix stream socket. Gives where clients can reach it. */
shunt_status inherited_socket_examine(int fd, struct endpoint *endpoint, struct address *address);

#endif
