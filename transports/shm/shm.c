/*
 * How the two ends meet. Over a unix socket, the server passes one end of a socket pair, which
 * reaches into other network namespaces. Otherwise it listens, for this one client, on an abstract
 * socket with a random name. Neither leaves anything in the file system.
 */
#include <sys/stat.h>
#include <sys/un.h>

#include "secrets.h"
#include "shm/bulk.h"

enum {
    MEET_BY_PASSED_SOCKET = 1,
    MEET_BY_NAME = 2,
    NAME_SIZE = 16
};

static socklen_t make_address(const uint8_t name[NAME_SIZE], struct sockaddr_un *address)
{
    size_t size = 1;

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size += (size_t)snprintf(address->sun_path + size, sizeof address->sun_path - size, "shunt-");
    for (size_t i = 0; i < NAME_SIZE; i++)
        size += (size_t)snprintf(address->sun_path + size, 3, "%02x", name[i]);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size);
}

static int make_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static void fail_with_last_error(struct shm_lane *lane)
{
    char why[200];

    snprintf(why, sizeof why, "%s", lane->host->last_error());
    shm_lane_fail(lane, why, true);
}

/* A passed socket names whoever made it, and a peer could pass one that names a third party. */
static void inherit_identity(struct shm_lane *lane, const shunt_lane *first)
{
    lane->lane.has_peer_uid = first->has_peer_uid;
    lane->lane.peer_uid = first->peer_uid;
    lane->lane.peer_pid = first->peer_pid;
}

/* If the server did not make the socket that it listens on, neither socket proves who it is. */
static void check_identity(struct shm_lane *lane)
{
    shunt_lane maker = {0};

    take_peer_identity(&maker, lane->socket.fd);
    if (maker.peer_pid == lane->lane.peer_pid && maker.peer_uid == lane->lane.peer_uid)
        return;
    lane->lane.has_peer_uid = false;
    lane->lane.peer_uid = lane->lane.peer_pid = 0;
}

/* TLS covers the offer but not the descriptor beside it, so the offer says which that is. */
static uint64_t inode_of(int fd)
{
    struct stat file;

    return fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

/* ---- The server ---- */

static void receive_region(shunt_watch *watch, uint32_t events)
{
    struct shm_lane *lane = container_of(watch, struct shm_lane, socket);
    char byte;
    int fd;

    keep_off_standard_streams(lane->host);
    ssize_t size = receive_with_fd(watch->fd, &(struct iovec){&byte, 1}, 1, &fd);

    (void)events;
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (fd < 0) {
        shm_lane_fail(lane,
                      size <= 0 ? "it closed the connection"
                                : "no shared memory came; the server may be out of descriptors",
                      size > 0);
        return;
    }

    shunt_status status = region_accept(lane->host, fd, &lane->region);
    close_passed(fd);
    if (status != SHUNT_OK || shm_lane_open(lane, REGION_SERVER) != SHUNT_OK)
        fail_with_last_error(lane);
}

static void accept_client(shunt_watch *watch, uint32_t events)
{
    struct shm_lane *lane = container_of(watch, struct shm_lane, socket);

    keep_off_standard_streams(lane->host);
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (fd < 0) {
        lane->host->system_error(errno, "cannot accept the client's socket");
        fail_with_last_error(lane);
        return;
    }
    if (shm_lane_keep_name(lane) != SHUNT_OK) {
        close(fd);
        fail_with_last_error(lane);
        return;
    }
    watch->fd = fd;
    watch->ready = receive_region;
    take_peer_identity(&lane->lane, fd);
    if (lane->host->watch(lane->host, watch, EPOLLIN) == SHUNT_OK)
        receive_region(watch, events);
    else
        fail_with_last_error(lane);
}

static shunt_status offer_socket_pair(struct shm_lane *lane, shunt_lane *first, uint8_t *offer,
                                      size_t *size)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0)
        return lane->host->system_error(errno, "the server cannot make a socket");
    lane->socket.fd = pair[0];
    lane->socket.ready = receive_region;

    uint64_t inode = inode_of(pair[1]);
    if (!first->ops->send_fd || !first->ops->send_fd(first, pair[1])) {
        close(pair[1]);
        return lane->host->error(SHUNT_UNAVAILABLE, "the connection cannot pass a descriptor");
    }
    inherit_identity(lane, first);
    offer[0] = MEET_BY_PASSED_SOCKET;
    memcpy(offer + 1, &inode, sizeof inode);
    *size = 1 + sizeof inode;
    return SHUNT_OK;
}

static shunt_status offer_name(struct shm_lane *lane, const shunt_peer *peer, uint8_t *offer,
                               size_t *size)
{
    shunt_host *host = lane->host;
    struct sockaddr_un address;

    if (peer->host == SHUNT_MATCH_DIFFERENT)
        return host->error(SHUNT_UNAVAILABLE, "the two ends are on different hosts");
    if (peer->net_namespace == SHUNT_MATCH_DIFFERENT)
        return host->error(SHUNT_UNAVAILABLE,
                           "the two ends are in different network namespaces; "
                           "for shm, connect through a unix: path in a folder that both see");
    if (peer->has_tls &&
        (peer->host != SHUNT_MATCH_SAME || peer->net_namespace != SHUNT_MATCH_SAME))
        return host->error(SHUNT_UNAVAILABLE,
                           "with TLS, both ends must be known to share a host and a network "
                           "namespace; one of them cannot read /proc");
    if (!fill_randomly(offer + 1, NAME_SIZE))
        return host->system_error(errno, "the server has no random numbers");

    socklen_t length = make_address(offer + 1, &address);
    lane->socket.fd = make_socket();
    lane->socket.ready = accept_client;
    if (lane->socket.fd < 0 || bind(lane->socket.fd, (struct sockaddr *)&address, length) != 0 ||
        listen(lane->socket.fd, 1) != 0)
        return host->system_error(errno, "the server cannot make a socket");
    offer[0] = MEET_BY_NAME;
    *size = 1 + NAME_SIZE;
    return SHUNT_OK;
}

