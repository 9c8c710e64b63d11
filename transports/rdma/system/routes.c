/*
 * Each question dumps the tables and keeps the routes that cover its destination. A cache fed by
 * notifications would go stale, since the kernel announces neither the IPv4 routes that vanish with
 * a link or an address nor a next hop's death. Messages are read attribute by attribute because
 * libnl's route objects know nothing of nexthop objects.
 */
#include "rdma/system/routes.h"

#include <arpa/inet.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include <linux/nexthop.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <netlink/route/route.h>

enum {
    DUMP_ATTEMPTS = 5,
    RECEIVE_BUFFER = 32 << 10
};

struct question {
    enum route_rule rule;
    unsigned char family, address[16];
    uint32_t bits;
    int ifindex;
    bool is_link_local;
    char destination[INET6_ADDRSTRLEN], interface[IF_NAMESIZE];
};

struct routes {
    struct nl_sock *socket;
    /* Another one, since nexthop objects are looked up in the middle of a dump. */
    struct nl_sock *nexthop_socket;
    struct question question;
    struct route_match *matches;
    size_t count, capacity;
    int error; /* the first of this dump, as libnl numbers them */
    bool has_verdict;
};

/* A route whose next hops are being collected. */
struct walk {
    struct routes *routes;
    struct route_match route;
};

__attribute__((format(printf, 4, 5))) static bool say(bool verdict, char *why, size_t capacity,
                                                      const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(why, capacity, format, args);
    va_end(args);
    return verdict;
}

static int open_socket(struct nl_sock **opened)
{
    struct nl_sock *socket = *opened = nl_socket_alloc();

    if (!socket)
        return -NLE_NOMEM;
    nl_socket_disable_auto_ack(socket);
    nl_socket_disable_seq_check(socket);
    nl_socket_enable_msg_peek(socket);
    nl_socket_set_msg_buf_size(socket, RECEIVE_BUFFER);
    return nl_connect(socket, NETLINK_ROUTE);
}

struct routes *routes_open(char *why, size_t capacity)
{
    struct routes *routes = calloc(1, sizeof *routes);
    int error = routes ? open_socket(&routes->socket) : -NLE_NOMEM;

    if (routes && error == 0)
        error = open_socket(&routes->nexthop_socket);
    if (error == 0)
        return routes;
    say(false, why, capacity, "cannot open a netlink socket to read routes: %s",
        nl_geterror(error));
    routes_close(routes);
    return NULL;
}

void routes_close(struct routes *routes)
{
    if (!routes)
        return;
    nl_socket_free(routes->socket);
    nl_socket_free(routes->nexthop_socket);
    free(routes->matches);
    free(routes);
}

/* Unlike if_indextoname(), this asks in the socket's namespace, wherever the thread is now. */
static bool name_interface(const struct routes *routes, int ifindex, char name[IF_NAMESIZE])
{
    struct ifreq request = {.ifr_ifindex = ifindex};

    if (ioctl(nl_socket_get_fd(routes->socket), SIOCGIFNAME, &request) != 0)
        return false;
    memcpy(name, request.ifr_name, IF_NAMESIZE);
    return true;
}

/* Sends the request, which it frees, and passes each reply to `take`. */
static int ask(struct nl_sock *socket, struct nl_msg *request, nl_recvmsg_msg_cb_t take, void *arg)
{
    /* An exchange that failed halfway leaves replies behind. */
    while (recv(nl_socket_get_fd(socket), NULL, 0, MSG_DONTWAIT | MSG_TRUNC) > 0)
        continue;

    int error = nl_send_auto(socket, request);
    nlmsg_free(request);
    if (error < 0)
        return error;
    nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, take, arg);
    return nl_recvmsgs_default(socket);
}

static struct nl_msg *new_request(int type, int flags, void *header, size_t size)
{
    struct nl_msg *request = nlmsg_alloc_simple(type, flags);

    if (request && nlmsg_append(request, header, size, NLMSG_ALIGNTO) < 0) {
        nlmsg_free(request);
        return NULL;
    }
    return request;
}

static void note_error(struct routes *routes, int error)
{
    if (routes->error == 0)
        routes->error = error;
}

static void add_match(struct routes *routes, const struct route_match *match)
{
    if (routes->count == routes->capacity) {
        size_t capacity = routes->capacity ? 2 * routes->capacity : 8;
        struct route_match *grown = reallocarray(routes->matches, capacity, sizeof *grown);

        if (!grown) {
            note_error(routes, -NLE_NOMEM);
            return;
        }
        routes->matches = grown;
        routes->capacity = capacity;
    }
    routes->matches[routes->count++] = *match;
}

