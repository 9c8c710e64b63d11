/* The receiver's side of the bulk lane: copies a slice at a time. */
#include <sys/uio.h>

#include "shm/bulk.h"

enum {
    BYTES_PER_ROUND = 1024 * 1024, /* of all copies together: what a small call may wait behind */
    COST_OF_TURN = 4096,           /* so that a round of tiny pieces ends too */
};

/* A position in a list of segments. */
struct cursor {
    const shunt_segment *segment;
    size_t offset;
};

struct shm_copy {
    struct shm_copy *next;
    struct shm_bulk *bulk;
    shunt_fetch *fetch;
    struct shm_ticket ticket;
    struct shm_mapping **mappings; /* of each segment; NULL where that is the sender's address */
    size_t count;
    struct cursor from, to;
    uint64_t left;
    shunt_segment source[];
};

static struct shm_copy **copy_of(shunt_fetch *fetch)
{
    return (struct shm_copy **)fetch->transport_state;
}

static shunt_status revoked(shunt_host *host)
{
    return host->error(SHUNT_ABORTED, "the sender took its memory back before it had been read");
}

/* The fence keeps the reads of the bytes ahead of this one; it pairs with shm_revoke()'s. */
static bool still_holds(const struct shm_bulk *bulk, const struct shm_ticket *ticket)
{
    full_fence();
    return atomic_load_explicit(&bulk->receiver.words[ticket->word], memory_order_acquire) ==
           ticket->serial;
}

/* ---- Copying ---- */

static void advance(struct cursor *cursor, size_t size)
{
    while (size > 0) {
        size_t step = min_size(size, cursor->segment->size - cursor->offset);

        size -= step;
        cursor->offset += step;
        if (cursor->offset == cursor->segment->size)
            *cursor = (struct cursor){cursor->segment + 1, 0};
    }
}

static struct iovec next_run(struct cursor cursor, size_t limit)
{
    return (struct iovec){(uint8_t *)cursor.segment->data + cursor.offset,
                          min_size(limit, cursor.segment->size - cursor.offset)};
}

static void note_copied(struct shm_copy *copy, size_t size)
{
    advance(&copy->from, size);
    advance(&copy->to, size);
    copy->left -= size;
}

static shunt_status copy_from_region(struct shm_copy *copy, size_t size)
{
    while (size > 0) {
        struct iovec from = next_run(copy->from, size), to = next_run(copy->to, from.iov_len);

        memcpy(to.iov_base, from.iov_base, to.iov_len);
        note_copied(copy, to.iov_len);
        size -= to.iov_len;
    }
    return still_holds(copy->bulk, &copy->ticket) ? SHUNT_OK : revoked(copy->bulk->host);
}

/* Lists the next `size` bytes and then `word`, and returns how many entries that took. */
static size_t list_runs(struct cursor cursor, size_t size, void *word, struct iovec *runs)
{
    size_t count = 0;

    for (; size > 0; size -= runs[count++].iov_len, cursor = (struct cursor){cursor.segment + 1, 0})
        runs[count] = next_run(cursor, size);
    runs[count] = (struct iovec){word, sizeof(uint64_t)};
    return count + 1;
}

/* A pid that has ended is nearly always a sender that has, which is no fallback to report. */
static shunt_status explain_obstacle(const struct shm_bulk *bulk)
{
    if (bulk->receiver.obstacle == SHM_PID_ENDED)
        return bulk->host->error(SHUNT_ABORTED, "the sender's process has ended");
    return shm_explain_obstacle(bulk->host, bulk->receiver.obstacle);
}

static shunt_status explain_failed_read(struct shm_copy *copy, int number)
{
    struct shm_bulk *bulk = copy->bulk;

    if (number == EPERM || number == EACCES)
        bulk->receiver.obstacle = SHM_NOT_PERMITTED;
    else if (number == ENOSYS)
        bulk->receiver.obstacle = SHM_NO_SYSTEM_CALL;
    else if (number == ESRCH)
        bulk->receiver.obstacle = SHM_PID_ENDED;
    if (bulk->receiver.obstacle)
        return explain_obstacle(bulk);
    if (!still_holds(bulk, &copy->ticket))
        return revoked(bulk->host);
    return bulk->host->system_error(number, "process_vm_readv cannot read the sender's memory");
}

