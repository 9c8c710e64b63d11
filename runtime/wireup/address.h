/* Addresses as people write them, and as sockets have them. */
#ifndef WIREUP_ADDRESS_H
#define WIREUP_ADDRESS_H

#include <sys/socket.h>

#include <shunt/status.h>

#include "conn/connection.h"
#include "plugin/registry.h"

enum {
    ADDRESSES_MAX = 1024
};

enum socket_origin {
    SOCKET_OF_OWN,
    SOCKET_BY_NUMBER,  /* fd:N */
    SOCKET_BY_SYSTEMD, /* systemd:NAME, with the name in `host` */
};

struct address {
    enum socket_origin origin;
    int fd;
    bool is_unix;
    uint16_t port;
    char host[256]; /* empty for ":port"; for a unix socket its path, or "@name" */
};

struct address_list {
    char demand[TRANSPORT_NAME_MAX]; /* the NAME of NAME://, or empty */
    size_t count;
    struct address items[];
};

/* Free the list with free(). INVALID_ARGUMENT says what is wrong with the text. */
shunt_status address_list_parse(const char *text, struct address_list **list);

/* The same for a server, which also takes `fd:N` and `systemd:NAME`. */
shunt_status address_list_parse_listening(const char *text, struct address_list **list);

struct address_text {
    char text[272];
};

struct address_text address_to_text(const struct address *address);

/* A socket address and its text. */
struct endpoint {
    struct sockaddr_storage address;
    socklen_t length;
    char text[PEER_TEXT_MAX];
    char host[256]; /* as the address named it, for a certificate to match; else empty */
};

void endpoint_init(struct endpoint *endpoint, const void *address, socklen_t length);
bool endpoint_is_local(const struct endpoint *endpoint); /* loopback, or a unix socket */

/* 0 for a unix socket, whose port cannot be set either. */
uint16_t sockaddr_port(const struct sockaddr_storage *address);
void sockaddr_set_port(struct sockaddr_storage *address, uint16_t port);

#endif
