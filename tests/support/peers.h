/* Servers in processes of their own, clients for them, and the lane that a test's variant names. */
#ifndef TESTS_PEERS_H
#define TESTS_PEERS_H

#include <sys/types.h>

#include "support/harness.h"
#include "support/pattern.h"
#include "support/services/test_service.h"

/*
 * The variants of a conformance test: shm, tcp and unix; or, to try another transport, those in
 * CONFORMANCE_LANES, which then listen on CONFORMANCE_HOST or else 127.0.0.1.
 */
const char *const *conformance_lanes(void);

#define CONFORMANCE_LANES_MAX 8

/*
 * A new address to listen on that demands the variant's lane. Without a variant, any lane will do.
 */
const char *lane_address(void);

/* Whether this build has the grpc plugin. */
bool has_grpc(void);

bool is_on_grpc(void);

/* Skips the test on lane grpc. `reason` says what gRPC does otherwise. */
void needs_own_protocol(const char *reason);

/* The same for a test of bulk that travels beside its message. */
void needs_detached_bulk(void);

struct server_spec {
    const char *address; /* lane_address() if NULL */
    const shunt_server_options *options;
    void (*before_new)(void); /* runs in the server's process, as does the next */
    void (*before_run)(shunt_server *server);
    shunt_time drain_timeout; /* for server_drain() */
};

struct server {
    pid_t pid;
    char address[200], second_address[200];
    char log_path[100];
};

/* Forks, so it must come before the test starts a thread. `spec` may be NULL. */
struct server server_start(const struct server_spec *spec);

/* These two check that it exits well, which under a sanitizer means with no leak. */
void server_stop(struct server *server);
void server_await_exit(struct server *server);

void server_drain(const struct server *server);
void server_kill(struct server *server);

/* Stops and continues its process. */
void server_freeze(const struct server *server);
void server_thaw(const struct server *server);

/* Its log so far, at level info, until the next call. */
const char *server_log(const struct server *server);

/* A number from its /proc/PID/status, such as "VmRSS". */
long process_status(pid_t pid, const char *key);
size_t process_descriptors(pid_t pid);

/* How often `text` occurs in its /proc/PID/maps. */
size_t process_mappings(pid_t pid, const char *text);

/* Sends this process's log, at level info, to a file that own_log() reads back. */
void capture_own_log(void);
const char *own_log(void);

struct client {
    shunt_channel *channel;
    shunt_call *call;
    shunt_worker *worker;
};

/* Checks that it has the lane which the test's variant names, before any slash. */
struct client client_open(const char *address, const shunt_channel_options *options);
void client_close(struct client *client);

/* Each makes a blocking call that must succeed. The result lasts until the client's next call. */
const probe_Counts *client_count(const struct client *client);
const probe_Answer *client_describe(const struct client *client, const char *fact);
uint64_t client_release(const struct client *client);
void client_check_echo(const struct client *client, size_t size);

/* Makes `calls` blocking calls, and returns how many the server with this pid answered. */
size_t client_count_turns(const struct client *client, pid_t pid, size_t calls);

/* Its explanation, until the next call. */
const char *client_explain(const struct client *client);

/* What a callback was told. */
struct outcome {
    unsigned ends;
    shunt_status status;
    uint64_t number;
    size_t size;
    char error[256];
};

/* A callback whose `arg` is a struct outcome. */
void record_outcome(shunt_call *call, shunt_status status, const probe_Answer *reply,
                    void *outcome);

/*
 * Progresses the worker, or with NULL sleeps, for a moment. Fails the test after a minute of that.
 */
void keep_waiting(shunt_worker *worker, shunt_time since, const char *condition, const char *file,
                  int line);

/* Progresses for a while, to give something that must not happen the chance to. */
void linger(shunt_worker *worker, shunt_time duration);

#define AWAIT(worker, condition) \
    for (shunt_time await_since = shunt_now(); \
         !(condition) || (test_passed_check(__FILE__, __LINE__), false);) \
    keep_waiting(worker, await_since, #condition, __FILE__, __LINE__)

#endif
