/* What a program can ask about a client, of its connection or of one of its requests. */
#include "server/server_conn.h"

shunt_connection *shunt_request_connection(const shunt_request *rq)
{
    return server_conn_handle(rq->conn);
}

void shunt_connection_set_data(shunt_connection *connection, void *data)
{
    server_conn_of(connection)->data = data;
}

void *shunt_connection_data(const shunt_connection *connection)
{
    return server_conn_of(connection)->data;
}

const char *shunt_connection_peer(const shunt_connection *connection)
{
    return server_conn_of(connection)->base.params.peer;
}

bool shunt_connection_peer_uid(const shunt_connection *connection, uid_t *uid)
{
    const struct server_conn *conn = server_conn_of(connection);

    if (conn->has_peer_uid)
        *uid = conn->peer_uid;
    return conn->has_peer_uid;
}

shunt_proof shunt_connection_peer_proof(const shunt_connection *connection)
{
    return server_conn_of(connection)->base.params.tls.proof;
}

const char *shunt_connection_peer_name(const shunt_connection *connection)
{
    const shunt_tls_outcome *tls = &server_conn_of(connection)->base.params.tls;

    return tls->proof == SHUNT_PROOF_CERTIFICATE ? tls->peer_name : NULL;
}

const char *shunt_connection_lane(const shunt_connection *connection)
{
    return server_conn_of(connection)->lane_name;
}

const char *shunt_request_peer(const shunt_request *rq)
{
    return shunt_connection_peer(server_conn_handle(rq->conn));
}

bool shunt_request_peer_uid(const shunt_request *rq, uid_t *uid)
{
    return shunt_connection_peer_uid(server_conn_handle(rq->conn), uid);
}

shunt_proof shunt_request_peer_proof(const shunt_request *rq)
{
    return shunt_connection_peer_proof(server_conn_handle(rq->conn));
}

const char *shunt_request_peer_name(const shunt_request *rq)
{
    return shunt_connection_peer_name(server_conn_handle(rq->conn));
}

const char *shunt_request_lane(const shunt_request *rq)
{
    return shunt_connection_lane(server_conn_handle(rq->conn));
}
