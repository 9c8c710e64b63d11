/* Describes one worker's connections and calls. Memory is bounded by the limits, not their count.
 */
#include "api/services/debug.h"
#include "base/arena.h"
#include "base/text.h"

struct candidate {
    shunt_time order[2]; /* the least is the first */
    const struct server_conn *conn;
    struct wait_state call;
};

/* Keeps the first `limit` of all that are offered. It has room for twice as many. */
struct shortlist {
    struct candidate *items;
    size_t count, limit;
};

/* What a connection's calls come to. */
struct tally {
    size_t call_count;
    shunt_time oldest_call;
    unsigned waits;
};

struct scan {
    struct snapshot *snapshot;
    struct shortlist connections, calls;
    const struct server_conn *conn;
    struct tally tally;
    shunt_time now;
};

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int compare_candidates(const void *a, const void *b)
{
    const shunt_time *one = ((const struct candidate *)a)->order;
    const shunt_time *other = ((const struct candidate *)b)->order;

    return one[0] != other[0] ? compare(one[0], other[0]) : compare(one[1], other[1]);
}

int debug_compare_connections(const void *a, const void *b)
{
    const struct ranked_connection *one = a, *other = b;

    return one->oldest_call_age != other->oldest_call_age
               ? compare(other->oldest_call_age, one->oldest_call_age)
               : compare((int64_t)one->row.id, (int64_t)other->row.id);
}

int debug_compare_calls(const void *a, const void *b)
{
    return compare((int64_t)((const shunt_admin_Call *)b)->age_ns,
                   (int64_t)((const shunt_admin_Call *)a)->age_ns);
}

/* ---- Choosing ---- */

static void trim(struct shortlist *list)
{
    qsort(list->items, list->count, sizeof *list->items, compare_candidates);
    list->count = min_size(list->count, list->limit);
}

static void offer(struct shortlist *list, struct candidate candidate)
{
    if (list->limit == 0)
        return;
    if (list->count == 2 * list->limit)
        trim(list);
    list->items[list->count++] = candidate;
}

static void add_to_tally(const struct wait_state *state, void *arg)
{
    struct tally *tally = arg;

    tally->waits |= 1U << state->wait;
    if (!state->entry)
        return;
    tally->call_count++;
    tally->oldest_call = time_min(tally->oldest_call, state->arrived_at);
}

static void scan_waiter(const struct wait_state *state, void *arg)
{
    struct scan *scan = arg;

    add_to_tally(state, &scan->tally);
    if (!state->entry)
        return;
    scan->snapshot->calls_waiting_for[state->wait]++;
    offer(&scan->calls, (struct candidate){{state->arrived_at}, scan->conn, *state});
}

static void scan_connections(struct scan *scan, const struct list *conns)
{
    list_for_each (link, conns) {
        scan->conn = container_of(link, struct server_conn, link);
        scan->tally = (struct tally){.oldest_call = SHUNT_FOREVER};
        waits_visit(scan->conn, scan_waiter, scan);
        scan->snapshot->total.connections++;
        scan->snapshot->total.calls += scan->tally.call_count;
        scan->snapshot->waits |= scan->tally.waits;
        offer(&scan->connections,
              (struct candidate){{scan->tally.oldest_call, (shunt_time)scan->conn->id},
                                 .conn = scan->conn});
    }
}

/* ---- Describing ---- */

static void *allocate(struct snapshot *snapshot, size_t count, size_t size)
{
    void *memory = snapshot->arena ? arena_alloc(snapshot->arena, (count + 1) * size) : NULL;

    snapshot->is_out_of_memory |= !memory;
    return memory;
}

/* A string field must be UTF-8, which a socket's path or a certificate's name need not be. */
static shunt_str copy_text(struct snapshot *snapshot, const char *text)
{
    size_t size = strlen(text), capacity = 4 * size + 8;
    bool is_text = shunt_is_utf8(text, size);
    char *copy = allocate(snapshot, is_text ? size : capacity, 1);

    if (copy && is_text)
        memcpy(copy, text, size + 1);
    else if (copy)
        text_escape(copy, capacity, text, size);
    return shunt_str_of(copy);
}

static uint64_t age(const struct scan *scan, shunt_time since)
{
    return since < scan->now ? (uint64_t)(scan->now - since) : 0;
}

