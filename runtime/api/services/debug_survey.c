/* Collects a snapshot from each worker that responds, and merges them. */
#include "api/services/debug.h"
#include "base/arena.h"

#define PATIENCE SHUNT_SECOND

struct part {
    struct task task;
    struct survey *survey;
    bool is_posted;
    atomic_bool is_done; /* publishes the snapshot */
    struct snapshot snapshot;
};

/* A worker may get to its post long after the end, even after the server's. */
struct survey {
    shunt_server *server;
    struct snapshot_limits limits;
    shunt_time started_at;
    shunt_arena *arena;
    atomic_bool has_ended;
    atomic_size_t references;
    size_t part_count;
    struct part parts[];
};

static void release(struct survey *survey)
{
    if (--survey->references > 0)
        return;
    for (size_t i = 0; i < survey->part_count; i++)
        shunt_arena_free(survey->parts[i].snapshot.arena);
    shunt_arena_free(survey->arena);
    free(survey);
}

static void take_part(struct part *part)
{
    struct survey *survey = part->survey;
    size_t index = (size_t)(part - survey->parts);

    debug_take_snapshot(survey->server->workers[index].conns, (uint32_t)index, survey->limits,
                        &part->snapshot);
    part->is_done = true;
}

static void run_part(struct task *task)
{
    struct part *part = container_of(task, struct part, task);

    if (!part->survey->has_ended)
        take_part(part);
    release(part->survey);
}

/* Posts would pile up on a worker that is stuck for good. */
static void ask(struct part *part, struct server_worker *worker)
{
    if (worker->has_stopped || server_worker_silence(worker) >= PATIENCE)
        return;
    part->is_posted = true;
    part->survey->references++;
    scheduler_post(&worker->worker->scheduler, &part->task);
}

struct survey *debug_survey_start(shunt_server *server, const struct server_conn_set *own,
                                  struct snapshot_limits limits)
{
    struct survey *survey = calloc(1, sizeof *survey + server->worker_count * sizeof(struct part));

    if (!survey)
        return NULL;
    *survey = (struct survey){server, limits, shunt_now(), .references = 1,
                              .part_count = server->worker_count};
    for (size_t i = 0; i < survey->part_count; i++) {
        survey->parts[i] = (struct part){.task.run = run_part, .survey = survey};
        if (server->workers[i].conns == own)
            take_part(&survey->parts[i]);
        else
            ask(&survey->parts[i], &server->workers[i]);
    }
    return survey;
}

bool debug_survey_is_complete(const struct survey *survey)
{
    for (size_t i = 0; i < survey->part_count; i++)
        if (survey->parts[i].is_posted && !survey->parts[i].is_done &&
            !survey->server->workers[i].has_stopped)
            return shunt_now() - survey->started_at >= PATIENCE;
    return true;
}

void debug_survey_end(struct survey *survey)
{
    if (!survey)
        return;
    survey->has_ended = true;
    release(survey);
}

/* ---- The report ---- */

/* The snapshots so far, cut to the limits. */
struct merger {
    struct snapshot sum;
    shunt_admin_Connection *connections;
    shunt_admin_Wait waits[WAIT_COUNT];
    shunt_admin_Report report;
    shunt_admin_SilentWorker silent_workers[];
};

/* `list` has room for twice the limit. Returns its new length. */
static size_t merge(void *list, size_t count, const void *more, size_t more_count, size_t size,
                    int (*compare)(const void *, const void *), size_t limit)
{
    memcpy((char *)list + count * size, more, more_count * size);
    qsort(list, count + more_count, size, compare);
    return min_size(count + more_count, limit);
}

