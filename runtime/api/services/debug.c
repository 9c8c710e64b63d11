/* The handlers of shunt.admin.Debug. */
#include "api/services/debug.h"

#include <inttypes.h>

#include "process/log.h"
#include "server/admission.h"

#define POLL_INTERVAL (2 * SHUNT_MS) /* of a survey */
#define DRAIN_POLL_INTERVAL (20 * SHUNT_MS)
#define INTERVAL_MIN (100 * SHUNT_MS)

enum {
    ROWS_MAX = 10000
};

/* A call of Inspect or Watch. */
struct inspection {
    shunt_server *server;
    shunt_request *rq;
    struct snapshot_limits limits;
    struct survey *survey; /* NULL between two reports */
    struct timer timer;
    shunt_time interval; /* 0 for Inspect */
    shunt_time due_at;
    bool is_last;
};

/* False if the request has been refused. */
static bool admit(shunt_request *rq)
{
    shunt_status status = debug_check_access(rq->conn, rq->conn->conns->debug_access);

    if (status != SHUNT_OK)
        shunt_request_fail(rq, status, "%s", shunt_last_error());
    else
        admission_exempt(rq);
    return status == SHUNT_OK;
}

/* ---- Inspect and Watch ---- */

/* It comes before the answer. Another request's on_cancel may have freed the server already. */
static shunt_request *end(struct inspection *inspection)
{
    shunt_request *rq = inspection->rq;

    if (inspection->interval > 0 && --rq->conn->watch_count == 0)
        rq->conn->conns->totals->watching--;
    timer_stop(&inspection->timer);
    debug_survey_end(inspection->survey);
    free(inspection);
    return rq;
}

static void on_cancel(shunt_request *rq, void *inspection)
{
    shunt_request_fail(end(inspection), shunt_request_cancelled(rq), "it was cancelled");
}

/* Whether a drain waits for nothing but watchers. */
static bool is_all_that_remains(const struct inspection *inspection)
{
    const struct server_conn *conn = inspection->rq->conn;

    return conn->conns->is_draining &&
           inspection->server->counts.connections <= conn->conns->totals->watching &&
           conn->request_count == conn->watch_count;
}

static void cut_to_fit(shunt_admin_Report *report, size_t max_message)
{
    while (report->connections.count + report->calls.count > 0 &&
           shunt_admin_Report_encoded_size(report) > max_message) {
        report->connections.count = report->connections.count * 3 / 4;
        report->calls.count = report->calls.count * 3 / 4;
    }
}

/* A watcher that does not read misses reports. False if the call is over. */
static bool write_report(struct inspection *inspection, const shunt_admin_Report *report)
{
    shunt_status status = shunt_admin_Debug_Watch_write(inspection->rq, report);

    if (status == SHUNT_OK && inspection->is_last)
        shunt_request_finish(end(inspection));
    else if (status == SHUNT_WOULD_BLOCK && inspection->is_last)
        shunt_request_fail(end(inspection), SHUNT_UNAVAILABLE, "the server has drained");
    else if (status != SHUNT_OK && status != SHUNT_WOULD_BLOCK)
        shunt_request_fail(end(inspection), status, "%s", shunt_last_error());
    else
        return true;
    return false;
}

/* False if the call is over. */
static bool send_report(struct inspection *inspection)
{
    struct survey *survey = inspection->survey;
    shunt_admin_Report *report = debug_survey_report(survey);
    bool goes_on = false;

    inspection->survey = NULL;
    if (report)
        cut_to_fit(report, inspection->rq->conn->base.params.max_message);
    if (!report)
        admin_fail_for_memory(end(inspection));
    else if (inspection->interval == 0)
        shunt_admin_Debug_Inspect_reply(end(inspection), report);
    else
        goes_on = write_report(inspection, report);
    debug_survey_end(survey);
    return goes_on;
}

static shunt_time next_look(const struct inspection *inspection, shunt_time now)
{
    if (inspection->survey)
        return now + POLL_INTERVAL;
    return inspection->rq->conn->conns->is_draining
               ? time_min(inspection->due_at, now + DRAIN_POLL_INTERVAL)
               : inspection->due_at;
}