static void add_hop(const struct walk *walk, int ifindex, unsigned flags)
{
    const struct question *question = &walk->routes->question;
    struct route_match match = walk->route;

    /* The same link-local address on another link is another host's. */
    if (question->is_link_local && ifindex != question->ifindex)
        return;
    if (match.state == ROUTE_USABLE && (flags & (RTNH_F_DEAD | RTNH_F_LINKDOWN)))
        match.state = ROUTE_DOWN;
    match.ifindex = ifindex;
    if (name_interface(walk->routes, ifindex, match.interface))
        add_match(walk->routes, &match);
}

static void add_multipath(const struct walk *walk, const struct nlattr *multipath)
{
    const char *next = nla_data(multipath), *end = next + nla_len(multipath);

    while (end - next >= (ptrdiff_t)sizeof(struct rtnexthop)) {
        const struct rtnexthop *hop = (const void *)next;

        if (hop->rtnh_len < sizeof *hop || hop->rtnh_len > end - next)
            return;
        add_hop(walk, hop->rtnh_ifindex, hop->rtnh_flags);
        next += NLMSG_ALIGN(hop->rtnh_len);
    }
}

static int keep_reply(struct nl_msg *reply, void *kept)
{
    nlmsg_get(reply);
    *(struct nl_msg **)kept = reply;
    return NL_STOP;
}

static struct nl_msg *fetch_nexthop(struct routes *routes, uint32_t id)
{
    struct nhmsg header = {0};
    struct nl_msg *request = new_request(RTM_GETNEXTHOP, 0, &header, sizeof header), *reply = NULL;
    int error = request ? nla_put_u32(request, NHA_ID, id) : -NLE_NOMEM;

    if (error == 0)
        error = ask(routes->nexthop_socket, request, keep_reply, &reply);
    else
        nlmsg_free(request);
    /* One that was deleted since its route was listed is no failure. */
    if (error < 0 && error != -NLE_OBJ_NOTFOUND)
        note_error(routes, error);
    return reply;
}

/* A group's members are never groups, so this recurses once at most. */
static void add_nexthop_object(const struct walk *walk, uint32_t id)
{
    struct nl_msg *reply = fetch_nexthop(walk->routes, id);

    if (!reply)
        return;

    struct nlmsghdr *message = nlmsg_hdr(reply);
    const struct nhmsg *header = nlmsg_data(message);
    struct nlattr *interface = nlmsg_find_attr(message, sizeof *header, NHA_OIF);
    struct nlattr *group = nlmsg_find_attr(message, sizeof *header, NHA_GROUP);

    if (interface)
        add_hop(walk, nla_get_s32(interface), header->nh_flags);
    if (group) {
        const struct nexthop_grp *members = nla_data(group);

        for (size_t i = 0; i < (size_t)nla_len(group) / sizeof *members; i++)
            add_nexthop_object(walk, members[i].id);
    }
    nlmsg_free(reply);
}

static bool covers(const struct question *question, const struct nlattr *prefix, uint32_t length)
{
    if (length == 0)
        return true;
    if (!prefix || length > question->bits || (uint32_t)nla_len(prefix) != question->bits / 8)
        return false;

    const unsigned char *bytes = nla_data(prefix);
    uint32_t whole = length / 8, rest = length % 8;
    return memcmp(bytes, question->address, whole) == 0 &&
           (rest == 0 || (bytes[whole] ^ question->address[whole]) >> (8 - rest) == 0);
}

static void describe(struct route_match *route, const struct rtmsg *header, struct nlattr **fields)
{
    char address[INET6_ADDRSTRLEN];

    route->length = header->rtm_dst_len;
    route->table = fields[RTA_TABLE] ? nla_get_u32(fields[RTA_TABLE]) : header->rtm_table;
    route->metric = fields[RTA_PRIORITY] ? nla_get_u32(fields[RTA_PRIORITY]) : 0;
    nl_rtntype2str(header->rtm_type, route->type, sizeof route->type);
    if (route->table >= RT_TABLE_DEFAULT && route->table <= RT_TABLE_LOCAL)
        rtnl_route_table2str((int)route->table, route->table_name, sizeof route->table_name);
    else
        snprintf(route->table_name, sizeof route->table_name, "%u", route->table);
    if (route->length > 0 &&
        inet_ntop(header->rtm_family, nla_data(fields[RTA_DST]), address, sizeof address))
        snprintf(route->prefix, sizeof route->prefix, "%s/%hhu", address, header->rtm_dst_len);
    else
        snprintf(route->prefix, sizeof route->prefix, "default");
}

