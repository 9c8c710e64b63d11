#include "wireup/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/un.h>

#include "base/error.h"
#include "base/text.h"

enum {
    UNIX_PATH_SIZE = sizeof((struct sockaddr_un *)0)->sun_path,
    GRPC_DEFAULT_PORT = 443
};

/* gRPC's schemes for hosts. One holds for the rest of its list, or until the next. */
enum scheme {
    SCHEME_NONE,
    SCHEME_DNS,
    SCHEME_IPV4,
    SCHEME_IPV6
};

static const char *const scheme_prefixes[] = {
    [SCHEME_DNS] = "dns:", [SCHEME_IPV4] = "ipv4:", [SCHEME_IPV6] = "ipv6:"};

static shunt_str trimmed(shunt_str text)
{
    while (text.size > 0 && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    while (text.size > 0 && isspace((unsigned char)text.data[0]))
        text = (shunt_str){text.data + 1, text.size - 1};
    return text;
}

static shunt_str after(shunt_str text, size_t count)
{
    return (shunt_str){text.data + count, text.size - count};
}

static bool starts_with(shunt_str text, const char *prefix)
{
    return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

/* Each parse_*() returns NULL, or what is wrong. */
static const char *parse_port(shunt_str text, uint16_t *port)
{
    unsigned value = 0;

    if (text.size == 0)
        return "its port is missing";
    for (size_t i = 0; i < text.size; i++) {
        value = value * 10 + (unsigned)(text.data[i] - '0');
        if (text.data[i] < '0' || text.data[i] > '9' || value > UINT16_MAX)
            return "its port is not a number from 0 to 65535";
    }
    *port = (uint16_t)value;
    return NULL;
}

static const char *parse_unix(shunt_str path, struct address *address)
{
    if (starts_with(path, "///"))
        path = after(path, 2); /* as gRPC writes it */
    if (path.size == 0 || (path.size == 1 && path.data[0] == '@'))
        return "its path is missing";
    if (path.size >= UNIX_PATH_SIZE)
        return "a unix socket's path can have at most 107 bytes";
    address->is_unix = true;
    memcpy(address->host, path.data, path.size);
    return NULL;
}

static const char *parse_unix_abstract(shunt_str name, struct address *address)
{
    if (name.size == 0)
        return "its name is missing";
    if (name.size + 1 >= UNIX_PATH_SIZE)
        return "an abstract socket's name can have at most 106 bytes";
    address->is_unix = true;
    address->host[0] = '@';
    memcpy(address->host + 1, name.data, name.size);
    return NULL;
}

static const char *parse_descriptor(shunt_str text, struct address *address)
{
    int64_t value = 0;

    if (text.size == 0)
        return "its descriptor's number is missing";
    for (size_t i = 0; i < text.size; i++) {
        value = value * 10 + (text.data[i] - '0');
        if (text.data[i] < '0' || text.data[i] > '9' || value > INT_MAX)
            return "its descriptor is not a number";
    }
    address->origin = SOCKET_BY_NUMBER;
    address->fd = (int)value;
    return NULL;
}

static const char *parse_socket_name(shunt_str name, struct address *address)
{
    if (name.size >= sizeof address->host)
        return "its socket's name is longer than 255 bytes";
    address->origin = SOCKET_BY_SYSTEMD;
    memcpy(address->host, name.data, name.size);
    return NULL;
}

static bool is_ipv6(const char *host)
{
    char bare[INET6_ADDRSTRLEN + 1];
    struct in6_addr parsed;

    snprintf(bare, sizeof bare, "%.*s", (int)strcspn(host, "%"), host);
    return inet_pton(AF_INET6, bare, &parsed) == 1;
}

static const char *copy_host(shunt_str host, struct address *address)
{
    if (host.size >= sizeof address->host)
        return "its host name is longer than 255 bytes";
    memcpy(address->host, host.data, host.size);
    for (size_t i = 0; i < host.size; i++)
        if (!isalnum((unsigned char)host.data[i]) && !strchr(".-_:%", host.data[i]))
            return "its host has a character that no host name has";
    return NULL;
}

static const char *parse_host(shunt_str text, struct address *address)
{
    if (!starts_with(text, "["))
        return memchr(text.data, ':', text.size) ? "an IPv6 address needs brackets"
                                                 : copy_host(text, address);
    if (text.data[text.size - 1] != ']')
        return "its bracket is not closed before the port";

    const char *fault = copy_host((shunt_str){text.data + 1, text.size - 2}, address);
    return fault || is_ipv6(address->host) ? fault : "its brackets hold no IPv6 address";
}

/* NULL if there is none. */
static const char *colon_before_port(shunt_str text)
{
    if (starts_with(text, "[") && text.data[text.size - 1] == ']')
        return NULL;
    return memrchr(text.data, ':', text.size);
}

static const char *parse_host_and_port(shunt_str text, struct address *address)
{
    const char *colon = colon_before_port(text);

    if (!colon)
        return "its port is missing";

    size_t size = (size_t)(colon - text.data);
    const char *fault = parse_host((shunt_str){text.data, size}, address);
    return fault ? fault : parse_port(after(text, size + 1), &address->port);
}

/* "dns:7100" is a host and a port. */
static enum scheme scheme_of(shunt_str text)
{
    uint16_t port;

    for (enum scheme scheme = SCHEME_DNS; scheme <= SCHEME_IPV6; scheme++)
        if (starts_with(text, scheme_prefixes[scheme]) &&
            parse_port(after(text, strlen(scheme_prefixes[scheme])), &port) != NULL)
            return scheme;
    return SCHEME_NONE;
}

/* Takes one off the front, with the slashes of a URI. */
static const char *parse_scheme(shunt_str *text, enum scheme *scheme)
{
    enum scheme found = scheme_of(*text);

    if (found == SCHEME_NONE)
        return NULL;
    *scheme = found;
    *text = after(*text, strlen(scheme_prefixes[found]));
    if (starts_with(*text, "///"))
        *text = after(*text, 3);
    else if (starts_with(*text, "//"))
        return "two slashes name an authority, a name server of its own, but only the system's "
               "resolver is asked; the host follows three slashes";
    else if (starts_with(*text, "/"))
        *text = after(*text, 1);
    return text->size == 0 ? "its host is missing" : NULL;
}

static const char *parse_grpc_host(shunt_str text, enum scheme scheme, struct address *address)
{
    struct in_addr parsed;
    const char *fault;

    address->port = GRPC_DEFAULT_PORT;
    if (scheme == SCHEME_IPV6 && !starts_with(text, "["))
        fault = copy_host(text, address);
    else if (colon_before_port(text))
        fault = parse_host_and_port(text, address);
    else
        fault = parse_host(text, address);
    if (!fault && scheme == SCHEME_IPV4 && inet_pton(AF_INET, address->host, &parsed) != 1)
        return "ipv4: takes only IPv4 addresses";
    if (!fault && scheme == SCHEME_IPV6 && !is_ipv6(address->host))
        return "ipv6: takes only IPv6 addresses";
    return fault;
}

/* Takes a NAME:// off the front. In a list it may be repeated, but not changed. */
static const char *parse_demand(shunt_str *text, struct address_list *list)
{
    bool has_scheme = starts_with(*text, "unix:") || starts_with(*text, "unix-abstract:") ||
                      scheme_of(*text) != SCHEME_NONE;
    const char *end = has_scheme ? NULL : memmem(text->data, text->size, "://", 3);

    if (!end)
        return NULL;

    size_t size = (size_t)(end - text->data);
    if (!transport_name_is_plain(text->data, size))
        return "a transport's name is 1 to 31 of a-z, 0-9, '_' and '-'";
    if (list->count > 0 &&
        (strlen(list->demand) != size || memcmp(list->demand, text->data, size) != 0))
        return "the addresses of a list must demand the same transport";
    memcpy(list->demand, text->data, size);
    *text = after(*text, size + 3);
    return NULL;
}

static const char *parse_item(shunt_str text, bool is_listening, enum scheme *scheme,
                              struct address_list *list)
{
    struct address *address = &list->items[list->count];
    const char *fault = parse_demand(&text, list);

    if (fault)
        return fault;
    if (text.size == 0)
        return "it is empty";
    list->count++;
    if (starts_with(text, "unix:"))
        return parse_unix(after(text, strlen("unix:")), address);
    if (starts_with(text, "unix-abstract:"))
        return parse_unix_abstract(after(text, strlen("unix-abstract:")), address);
    if (is_listening && starts_with(text, "fd:"))
        return parse_descriptor(after(text, strlen("fd:")), address);
    if (is_listening && starts_with(text, "systemd:"))
        return parse_socket_name(after(text, strlen("systemd:")), address);
    fault = parse_scheme(&text, scheme);
    if (fault)
        return fault;
    return *scheme == SCHEME_NONE ? parse_host_and_port(text, address)
                                  : parse_grpc_host(text, *scheme, address);
}

static shunt_status refuse(shunt_str item, const char *fault)
{
    char shown[200];

    text_escape(shown, sizeof shown, item.data, item.size);
    return shunt_error(SHUNT_INVALID_ARGUMENT,
                       "\"%s\" is not an address: %s; write host:port, [v6]:port or unix:/path",
                       shown, fault);
}

static shunt_status parse_list(const char *text, bool is_listening, struct address_list **list)
{
    enum scheme scheme = SCHEME_NONE;
    size_t count = 1;

    text = text ? text : "";
    for (const char *at = text; *at; at++)
        if (*at == ',' && ++count > ADDRESSES_MAX)
            return shunt_error(SHUNT_INVALID_ARGUMENT, "a list can have at most %d addresses",
                               ADDRESSES_MAX);

    struct address_list *made = calloc(1, sizeof *made + count * sizeof *made->items);
    if (!made)
        return error_no_memory();
    while (made->count < count) {
        size_t size = strcspn(text, ",");
        shunt_str item = trimmed((shunt_str){text, size});
        const char *fault = parse_item(item, is_listening, &scheme, made);

        if (fault) {
            free(made);
            return refuse(item, fault);
        }
        text += size + (text[size] == ',');
    }
    *list = made;
    return SHUNT_OK;
}

shunt_status address_list_parse(const char *text, struct address_list **list)
{
    return parse_list(text, false, list);
}

shunt_status address_list_parse_listening(const char *text, struct address_list **list)
{
    return parse_list(text, true, list);
}

struct address_text address_to_text(const struct address *address)
{
    struct address_text result;

    if (address->origin == SOCKET_BY_NUMBER)
        snprintf(result.text, sizeof result.text, "fd:%d", address->fd);
    else if (address->origin == SOCKET_BY_SYSTEMD)
        snprintf(result.text, sizeof result.text, "systemd:%s", address->host);
    else if (address->is_unix)
        snprintf(result.text, sizeof result.text, "unix:%s", address->host);
    else if (strchr(address->host, ':'))
        snprintf(result.text, sizeof result.text, "[%s]:%u", address->host, address->port);
    else
        snprintf(result.text, sizeof result.text, "%s:%u", address->host, address->port);
    return result;
}

uint16_t sockaddr_port(const struct sockaddr_storage *address)
{
    uint16_t port = 0; /* it lies at the same place in both families */

    if (address->ss_family == AF_INET || address->ss_family == AF_INET6)
        memcpy(&port, (const char *)address + offsetof(struct sockaddr_in, sin_port), sizeof port);
    return ntohs(port);
}

void sockaddr_set_port(struct sockaddr_storage *address, uint16_t port)
{
    port = htons(port);
    if (address->ss_family == AF_INET || address->ss_family == AF_INET6)
        memcpy((char *)address + offsetof(struct sockaddr_in, sin_port), &port, sizeof port);
}

static void describe_unix(struct endpoint *endpoint)
{
    const char *path = (const char *)&endpoint->address + offsetof(struct sockaddr_un, sun_path);
    bool is_abstract = path[0] == '\0' && path[1] != '\0';

    snprintf(endpoint->text, sizeof endpoint->text, "unix:%s", is_abstract ? "@" : "");
    text_escape(endpoint->text + strlen(endpoint->text), sizeof endpoint->text - 6,
                path + is_abstract, strnlen(path + is_abstract, UNIX_PATH_SIZE - 1));
}

void endpoint_init(struct endpoint *endpoint, const void *address, socklen_t length)
{
    char host[NI_MAXHOST] = "?";

    *endpoint = (struct endpoint){.length = length};
    memcpy(&endpoint->address, address, min_size(length, sizeof endpoint->address));
    if (endpoint->address.ss_family == AF_UNIX) {
        describe_unix(endpoint);
        return;
    }
    getnameinfo((struct sockaddr *)&endpoint->address, length, host, sizeof host, NULL, 0,
                NI_NUMERICHOST);

    const char *bare = strncmp(host, "::ffff:", 7) == 0 && strchr(host, '.') ? host + 7 : host;
    snprintf(endpoint->text, sizeof endpoint->text, strchr(bare, ':') ? "[%.100s]:%u" : "%.100s:%u",
             bare, sockaddr_port(&endpoint->address));
}

bool endpoint_is_local(const struct endpoint *endpoint)
{
    static const char *const prefixes[] = {"unix:", "127.", "0.0.0.0:", "[::1]:", "[::]:"};

    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (starts_with(shunt_str_of(endpoint->text), prefixes[i]))
            return true;
    return false;
}