static void describe_memory(const struct server_conn *conn, shunt_admin_Connection *row)
{
    row->received_bytes = conn->base.budget.used + conn->base.backlog.bytes + conn->decoded.used;
    if (conn->lane_waits && !row->closed)
        row->received_bytes += conn->lane_waits->held_bytes(conn);
    row->unsent_bytes = conn->replies.used + conn->outgoing.used;
    row->bulk_bytes = quota_share_held(conn->base.share) + conn->copies.used;
}

static void name_waits(struct snapshot *snapshot, unsigned waits, shunt_admin_Connection *row)
{
    shunt_str *names = allocate(snapshot, (size_t)__builtin_popcount(waits), sizeof *names);

    row->waits_for.items = names;
    for (unsigned wait = 0; names && wait < WAIT_COUNT; wait++)
        if (waits & 1U << wait)
            names[row->waits_for.count++] = shunt_str_of(wait_words[wait].name);
}

static struct ranked_connection describe_connection(const struct scan *scan,
                                                    const struct server_conn *conn, uint32_t worker)
{
    const shunt_tls_outcome *tls = &conn->base.params.tls;
    bool has_certificate = tls->proof == SHUNT_PROOF_CERTIFICATE;
    struct tally tally = {.oldest_call = SHUNT_FOREVER};

    waits_visit(conn, add_to_tally, &tally);

    shunt_admin_Connection row = {
        .id = conn->id,
        .peer = copy_text(scan->snapshot, conn->base.params.peer),
        .lane = shunt_str_of(conn->lane_name),
        .worker = worker,
        .age_ns = age(scan, conn->opened_at),
        .closed = !connection_is_open(&conn->base),
        .has_uid = conn->has_peer_uid,
        .uid = conn->peer_uid,
        .pid = conn->peer_pid,
        .proof = shunt_str_of(has_certificate                 ? "certificate"
                              : tls->proof == SHUNT_PROOF_PSK ? "psk"
                                                              : "none"),
        .name = copy_text(scan->snapshot, has_certificate ? tls->peer_name : ""),
        .call_count = tally.call_count,
    };
    describe_memory(conn, &row);
    name_waits(scan->snapshot, tally.waits, &row);
    return (struct ranked_connection){
        tally.call_count > 0 ? (shunt_time)age(scan, tally.oldest_call) : -1, row};
}

static shunt_admin_Call describe_call(const struct scan *scan, const struct candidate *chosen)
{
    const struct wait_state *call = &chosen->call;
    bool has_deadline = call->deadline != SHUNT_FOREVER;

    return (shunt_admin_Call){
        .method = shunt_str_of(call->entry->method->name),
        .connection = chosen->conn->id,
        .peer = copy_text(scan->snapshot, chosen->conn->base.params.peer),
        .age_ns = age(scan, call->arrived_at),
        .has_time_left_ns = has_deadline,
        .time_left_ns = has_deadline ? (call->deadline > 0 ? call->deadline : 0) - scan->now : 0,
        .waits_for = shunt_str_of(wait_words[call->wait].name),
        .cancelled = call->is_cancelled,
    };
}

static void describe_chosen(struct scan *scan, uint32_t worker)
{
    struct snapshot *snapshot = scan->snapshot;

    trim(&scan->connections);
    trim(&scan->calls);
    snapshot->connections =
        allocate(snapshot, scan->connections.count, sizeof *snapshot->connections);
    snapshot->calls = allocate(snapshot, scan->calls.count, sizeof *snapshot->calls);
    if (snapshot->is_out_of_memory)
        return;
    snapshot->listed = (struct snapshot_limits){scan->connections.count, scan->calls.count};
    for (size_t i = 0; i < scan->connections.count; i++)
        snapshot->connections[i] =
            describe_connection(scan, scan->connections.items[i].conn, worker);
    for (size_t i = 0; i < scan->calls.count; i++)
        snapshot->calls[i] = describe_call(scan, &scan->calls.items[i]);
}

void debug_take_snapshot(struct server_conn_set *conns, uint32_t worker,
                         struct snapshot_limits limits, struct snapshot *snapshot)
{
    struct candidate *room = calloc(2 * (limits.connections + limits.calls) + 1, sizeof *room);

    *snapshot = (struct snapshot){shunt_arena_new(), .is_out_of_memory = !room};
    if (!room)
        return;

    struct scan scan = {
        snapshot,
        {room, .limit = limits.connections},
        {room + 2 * limits.connections, .limit = limits.calls},
        .now = scheduler_refresh(conns->scheduler),
    };
    scan_connections(&scan, &conns->open);
    scan_connections(&scan, &conns->closed);
    describe_chosen(&scan, worker);
    free(room);
}
