/* What the files of shunt.admin.Debug share. */
#ifndef API_SERVICES_DEBUG_H
#define API_SERVICES_DEBUG_H

#include "api/services/admin.h"
#include "server/server_conn.h"

/* ---- debug_access.c ---- */

/* PERMISSION_DENIED, with the remedy in the last error, unless `access` admits the client. */
shunt_status debug_check_access(const struct server_conn *conn, enum debug_access access);

/* ---- debug_snapshot.c ---- */

struct snapshot_limits {
    size_t connections, calls;
};

/* One worker's connections and calls. Its lists are in order, and its text is in the arena. */
struct snapshot {
    shunt_arena *arena;
    struct ranked_connection {
        shunt_time oldest_call_age; /* or -1 */
        shunt_admin_Connection row;
    } * connections;
    shunt_admin_Call *calls;
    struct snapshot_limits listed, total;
    uint64_t calls_waiting_for[WAIT_COUNT];
    unsigned waits; /* a bit for each that anything has */
    bool is_out_of_memory;
};

/* On that worker. The caller frees the arena. */
void debug_take_snapshot(struct server_conn_set *conns, uint32_t worker,
                         struct snapshot_limits limits, struct snapshot *snapshot);

/* For qsort(), on the lists of snapshots. */
int debug_compare_connections(const void *a, const void *b);
int debug_compare_calls(const void *a, const void *b);

/* ---- debug_survey.c ---- */

/* Asks every worker for a snapshot. Each takes its own, and nobody blocks. */
struct survey;

/* On the worker of `own`, as are the others. NULL when out of memory. */
struct survey *debug_survey_start(shunt_server *server, const struct server_conn_set *own,
                                  struct snapshot_limits limits);

/* Whether every worker has responded, or has been silent for too long. */
bool debug_survey_is_complete(const struct survey *survey);

/* The report lasts as long as the survey. NULL when out of memory. */
shunt_admin_Report *debug_survey_report(struct survey *survey);

/* It must come before the server is freed. NULL is ignored. */
void debug_survey_end(struct survey *survey);

#endif