/*
 * The validity word is read last in the same call, through the sender's own address. That shows the
 * bytes to be from the process that made the ticket, and not from one that has its pid by now, or
 * that it has become by exec. A short count leaves the word unread; the next call tells why.
 */
static shunt_status copy_from_process(struct shm_copy *copy, size_t size)
{
    struct iovec local[SHUNT_SPAN_MAX + 1], remote[SHUNT_SPAN_MAX + 1];
    pid_t pid = (pid_t)copy->bulk->link->lane->peer_pid;
    void *word_address = (void *)(uintptr_t)copy->ticket.word_address;
    uint64_t word = 0;

    for (;;) {
        ssize_t result =
            process_vm_readv(pid, local, list_runs(copy->to, size, &word, local), remote,
                             list_runs(copy->from, size, word_address, remote), 0);
        if (result < 0)
            return explain_failed_read(copy, errno);

        size_t copied = min_size((size_t)result, size);
        note_copied(copy, copied);
        if ((size_t)result == size + sizeof word)
            break;
        if (copied == 0)
            return explain_failed_read(copy, EFAULT);
        size -= copied;
    }
    return word == copy->ticket.serial && still_holds(copy->bulk, &copy->ticket)
               ? SHUNT_OK
               : revoked(copy->bulk->host);
}

static void free_copy(struct shm_copy *copy)
{
    for (size_t i = 0; i < copy->count; i++)
        if (i == 0 || copy->mappings[i] != copy->mappings[i - 1])
            shm_release_mapping(copy->mappings[i]);
    free(copy);
}

static void join_queue(struct shm_context *context, struct shm_copy *copy)
{
    copy->next = NULL;
    *(context->first ? &context->last->next : &context->first) = copy;
    context->last = copy;
}

static void leave_queue(struct shm_context *context, struct shm_copy *copy)
{
    struct shm_copy *before = NULL, **link = &context->first;

    for (; *link != copy; link = &before->next)
        before = *link;
    *link = copy->next;
    if (context->last == copy)
        context->last = before;
}

/* Copies up to `*size` bytes, as far as they are all mapped or all not, and says how many. */
static shunt_status copy_slice(struct shm_copy *copy, size_t *size)
{
    size_t at = (size_t)(copy->from.segment - copy->source);
    size_t alike = copy->source[at].size - copy->from.offset;
    bool is_mapped = copy->mappings[at];

    while (alike < *size && !copy->mappings[++at] == !is_mapped)
        alike += copy->source[at].size;
    *size = min_size(*size, alike);
    return is_mapped ? copy_from_region(copy, *size) : copy_from_process(copy, *size);
}

/* Copies a slice of the first, and then ends it or sends it to the back. Returns the cost. */
static size_t take_turn(struct shm_context *context, size_t budget)
{
    struct shm_copy *copy = context->first;
    size_t size = copy->left < budget ? (size_t)copy->left : budget;
    shunt_status status = copy_slice(copy, &size);
    shunt_fetch *fetch = copy->fetch;

    leave_queue(context, copy);
    if (status == SHUNT_OK && copy->left > 0) {
        join_queue(context, copy);
    } else {
        free_copy(copy);
        fetch->done(fetch, status);
    }
    return size + COST_OF_TURN;
}

unsigned shm_copy_some(shunt_poller *poller)
{
    struct shm_context *context = container_of(poller, struct shm_context, poller);
    unsigned turns = 0;

    for (size_t spent = 0; spent < BYTES_PER_ROUND && !shm_is_idle(poller); turns++)
        spent += take_turn(context, BYTES_PER_ROUND - spent);
    if (shm_is_idle(poller))
        context->host->deactivate(context->host, poller);
    return turns;
}