static void advance(struct timer *timer)
{
    struct inspection *inspection = container_of(timer, struct inspection, timer);
    shunt_request *rq = inspection->rq;
    shunt_time now = scheduler_refresh(rq->scheduler);

    if (!inspection->survey && (now >= inspection->due_at || is_all_that_remains(inspection))) {
        inspection->is_last = is_all_that_remains(inspection);
        inspection->due_at = time_add(now, inspection->interval);
        inspection->survey =
            debug_survey_start(inspection->server, rq->conn->conns, inspection->limits);
        if (!inspection->survey) {
            admin_fail_for_memory(end(inspection));
            return;
        }
    }
    if (!inspection->survey || !debug_survey_is_complete(inspection->survey) ||
        send_report(inspection))
        timer_start_at(rq->scheduler, timer, next_look(inspection, now));
}

static void on_drain(shunt_request *rq, void *arg)
{
    timer_start(rq->scheduler, &((struct inspection *)arg)->timer, 0);
}

static void begin(shunt_request *rq, const shunt_admin_InspectRequest *request,
                  shunt_server *server, shunt_time interval)
{
    if (!admit(rq))
        return;

    struct inspection *inspection = malloc(sizeof *inspection);
    if (!inspection) {
        admin_fail_for_memory(rq);
        return;
    }
    *inspection = (struct inspection){
        server,
        rq,
        {min_size(request->max_connections, ROWS_MAX), min_size(request->max_calls, ROWS_MAX)},
        .timer.fire = advance,
        .interval = interval,
    };
    if (interval > 0 && rq->conn->watch_count++ == 0)
        rq->conn->conns->totals->watching++;
    shunt_request_on_cancel(rq, on_cancel, inspection);
    shunt_request_on_drain(rq, on_drain, inspection);
    advance(&inspection->timer);
}

static void inspect(shunt_request *rq, const shunt_admin_InspectRequest *request, void *server)
{
    begin(rq, request, server, 0);
}

static void watch(shunt_request *rq, const shunt_admin_InspectRequest *request, void *server)
{
    shunt_time interval =
        request->interval_ns < SHUNT_FOREVER ? (shunt_time)request->interval_ns : SHUNT_FOREVER;

    begin(rq, request, server, interval > INTERVAL_MIN ? interval : INTERVAL_MIN);
}

/* ---- Log ---- */

static const char *const level_names[] = {"off", "error", "warn", "info", "debug"};

/* The line is written while the higher of the two levels holds. */
static void change_level(const struct server_conn *conn, shunt_log_level from, shunt_log_level to)
{
    shunt_log_set_level(to > from ? to : from);
    if (to != from)
        log_line(SHUNT_LOG_WARN,
                 "the client at %s (connection %" PRIu64
                 ") has changed the log level from %s to %s",
                 conn->base.params.peer, conn->id, level_names[from], level_names[to]);
    shunt_log_set_level(to);
}

static void set_log(shunt_request *rq, const shunt_admin_LogRequest *request, void *server)
{
    shunt_log_level previous = log_level();
    size_t level = 0;

    (void)server;
    if (!admit(rq))
        return;
    while (level < COUNT_OF(level_names) && (request->level.size != strlen(level_names[level]) ||
                                             strcmp(request->level.data, level_names[level]) != 0))
        level++;
    if (level < COUNT_OF(level_names)) {
        change_level(rq->conn, previous, (shunt_log_level)level);
    } else if (request->level.size > 0) {
        shunt_request_fail(rq, SHUNT_INVALID_ARGUMENT,
                           "the level must be off, error, warn, info or debug");
        return;
    }
    shunt_admin_Debug_Log_reply(
        rq, &(shunt_admin_LogReply){.level = shunt_str_of(level_names[log_level()]),
                                    .previous = shunt_str_of(level_names[previous])});
}

shunt_status debug_register(shunt_server *server)
{
    return shunt_admin_Debug_register(
        server, &(shunt_admin_Debug_handlers){.Inspect = inspect, .Watch = watch, .Log = set_log},
        server);
}
