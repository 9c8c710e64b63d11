/* A server's health: health.c has what the program has set, and health_watch.c those who watch. */
#ifndef API_SERVICES_HEALTH_H
#define API_SERVICES_HEALTH_H

#include <pthread.h>

#include <shunt/server.h>

#include "base/list.h"
#include "grpc/health/v1/health.shunt.h"

enum health_status {
    HEALTH_SERVING = grpc_health_v1_HealthCheckResponse_ServingStatus_SERVING,
    HEALTH_NOT_SERVING = grpc_health_v1_HealthCheckResponse_ServingStatus_NOT_SERVING,
    HEALTH_SERVICE_UNKNOWN = grpc_health_v1_HealthCheckResponse_ServingStatus_SERVICE_UNKNOWN,
};

struct health {
    pthread_mutex_t lock; /* guards the rest */
    void *entries;        /* a tree of <search.h> */
    struct list watchers;
};

void health_init(struct health *health);
void health_release(struct health *health);

/* Has each watcher told that the server does not serve, and then ended. Any thread. */
void health_note_stop(shunt_server *server);

/* ---- Between the two files ---- */

/* The method table must be frozen. */
enum health_status health_status_locked(shunt_server *server, shunt_str service);

/* The handler of grpc.health.v1.Health/Watch. */
void health_watch(shunt_request *rq, const grpc_health_v1_HealthCheckRequest *request, void *state);

/* Brings the watchers of `service` up to date, or with "" all of them. */
void health_tell_watchers_locked(shunt_server *server, const char *service);

/* For those whose cancel is still to come when a callback frees the server. */
void health_disown_watchers(struct health *health);

#endif