bool shm_is_idle(shunt_poller *poller)
{
    return !container_of(poller, struct shm_context, poller)->first;
}

/* ---- The table's functions ---- */

static uint64_t mapped_size(const struct shm_sources *sources)
{
    uint64_t size = 0;

    for (size_t i = 0; i < sources->count; i++)
        size += sources->mappings[i] ? sources->segments[i].size : 0;
    return size;
}

static shunt_status check_readable(const struct shm_bulk *bulk, const struct shm_sources *sources,
                                   bool is_all_mapped)
{
    if (!still_holds(bulk, &sources->head))
        return revoked(bulk->host);
    if (is_all_mapped || (sources->head.word_address && !bulk->receiver.obstacle))
        return SHUNT_OK;
    if (sources->lacks_region)
        return bulk->host->error(SHUNT_UNAVAILABLE, "the sender's region is not mapped here, and "
                                                    "cross-process copy is denied");
    return explain_obstacle(bulk);
}

/* It holds each mapping once for all the segments in a row that lie in that. */
static struct shm_copy *copy_new(struct shm_bulk *bulk, shunt_fetch *fetch,
                                 const struct shm_sources *sources)
{
    size_t count = sources->count;
    struct shm_copy *copy = malloc(sizeof *copy + count * (sizeof *copy->source + sizeof(void *)));

    if (!copy)
        return NULL;
    *copy = (struct shm_copy){.bulk = bulk,
                              .fetch = fetch,
                              .ticket = sources->head,
                              .mappings = (void *)(copy->source + count),
                              .count = count,
                              .from = {copy->source, 0},
                              .to = {fetch->into.segments, 0},
                              .left = fetch->into.size};
    for (size_t i = 0; i < count; i++) {
        copy->source[i] = sources->segments[i];
        copy->mappings[i] = sources->mappings[i];
        if (i == 0 || copy->mappings[i] != copy->mappings[i - 1])
            shm_hold_mapping(copy->mappings[i]);
    }
    return copy;
}

shunt_status shm_fetch(void *lane, shunt_fetch *fetch, const uint8_t *ticket, size_t ticket_size)
{
    struct shm_bulk *bulk = lane;
    struct shm_sources sources;
    shunt_status status = shm_read_ticket(bulk, ticket, ticket_size, fetch->into.size, &sources);

    if (status != SHUNT_OK)
        return status;

    uint64_t mapped = mapped_size(&sources);
    status = check_readable(bulk, &sources, mapped == fetch->into.size);
    if (status != SHUNT_OK)
        return status;

    struct shm_copy *copy = copy_new(bulk, fetch, &sources);
    if (!copy)
        return out_of_memory(bulk->host);
    fetch->way = mapped > fetch->into.size / 2 ? "shm_region" : "shm_copy";
    fetch->needs_confirming = false;
    *copy_of(fetch) = copy;
    join_queue(bulk->context, copy);
    bulk->host->activate(bulk->host, &bulk->context->poller);
    return SHUNT_OK;
}

/* The poller stays, since only it may deactivate itself during a round. */
void shm_cancel(void *lane, shunt_fetch *fetch)
{
    struct shm_copy *copy = *copy_of(fetch);

    leave_queue(((struct shm_bulk *)lane)->context, copy);
    free_copy(copy);
}

shunt_status shm_map(void *lane, const uint8_t *ticket, size_t ticket_size, uint64_t size,
                     const void **data, const char **way, void **held)
{
    struct shm_bulk *bulk = lane;
    struct shm_sources sources;
    shunt_status status = shm_read_ticket(bulk, ticket, ticket_size, size, &sources);

    if (status != SHUNT_OK)
        return status;
    if (!still_holds(bulk, &sources.head))
        return revoked(bulk->host);
    if (sources.count != 1 || !sources.mappings[0])
        return bulk->host->error(SHUNT_UNAVAILABLE, "the sender's region is not mapped here");
    *data = sources.segments[0].data;
    *way = "shm_region";
    *held = shm_hold_mapping(sources.mappings[0]);
    return SHUNT_OK;
}
