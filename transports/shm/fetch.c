/* The receiver's side of the bulk lane: checks tickets, and copies a slice at a time. */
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
    struct shm_mapping *mapping; /* NULL if `source` has the sender's addresses */
    struct cursor from, to;
    uint64_t left;
    shunt_segment source[];
};

static struct shm_copy **copy_of(shunt_fetch *fetch)
{
    return (struct shm_copy **)fetch->transport_state;
}

/* ---- Tickets ---- */

static shunt_status malformed(shunt_host *host)
{
    host->error(SHUNT_INVALID_ARGUMENT, "the sender's ticket is malformed");
    return SHUNT_INVALID_ARGUMENT;
}

static shunt_status revoked(shunt_host *host)
{
    return host->error(SHUNT_ABORTED, "the sender took its memory back before it had been read");
}

/* Returns how many ranges follow, or 0 if the ticket is malformed. */
static size_t read_head(const uint8_t *ticket, size_t size, struct shm_ticket *head)
{
    if (size < sizeof *head || size > SHUNT_TICKET_MAX ||
        (size - sizeof *head) % sizeof(struct shm_range) != 0)
        return 0;
    memcpy(head, ticket, sizeof *head);
    if (head->serial == 0 || head->word >= SHUNT_PIECES_MAX || head->slot >= SHM_SLOTS)
        return 0;
    return (size - sizeof *head) / sizeof(struct shm_range);
}

/* Turns ranges into segments. False unless they add up to `total` and lie within bounds. */
static bool read_ranges(const uint8_t *ticket, const struct shm_ticket *head,
                        const struct shm_mapping *mapping, uint64_t total, shunt_segment *segments,
                        size_t count)
{
    uint64_t base = mapping ? (uintptr_t)mapping->base : head->base;
    uint64_t limit = mapping ? mapping->size : UINTPTR_MAX - min_size(base, UINTPTR_MAX);

    for (size_t i = 0; i < count; i++) {
        struct shm_range range;

        memcpy(&range, ticket + sizeof *head + i * sizeof range, sizeof range);
        if (range.size == 0 || range.size > total || range.offset > limit ||
            range.size > limit - range.offset)
            return false;
        segments[i] = (shunt_segment){(void *)(uintptr_t)(base + range.offset), range.size};
        total -= range.size;
    }
    return total == 0;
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
    struct iovec local[SHUNT_SPAN_MAX + 1], remote[SHM_RANGES_MAX + 1];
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
    shm_release_mapping(copy->mapping);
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

/* Copies a slice of the first, and then ends it or sends it to the back. Returns the cost. */
static size_t take_turn(struct shm_context *context, size_t budget)
{
    struct shm_copy *copy = context->first;
    size_t size = copy->left < budget ? (size_t)copy->left : budget;
    shunt_status status =
        copy->mapping ? copy_from_region(copy, size) : copy_from_process(copy, size);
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

static shunt_status find_source(struct shm_copy *copy, const uint8_t *ticket, size_t count)
{
    struct shm_bulk *bulk = copy->bulk;

    copy->mapping = shm_hold_mapping(&bulk->receiver, &copy->ticket);
    if (!read_ranges(ticket, &copy->ticket, copy->mapping, copy->left, copy->source, count))
        return malformed(bulk->host);
    if (!still_holds(bulk, &copy->ticket))
        return revoked(bulk->host);
    if (copy->mapping || (copy->ticket.word_address && !bulk->receiver.obstacle))
        return SHUNT_OK;
    if (copy->ticket.region)
        return bulk->host->error(SHUNT_UNAVAILABLE, "the sender's region is not mapped here, and "
                                                    "cross-process copy is denied");
    return explain_obstacle(bulk);
}

shunt_status shm_fetch(void *lane, shunt_fetch *fetch, const uint8_t *ticket, size_t ticket_size)
{
    struct shm_bulk *bulk = lane;
    struct shm_ticket head;
    size_t count = read_head(ticket, ticket_size, &head);

    if (count == 0)
        return malformed(bulk->host);

    struct shm_copy *copy = malloc(sizeof *copy + count * sizeof copy->source[0]);
    if (!copy)
        return out_of_memory(bulk->host);
    *copy = (struct shm_copy){.bulk = bulk,
                              .fetch = fetch,
                              .ticket = head,
                              .from = {copy->source, 0},
                              .to = {fetch->into.segments, 0},
                              .left = fetch->into.size};

    shunt_status status = find_source(copy, ticket, count);
    if (status != SHUNT_OK) {
        free_copy(copy);
        return status;
    }
    fetch->way = copy->mapping ? "shm_region" : "shm_copy";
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
    struct shm_ticket head;
    shunt_segment view;

    if (read_head(ticket, ticket_size, &head) != 1)
        return malformed(bulk->host);
    if (!still_holds(bulk, &head))
        return revoked(bulk->host);

    struct shm_mapping *mapping = shm_hold_mapping(&bulk->receiver, &head);
    if (!mapping)
        return bulk->host->error(SHUNT_UNAVAILABLE, "the sender's region is not mapped here");
    if (!read_ranges(ticket, &head, mapping, size, &view, 1)) {
        shm_release_mapping(mapping);
        return malformed(bulk->host);
    }
    *data = view.data;
    *way = "shm_region";
    *held = mapping;
    return SHUNT_OK;
}