/* Returns false for a route that says nothing about reaching a peer. */
static bool classify(struct route_match *route, unsigned type, uint32_t bits)
{
    switch (type) {
    case RTN_UNICAST:
        route->state = ROUTE_USABLE;
        return true;
    case RTN_LOCAL:
        /* A VRF's table holds its own addresses, but a wide prefix there is a proxy's catch-all. */
        route->state = ROUTE_LOCAL;
        return route->table == RT_TABLE_LOCAL || route->length == bits;
    case RTN_UNREACHABLE:
    case RTN_BLACKHOLE:
    case RTN_PROHIBIT:
    case RTN_THROW:
        route->state = ROUTE_REJECTS;
        return true;
    default:
        return false;
    }
}

static int take_route(struct nl_msg *reply, void *arg)
{
    struct walk walk = {.routes = arg};
    const struct question *question = &walk.routes->question;
    struct nlmsghdr *message = nlmsg_hdr(reply);
    const struct rtmsg *header = nlmsg_data(message);
    struct nlattr *fields[RTA_MAX + 1];

    if (nlmsg_parse(message, sizeof *header, fields, RTA_MAX, NULL) < 0 ||
        header->rtm_family != question->family || (header->rtm_flags & RTM_F_CLONED) ||
        !covers(question, fields[RTA_DST], header->rtm_dst_len))
        return NL_OK;
    describe(&walk.route, header, fields);
    if (!classify(&walk.route, header->rtm_type, question->bits))
        return NL_OK;

    if (walk.route.state == ROUTE_REJECTS)
        add_match(walk.routes, &walk.route);
    else if (fields[RTA_MULTIPATH])
        add_multipath(&walk, fields[RTA_MULTIPATH]);
    else if (fields[RTA_OIF])
        add_hop(&walk, nla_get_s32(fields[RTA_OIF]), header->rtm_flags);
    else if (fields[RTA_NH_ID])
        add_nexthop_object(&walk, nla_get_u32(fields[RTA_NH_ID]));
    return NL_OK;
}

static int dump_once(struct routes *routes)
{
    struct rtmsg header = {.rtm_family = routes->question.family};
    struct nl_msg *request = new_request(RTM_GETROUTE, NLM_F_DUMP, &header, sizeof header);

    routes->count = 0;
    routes->error = 0;

    int error = request ? ask(routes->socket, request, take_route, routes) : -NLE_NOMEM;
    return error < 0 ? error : routes->error;
}

/* Negative if the kernel would try `a` first, were both in one table. */
static int compare_precedence(const struct route_match *a, const struct route_match *b)
{
    if (a->length != b->length)
        return a->length > b->length ? -1 : 1;
    return (a->metric > b->metric) - (a->metric < b->metric);
}

static int compare_matches(const void *left, const void *right)
{
    const struct route_match *a = left, *b = right;
    int order = compare_precedence(a, b);

    if (order == 0)
        order = (a->table > b->table) - (a->table < b->table);
    return order ? order : a->ifindex - b->ifindex;
}

/* A route that rejects ends the lookup in its own table, whatever the interface, and no other. */
static const struct route_match *shadow_of(const struct routes *routes,
                                           const struct route_match *route)
{
    for (const struct route_match *other = routes->matches; other < route; other++)
        if (other->state == ROUTE_REJECTS && other->table == route->table &&
            compare_precedence(other, route) < 0)
            return other;
    return NULL;
}

static int collect(struct routes *routes)
{
    int error = -NLE_DUMP_INTR;

    for (int i = 0; i < DUMP_ATTEMPTS && error == -NLE_DUMP_INTR; i++)
        error = dump_once(routes);
    if (error < 0 || routes->count == 0)
        return error;

    qsort(routes->matches, routes->count, sizeof *routes->matches, compare_matches);
    for (size_t i = 0; i < routes->count; i++)
        if (routes->matches[i].state == ROUTE_USABLE && shadow_of(routes, &routes->matches[i]))
            routes->matches[i].state = ROUTE_SHADOWED;
    return 0;
}

/* The most specific route in this state through the interface, or with 0 through any. */
static const struct route_match *find(const struct routes *routes, enum route_state state,
                                      int ifindex)
{
    for (size_t i = 0; i < routes->count; i++)
        if (routes->matches[i].state == state &&
            (ifindex == 0 || routes->matches[i].ifindex == ifindex))
            return &routes->matches[i];
    return NULL;
}

