#include "api/inherited_sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

enum {
    FIRST_ACTIVATED_FD = 3
};

/* ---- systemd's protocol, as in sd_listen_fds(3) ---- */

/* -1 unless the variable is a number. */
static long number_in(const char *name)
{
    const char *text = secure_getenv(name);
    char *end;

    if (!text || *text < '0' || *text > '9')
        return -1;

    long number = strtol(text, &end, 10);
    return *end ? -1 : number;
}

static shunt_status count_activated(int *count)
{
    long passed = number_in("LISTEN_FDS"), pid = number_in("LISTEN_PID");

    if (passed <= 0 || pid < 0)
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "no socket was passed, by LISTEN_FDS and LISTEN_PID; start the program "
                           "from a socket unit, or give it an address of its own");
    if (pid != getpid())
        return shunt_error(SHUNT_FAILED_PRECONDITION,
                           "the sockets are for process %ld (LISTEN_PID), and this is %d; a "
                           "wrapper must exec the program, and not fork it",
                           pid, (int)getpid());
    if (passed > INHERITED_SOCKETS_MAX)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "LISTEN_FDS is %ld, but can be at most %d",
                           passed, INHERITED_SOCKETS_MAX);
    *count = (int)passed;
    return SHUNT_OK;
}

static shunt_status find_activated(const char *wanted, struct inherited_sockets *found)
{
    const char *all_names = secure_getenv("LISTEN_FDNAMES"), *names = all_names ? all_names : "";
    char shown[300];
    int count = 0;
    shunt_status status = count_activated(&count);

    text_escape(shown, sizeof shown, names, strlen(names));
    for (int fd = FIRST_ACTIVATED_FD; fd < FIRST_ACTIVATED_FD + count; fd++) {
        size_t size = strcspn(names, ":");

        if (!*wanted || (strlen(wanted) == size && memcmp(wanted, names, size) == 0)) {
            found->fds[found->count++] = fd;
            fcntl(fd, F_SETFD, FD_CLOEXEC);
        }
        names += size + (names[size] == ':');
    }
    if (status == SHUNT_OK && found->count == 0)
        return shunt_error(SHUNT_NOT_FOUND,
                           "no socket has that name: LISTEN_FDNAMES is \"%s\"; set "
                           "FileDescriptorName= in the socket unit",
                           shown);
    return status;
}

shunt_status inherited_sockets_find(const struct address *address, struct inherited_sockets *found)
{
    found->count = 0;
    if (address->origin == SOCKET_BY_SYSTEMD)
        return find_activated(address->host, found);
    found->fds[found->count++] = address->fd;
    return SHUNT_OK;
}

/* ---- One socket ---- */

/* -1 on failure. */
static int option_of(int fd, int level, int name)
{
    int value;

    return getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}) == 0 ? value : -1;
}

/* NULL if there is none. */
static const char *fault_of(int fd)
{
    int family = option_of(fd, SOL_SOCKET, SO_DOMAIN);

    if (family < 0)
        return errno == EBADF ? "is not open; the parent must pass it without FD_CLOEXEC"
                              : "is not a socket; pass a listening TCP or unix socket";
    if (family != AF_INET && family != AF_INET6 && family != AF_UNIX)
        return "is neither a TCP nor a unix socket; pass one of those";
    if (option_of(fd, SOL_SOCKET, SO_TYPE) != SOCK_STREAM)
        return "is not a stream socket; make it with SOCK_STREAM, or by ListenStream=";
    if (option_of(fd, SOL_SOCKET, SO_ACCEPTCONN) != 1)
        return "is not listening; call listen() on it, or set Accept=no in the socket unit";
    return NULL;
}

static void name_unix(const struct endpoint *endpoint, struct address *address)
{
    const char *path = (const char *)&endpoint->address + offsetof(struct sockaddr_un, sun_path);

    address->is_unix = true;
    snprintf(address->host, sizeof address->host, "%s%s", *path ? "" : "@", path + !*path);
}

/* A wildcard that takes IPv4 clients is written as ":port". */
static void name_inet(int fd, const struct endpoint *endpoint, struct address *address)
{
    address->port = sockaddr_port(&endpoint->address);
    getnameinfo((const struct sockaddr *)&endpoint->address, endpoint->length, address->host,
                sizeof address->host, NULL, 0, NI_NUMERICHOST);
    if (strcmp(address->host, "0.0.0.0") == 0 ||
        (strcmp(address->host, "::") == 0 && option_of(fd, IPPROTO_IPV6, IPV6_V6ONLY) == 0))
        address->host[0] = '\0';
}

shunt_status inherited_socket_examine(int fd, struct endpoint *endpoint, struct address *address)
{
    struct sockaddr_storage own = {0};
    socklen_t length = sizeof own;
    const char *fault = fault_of(fd);

    if (fault)
        return shunt_error(SHUNT_INVALID_ARGUMENT, "descriptor %d %s", fd, fault);
    if (getsockname(fd, (struct sockaddr *)&own, &length) != 0)
        return error_system(errno, "descriptor %d has no address", fd);
    endpoint_init(endpoint, &own, length);
    *address = (struct address){0};
    if (own.ss_family == AF_UNIX)
        name_unix(endpoint, address);
    else
        name_inet(fd, endpoint, address);
    return SHUNT_OK;
}
