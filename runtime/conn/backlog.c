#include "conn/connection.h"

/*
 * At a quarter of either limit the lane is paused. At the limit, which a lane that cannot pause may
 * reach, frames are delivered out of turn to make room.
 */
enum {
    CONNECTION_BYTES_MAX = 16 << 20,
    WORKER_BYTES_MAX = 64 << 20,
};

struct entry {
    struct task task;
    struct connection *connection;
    shunt_time arrived_at;
    struct frame_buf *large;
    size_t size;
    enum {
        ENTRY_FRAME,
        ENTRY_DEPARTURE, /* the bytes of this and the next say why the lane failed */
        ENTRY_FAULT,
    } kind;
    uint8_t bytes[];
};

/* ---- Memory ---- */

static size_t block_size(size_t size)
{
    return (sizeof(struct entry) + size + _Alignof(struct entry) - 1) & -_Alignof(struct entry);
}

static size_t weight(const struct entry *entry)
{
    return block_size(entry->size) + (entry->large ? entry->large->size : 0);
}

/* A batch that is cut short, as when the worker is preempted, fits the reserve. */
static struct entry *allocate(struct backlog_memory *memory, size_t size)
{
    if (!memory->reserve || size > BACKLOG_RESERVE - memory->reserve_used)
        return malloc(size);
    memory->reserve_users++;
    memory->reserve_used += size;
    return (struct entry *)(void *)(memory->reserve + memory->reserve_used - size);
}

static void release(struct backlog_memory *memory, struct entry *entry)
{
    frame_buf_free(entry->large);
    if ((uintptr_t)entry - (uintptr_t)memory->reserve >= BACKLOG_RESERVE)
        free(entry);
    else if (--memory->reserve_users == 0)
        memory->reserve_used = 0;
}

static struct backlog_memory *uncount(const struct entry *entry)
{
    struct backlog_memory *memory = &entry->connection->outbox.scheduler->backlog_memory;

    entry->connection->backlog.bytes -= weight(entry);
    memory->bytes -= weight(entry);
    return memory;
}

static bool is_within(const struct connection *connection, size_t more, size_t divisor)
{
    return connection->backlog.bytes + more <=
               min_size(CONNECTION_BYTES_MAX, connection->budget.limit) / divisor &&
           connection->outbox.scheduler->backlog_memory.bytes + more <= WORKER_BYTES_MAX / divisor;
}

static void review_pause(struct connection *connection)
{
    struct backlog *backlog = &connection->backlog;
    bool pauses = backlog->bytes > 0 && !is_within(connection, 0, 4);

    if (pauses != backlog->is_paused)
        lane_pause(connection->outbox.lane, pauses);
    backlog->is_paused = pauses;
    backlog->was_paused = pauses || (backlog->was_paused && backlog->bytes > 0);
}

/* ---- Delivering ---- */

static void deliver(struct task *task)
{
    struct entry *entry = container_of(task, struct entry, task);
    struct connection *connection = entry->connection;
    const struct scheduler *scheduler = connection->outbox.scheduler;
    struct backlog_memory *memory = uncount(entry);

    review_pause(connection);
    connection->backlog.arrived_at = entry->arrived_at;
    if (entry->kind != ENTRY_FRAME)
        connection_drop(connection, (const char *)entry->bytes, entry->kind == ENTRY_FAULT);
    else if (entry->large)
        connection_receive_large(connection, entry->large);
    else
        connection_on_frame(connection->outbox.lane, entry->bytes, entry->size);
    if (scheduler->fair.current)
        connection->backlog.arrived_at = 0;
    entry->large = NULL;
    release(memory, entry);
}

void backlog_close(struct connection *connection)
{
    list_for_each (link, &connection->backlog.queue.tasks) {
        struct entry *entry = container_of(link, struct entry, task.link);

        if (container_of(link, struct task, link)->run == deliver) {
            list_remove(link);
            release(uncount(entry), entry);
        }
    }
    fair_queue_close(connection->outbox.scheduler, &connection->backlog.queue);
}

/* ---- Taking ---- */

/* NULL when out of memory. */
static struct entry *add(struct connection *connection, const void *data, size_t size,
                         struct frame_buf *large)
{
    struct scheduler *scheduler = connection->outbox.scheduler;
    struct entry *entry = allocate(&scheduler->backlog_memory, block_size(size));

    if (!entry)
        return NULL;
    *entry = (struct entry){{.run = deliver}, connection, scheduler->now, large, size, ENTRY_FRAME};
    memcpy(entry->bytes, data, size);
    connection->backlog.bytes += weight(entry);
    scheduler->backlog_memory.bytes += weight(entry);
    fair_queue_add(scheduler, &connection->backlog.queue, &entry->task);
    review_pause(connection);
    return entry;
}

static bool run_first(struct connection *connection)
{
    struct scheduler *scheduler = connection->outbox.scheduler;

    scheduler_pace(scheduler);
    return list_empty(&connection->backlog.queue.tasks) ||
           fair_queue_run_first(scheduler, &connection->backlog.queue);
}

/*
 * Bulk's own frames never wait, since payloads, which cannot, must follow them. They run no
 * handler. A part of a large frame runs none either, and waits only to stay behind earlier frames.
 */
static bool must_wait(const struct connection *connection, unsigned type)
{
    if (type >= FRAME_PULL && type <= FRAME_NOTE)
        return false;
    if (type == FRAME_BEGIN || type == FRAME_MORE)
        return connection->backlog.bytes > 0;
    return fair_queue_must_wait(connection->outbox.scheduler);
}

/* As backlog_take_frame(), for a frame that must wait. Earlier ones make room by going first. */
static bool take(struct connection *connection, const void *data, size_t size,
                 struct frame_buf *large)
{
    while (!is_within(connection, large ? large->size : size, 1) ||
           !add(connection, data, size, large)) {
        if (connection->backlog.bytes == 0)
            return false;
        if (!run_first(connection)) {
            frame_buf_free(large);
            break;
        }
    }
    return true;
}

bool backlog_take_frame(struct connection *connection, const void *data, size_t size)
{
    struct scheduler *scheduler = connection->outbox.scheduler;
    struct backlog_memory *memory = &scheduler->backlog_memory;

    if (unlikely(!memory->reserve))
        memory->reserve = malloc(BACKLOG_RESERVE);
    scheduler_check_turn(scheduler);
    return must_wait(connection, size ? *(const volatile uint8_t *)data : FRAME_NONE) &&
           take(connection, data, size, NULL);
}

bool backlog_take_large(struct connection *connection, struct frame_buf *buf)
{
    return fair_queue_must_wait(connection->outbox.scheduler) && take(connection, "", 0, buf);
}

bool backlog_take_failure(struct connection *connection, const char *why, bool fault)
{
    struct entry *entry =
        connection->backlog.bytes > 0 ? add(connection, why, strlen(why) + 1, NULL) : NULL;

    if (entry)
        entry->kind = fault ? ENTRY_FAULT : ENTRY_DEPARTURE;
    return entry != NULL;
}

bool backlog_take_task(struct connection *connection, struct task *task)
{
    struct scheduler *scheduler = connection->outbox.scheduler;

    if (connection->side->is_client || !connection_is_open(connection) ||
        scheduler->fair.is_running ||
        !(fair_queue_must_wait(scheduler) || scheduler->turn.closely > 0))
        return false;
    task_cancel(task);
    fair_queue_add(scheduler, &connection->backlog.queue, task);
    return true;
}