static bool judge_local(const struct routes *routes, const struct route_match *local, char *why,
                        size_t capacity)
{
    const struct question *asked = &routes->question;

    if (find(routes, ROUTE_LOCAL, asked->ifindex))
        return say(true, why, capacity, "%s is this host's own address on %s", asked->destination,
                   asked->interface);
    if (asked->rule == ROUTE_RULE_ROCE)
        return say(true, why, capacity, "%s is this host's own address on %s, so %s reaches it",
                   asked->destination, local->interface, asked->interface);
    return say(false, why, capacity, "%s is this host's own address on %s, not on %s",
               asked->destination, local->interface, asked->interface);
}

static bool explain_no_route(const struct routes *routes, char *why, size_t capacity)
{
    const struct question *asked = &routes->question;
    const struct route_match *shadowed = find(routes, ROUTE_SHADOWED, asked->ifindex);
    const struct route_match *shadow = shadowed ? shadow_of(routes, shadowed) : NULL;
    const struct route_match *down = find(routes, ROUTE_DOWN, asked->ifindex);

    if (shadow)
        return say(false, why, capacity, "the route of %s to %s (%s) is overridden by %s %s",
                   asked->interface, asked->destination, shadowed->prefix, shadow->type,
                   shadow->prefix);
    if (down)
        return say(false, why, capacity, "the route of %s to %s (%s) is down", asked->interface,
                   asked->destination, down->prefix);
    return say(false, why, capacity, "%s has no route to %s", asked->interface, asked->destination);
}

static bool judge(const struct routes *routes, char *why, size_t capacity)
{
    const struct question *asked = &routes->question;
    const struct route_match *local = find(routes, ROUTE_LOCAL, 0);
    const struct route_match *own = find(routes, ROUTE_USABLE, asked->ifindex);
    const struct route_match *best = find(routes, ROUTE_USABLE, 0);

    if (local)
        return judge_local(routes, local, why, capacity);
    if (!own || !best)
        return explain_no_route(routes, why, capacity);
    if (own->length == best->length)
        return say(true, why, capacity, "%s has the best route to %s (%s)", asked->interface,
                   asked->destination, own->prefix);

    bool passes = asked->rule == ROUTE_RULE_ROCE && own->length > 0;
    return say(passes, why, capacity, "%s has a route to %s (%s), %s %s has a better one (%s)",
               asked->interface, asked->destination, own->prefix, passes ? "though" : "but",
               best->interface, best->prefix);
}

static void set_address(struct question *question, unsigned char family, const void *address)
{
    question->family = family;
    question->bits = family == AF_INET ? 32 : 128;
    memcpy(question->address, address, question->bits / 8);
    inet_ntop(family, address, question->destination, sizeof question->destination);
}

/* Returns the link that a link-local destination names, or else 0. */
static uint32_t set_destination(struct question *question, const struct sockaddr *destination)
{
    if (destination->sa_family == AF_INET) {
        set_address(question, AF_INET, &((const struct sockaddr_in *)destination)->sin_addr);
        return 0;
    }

    const struct sockaddr_in6 *six = (const struct sockaddr_in6 *)destination;
    if (IN6_IS_ADDR_V4MAPPED(&six->sin6_addr))
        set_address(question, AF_INET, &six->sin6_addr.s6_addr[12]);
    else
        set_address(question, AF_INET6, &six->sin6_addr);
    question->is_link_local = IN6_IS_ADDR_LINKLOCAL(&six->sin6_addr);
    return question->is_link_local ? six->sin6_scope_id : 0;
}

bool routes_reach(struct routes *routes, enum route_rule rule, const struct sockaddr *destination,
                  int ifindex, char *why, size_t capacity)
{
    struct question *question = &routes->question;

    *question = (struct question){.rule = rule, .ifindex = ifindex};
    routes->has_verdict = false;
    routes->count = 0;
    if (destination->sa_family != AF_INET && destination->sa_family != AF_INET6)
        return say(false, why, capacity, "the destination is neither IPv4 nor IPv6");
    if (!name_interface(routes, ifindex, question->interface))
        return say(false, why, capacity, "there is no interface with index %d", ifindex);

    uint32_t link = set_destination(question, destination);
    if (link != 0 && link != (uint32_t)ifindex) {
        routes->has_verdict = true;
        return say(false, why, capacity, "%s is on another link than %s", question->destination,
                   question->interface);
    }

    int error = collect(routes);
    if (error < 0)
        return say(false, why, capacity, "cannot read the routing tables: %s", nl_geterror(error));
    routes->has_verdict = true;
    return judge(routes, why, capacity);
}

bool routes_evidence(const struct routes *routes, const struct route_match **matches, size_t *count)
{
    *matches = routes->matches;
    *count = routes->has_verdict ? routes->count : 0;
    return routes->has_verdict;
}
