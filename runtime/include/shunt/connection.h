/*
 * A shunt_connection is one client's connection as its server sees it. It lets a server keep state
 * for each client, such as locks or open files, and clean that up when the client has gone. A
 * client that reconnects is a new connection.
 *
 * It lives until its `on_close` has returned, and at least as long as each of its requests. Any
 * thread may use it meanwhile.
 */
#ifndef SHUNT_CONNECTION_H
#define SHUNT_CONNECTION_H

#include <sys/types.h>

#include <shunt/security.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shunt_connection shunt_connection;

typedef void (*shunt_connection_fn)(shunt_connection *connection, void *arg);

/**
 * The connection's worker runs `on_open` after the handshake and before the first request. It runs
 * `on_close` once the connection has closed and all its requests have been answered and are done,
 * so no handler can still be using what `on_close` frees. Requests hear of the loss at once, by
 * their cancellation. Either function may be NULL, and neither may free the server.
 *
 * ALREADY_EXISTS the second time, and FAILED_PRECONDITION once the server has begun to serve.
 */
SHUNT_API shunt_status shunt_server_on_connection(shunt_server *server, shunt_connection_fn on_open,
                                                  shunt_connection_fn on_close, void *arg);

/** The connection that the request came by. Never NULL, also after the client has gone. */
SHUNT_API shunt_connection *shunt_request_connection(const shunt_request *rq);

/** One pointer for the program's own use. NULL until set. */
SHUNT_API void shunt_connection_set_data(shunt_connection *connection, void *data);
SHUNT_API void *shunt_connection_data(const shunt_connection *connection);

/** These give what the shunt_request functions of the same names give for each of its requests. */
SHUNT_API const char *shunt_connection_peer(const shunt_connection *connection);
SHUNT_API bool shunt_connection_peer_uid(const shunt_connection *connection, uid_t *uid);
SHUNT_API shunt_proof shunt_connection_peer_proof(const shunt_connection *connection);
SHUNT_API const char *shunt_connection_peer_name(const shunt_connection *connection);
SHUNT_API const char *shunt_connection_lane(const shunt_connection *connection);
SHUNT_API shunt_worker *shunt_connection_worker(const shunt_connection *connection);

#ifdef __cplusplus
}
#endif
#endif