static void add_snapshot(struct snapshot *sum, const struct snapshot *more,
                         struct snapshot_limits limits)
{
    sum->is_out_of_memory |= more->is_out_of_memory;
    if (sum->is_out_of_memory)
        return;
    sum->listed.connections = merge(sum->connections, sum->listed.connections, more->connections,
                                    more->listed.connections, sizeof *sum->connections,
                                    debug_compare_connections, limits.connections);
    sum->listed.calls = merge(sum->calls, sum->listed.calls, more->calls, more->listed.calls,
                              sizeof *sum->calls, debug_compare_calls, limits.calls);
    sum->total.connections += more->total.connections;
    sum->total.calls += more->total.calls;
    sum->waits |= more->waits;
    for (size_t wait = 0; wait < WAIT_COUNT; wait++)
        sum->calls_waiting_for[wait] += more->calls_waiting_for[wait];
}

static shunt_admin_SilentWorker describe_silence(const struct survey *survey, size_t index)
{
    const struct server_worker *worker = &survey->server->workers[index];
    const struct method_entry *entry = worker->conns->last_timed;
    shunt_time silence = server_worker_silence(worker), waited = shunt_now() - survey->started_at;

    return (shunt_admin_SilentWorker){
        .worker = (uint32_t)index,
        .silent_ns = (uint64_t)(silence > waited ? silence : waited),
        .connection_count = worker->load,
        .method = shunt_str_of(entry ? entry->method->name : ""),
        .in_handler = entry && worker->conns->is_in_timed_handler,
    };
}

static void fill_report(struct merger *merger)
{
    const struct snapshot *sum = &merger->sum;
    shunt_admin_Report *report = &merger->report;

    for (size_t i = 0; i < sum->listed.connections; i++)
        merger->connections[i] = sum->connections[i].row;
    for (size_t wait = 0; wait < WAIT_COUNT; wait++)
        if (sum->waits & 1U << wait)
            merger->waits[report->waits.count++] = (shunt_admin_Wait){
                .name = shunt_str_of(wait_words[wait].name),
                .text = shunt_str_of(wait_words[wait].text),
                .call_count = sum->calls_waiting_for[wait],
            };
    report->connection_count = sum->total.connections;
    report->call_count = sum->total.calls;
    report->connections.items = merger->connections;
    report->connections.count = sum->listed.connections;
    report->calls.items = sum->calls;
    report->calls.count = sum->listed.calls;
    report->waits.items = merger->waits;
    report->silent_workers.items = merger->silent_workers;
}

/* NULL when out of memory. */
static struct merger *make_merger(struct survey *survey)
{
    shunt_arena *arena = survey->arena = shunt_arena_new();
    size_t connections = survey->limits.connections + 1, calls = survey->limits.calls + 1;
    struct merger *merger =
        arena ? arena_alloc(arena,
                            sizeof *merger + survey->part_count * sizeof *merger->silent_workers)
              : NULL;

    if (!merger)
        return NULL;
    *merger = (struct merger){
        .sum.connections = arena_alloc(arena, 2 * connections * sizeof *merger->sum.connections),
        .sum.calls = arena_alloc(arena, 2 * calls * sizeof *merger->sum.calls),
        .connections = arena_alloc(arena, connections * sizeof *merger->connections),
        .report.uptime_ns = (uint64_t)(shunt_now() - survey->server->made_at),
        .report.draining = survey->server->stop_by != SHUNT_FOREVER,
    };
    return merger->sum.connections && merger->sum.calls && merger->connections ? merger : NULL;
}

shunt_admin_Report *debug_survey_report(struct survey *survey)
{
    struct merger *merger = make_merger(survey);

    if (!merger)
        return NULL;
    for (size_t i = 0; i < survey->part_count; i++) {
        if (survey->parts[i].is_done)
            add_snapshot(&merger->sum, &survey->parts[i].snapshot, survey->limits);
        else if (!survey->server->workers[i].has_stopped)
            merger->silent_workers[merger->report.silent_workers.count++] =
                describe_silence(survey, i);
    }
    fill_report(merger);
    return merger->sum.is_out_of_memory ? NULL : &merger->report;
}
