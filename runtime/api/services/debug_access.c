/* Who may use shunt.admin.Debug. */
#include <unistd.h>

#include "api/services/debug.h"
#include "base/error.h"

/*
 * The kernel names the process at the other end of a unix socket, which may be a proxy for anyone.
 * No proxy can carry shm. On other lanes a client's hello shows one up, but gRPC has no hello.
 */
static bool is_direct(const struct server_conn *conn)
{
    const shunt_peer *claimed = &conn->base.params.host_identity;

    return strcmp(conn->lane_name, "shm") == 0 ||
           (!conn->is_grpc && claimed->host != SHUNT_MATCH_DIFFERENT && conn->peer_pid != 0 &&
            claimed->pid == conn->peer_pid);
}

shunt_status debug_check_access(const struct server_conn *conn, enum debug_access access)
{
    if (access == DEBUG_FOR_ANYONE)
        return SHUNT_OK;
    if (!conn->has_peer_uid)
        return shunt_error(SHUNT_PERMISSION_DENIED,
                           "the server answers this only for its own user on its own host, and on "
                           "lane %s the kernel does not say who the client is; run the client "
                           "there, with shm in both ends' SHUNT_LANES or through a unix: address, "
                           "or start the server with SHUNT_DEBUG_ACCESS=anyone",
                           conn->lane_name);
    if (conn->peer_uid != geteuid() && conn->peer_uid != 0)
        return shunt_error(SHUNT_PERMISSION_DENIED,
                           "the server answers this only for its own user and root, and the client "
                           "is user %u; run it as one of those, or start the server with "
                           "SHUNT_DEBUG_ACCESS=anyone",
                           conn->peer_uid);
    if (access == DEBUG_FOR_SAME_USER && !is_direct(conn))
        return shunt_error(
            SHUNT_PERMISSION_DENIED,
            "the server answers this only for its own user, and on lane %s it cannot "
            "tell this client from a proxy that runs as that user; connect directly "
            "by shm, or start the server with SHUNT_DEBUG_ACCESS=same-user-or-proxy",
            conn->lane_name);
    return SHUNT_OK;
}