/* The client learns who the server is from a socket that the server listens on. */
static bool needs_own_listener(const shunt_peer *peer)
{
    return peer->listener_is_inherited && peer->host == SHUNT_MATCH_SAME &&
           peer->net_namespace == SHUNT_MATCH_SAME;
}

static shunt_status shm_offer(void *context, const shunt_peer *peer, uint8_t offer[SHUNT_OFFER_MAX],
                              size_t *size, shunt_lane **made)
{
    shunt_host *host = ((struct shm_context *)context)->host;
    struct shm_lane *lane = shm_lane_new(host);

    if (!lane)
        return out_of_memory(host);

    /* A unix socket may be forwarded from afar, as by ssh -L, and then passes no descriptor. */
    bool can_pass = peer->first_lane->peer_address.ss_family == AF_UNIX &&
                    peer->host != SHUNT_MATCH_DIFFERENT && !needs_own_listener(peer);
    shunt_status status = can_pass ? offer_socket_pair(lane, peer->first_lane, offer, size)
                                   : offer_name(lane, peer, offer, size);
    if (status == SHUNT_OK)
        status = host->watch(host, &lane->socket, EPOLLIN);
    return return_or_close(&lane->lane, status, made);
}

/* ---- The client ---- */

static shunt_status meet(struct shm_lane *lane, shunt_lane *first, const uint8_t *offer,
                         size_t size)
{
    shunt_host *host = lane->host;
    struct sockaddr_un address;
    uint64_t inode;

    if (size >= 1 + sizeof inode && offer[0] == MEET_BY_PASSED_SOCKET) {
        memcpy(&inode, offer + 1, sizeof inode);
        lane->socket.fd = first->ops->take_fd ? first->ops->take_fd(first) : -1;
        if (lane->socket.fd < 0 || inode == 0 || inode_of(lane->socket.fd) != inode)
            return host->error(SHUNT_UNAVAILABLE,
                               "the server's socket did not arrive; this process may be out of "
                               "descriptors, or a proxy may be in between");
        inherit_identity(lane, first);
        check_identity(lane);
        return SHUNT_OK;
    }
    if (size < 1 + NAME_SIZE || offer[0] != MEET_BY_NAME)
        return host->error(SHUNT_UNAVAILABLE, "the server's offer is of an unknown kind");

    socklen_t length = make_address(offer + 1, &address);
    lane->socket.fd = make_socket();
    if (lane->socket.fd < 0 || connect(lane->socket.fd, (struct sockaddr *)&address, length) != 0)
        return host->system_error(errno, "cannot reach the server's local socket");
    take_peer_identity(&lane->lane, lane->socket.fd);
    return SHUNT_OK;
}

static shunt_status send_region(struct shm_lane *lane)
{
    shunt_host *host = lane->host;
    int fd;
    shunt_status status = region_create(host, (size_t)host->setting_number(host, "SHUNT_SHM_RING"),
                                        &lane->region, &fd);

    if (status != SHUNT_OK)
        return status;
    if (send_with_fd(lane->socket.fd, "", 1, fd) != 1)
        status = host->system_error(errno, "cannot pass shared memory to the server");
    close(fd);
    return status;
}

static shunt_status shm_join(void *context, const shunt_peer *peer, const uint8_t *offer,
                             size_t size, shunt_lane **made)
{
    shunt_host *host = ((struct shm_context *)context)->host;
    struct shm_lane *lane = shm_lane_new(host);

    if (!lane)
        return out_of_memory(host);

    shunt_status status = meet(lane, peer->first_lane, offer, size);
    if (status == SHUNT_OK)
        status = send_region(lane);
    if (status == SHUNT_OK)
        status = shm_lane_open(lane, REGION_CLIENT);
    return return_or_close(&lane->lane, status, made);
}

static shunt_status shm_open_context(shunt_host *host, void **opaque)
{
    struct shm_context *context = malloc(sizeof *context);

    if (!context)
        return out_of_memory(host);
    *context = (struct shm_context){host, .poller = {.poll = shm_copy_some, .arm = shm_is_idle}};
    *opaque = context;
    return SHUNT_OK;
}

static void shm_close_context(void *opaque)
{
    struct shm_context *context = opaque;

    context->host->deactivate(context->host, &context->poller);
    free(context);
}

static const shunt_upgrade_ops upgrade = {
    .size = sizeof upgrade, .offer = shm_offer, .join = shm_join};

const shunt_transport shm_transport = {
    .size = sizeof shm_transport,
    .abi = SHUNT_TRANSPORT_ABI,
    .name = "shm",
    .open = shm_open_context,
    .close = shm_close_context,
    .upgrade = &upgrade,
    .bulk = &shm_bulk_ops,
};
