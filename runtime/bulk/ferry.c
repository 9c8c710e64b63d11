#include "bulk/ferry.h"

#include "bulk/lender.h"
#include "bulk/read.h"

enum {
    UNSENT_BYTES_MAX = 4 << 20
};

/* ---- Sending ---- */

static void give_up(struct task *task)
{
    struct ferry *ferry = container_of(task, struct ferry, give_up);

    connection_drop(ferry->connection, ferry->breakage, true);
}

/* Has the connection dropped from a task. `why` is static. */
static void break_off(struct ferry *ferry, const char *why)
{
    if (ferry->breakage || !ferry->connection)
        return;
    ferry->breakage = why;
    scheduler_defer(ferry->depot->scheduler, &ferry->give_up);
}

void ferry_send(struct ferry *ferry, struct frame_header header, const void *body, size_t size)
{
    if (!ferry->connection || ferry->breakage)
        return;

    struct outbox *outbox = &ferry->connection->outbox;
    if (!ferry->sender.packets.first && lane_write(outbox->lane, header, body, size)) {
        scheduler_defer(outbox->scheduler, &outbox->flush);
        return;
    }
    if (ferry->sender.queued > UNSENT_BYTES_MAX) {
        break_off(ferry, "it asks about bulk, but does not read the answers");
        return;
    }

    struct packet *packet = packet_of(header, body, size);
    ferry->sender.slot = header.slot;
    if (packet)
        outbox_push(outbox, &ferry->sender, packet);
    else
        break_off(ferry, "this end ran out of memory amid a transfer");
}

/* ---- Receiving ---- */

/* False if it is malformed. `frame` is a private copy. */
static bool dispatch(struct ferry *ferry, const struct inbound *frame)
{
    switch (frame->header.type) {
    case FRAME_PULL:
        return lender_on_pull(ferry, frame);
    case FRAME_DONE:
        lender_on_done(ferry, frame->header);
        return true;
    case FRAME_RETURN:
        lender_on_return(ferry, frame->header.slot);
        return true;
    case FRAME_GRANT:
        return pulls_on_grant(ferry, frame);
    case FRAME_VERDICT:
        return pulls_on_verdict(ferry, frame);
    default:
        ferry_on_note(ferry, frame);
        return true;
    }
}

static void receive_data(struct ferry *ferry, const struct inbound *frame)
{
    for (size_t done = 0, step; done < frame->size; done += step) {
        step = frame->size - done;

        void *place = pulls_place(ferry, frame->header.slot, &step);
        if (!place)
            return;
        memcpy(place, frame->body + done, step);
        pulls_placed(ferry, frame->header.slot, step);
    }
}

static void receive(struct connection *connection, const struct inbound *frame)
{
    struct ferry *ferry = ferry_of(connection);
    uint8_t body[FERRY_BODY_MAX];
    struct inbound copy = {frame->header, .body = body, .size = frame->size};

    if (!ferry) {
        connection_drop(connection, "this end ran out of memory amid a transfer", true);
        return;
    }
    if (frame->header.type == FRAME_DATA) {
        receive_data(ferry, frame);
        return;
    }
    if (frame->size <= sizeof body)
        memcpy(body, frame->body, frame->size);
    if (frame->size > sizeof body || !dispatch(ferry, &copy))
        connection_violated(connection, "a bulk frame of type %u is malformed or out of place",
                            frame->header.type);
}

/* ---- Its life ---- */

static void check_for_stall(struct timer *timer)
{
    struct ferry *ferry = container_of(timer, struct ferry, stall_timer);

    if (pulls_have_stalled(ferry))
        pulls_fail_as_stalled(ferry);
    if (lender_expire_loans(ferry) || ferry->pull_count > 0)
        ferry_watch_for_stall(ferry);
}

void ferry_watch_for_stall(struct ferry *ferry)
{
    if (!ferry->connection || ferry->connection->stall_timeout == SHUNT_FOREVER ||
        timer_running(&ferry->stall_timer))
        return;
    ferry->watches++;
    ferry->received = 0;
    timer_start(ferry->depot->scheduler, &ferry->stall_timer, ferry->connection->stall_timeout);
}

/* A task, since closing may happen inside a lane's event. It runs ahead of the lane's own close. */
static void run_free(struct task *task)
{
    struct ferry *ferry = container_of(task, struct ferry, free);

    ferry_close_lanes(ferry);
    lender_return_all(ferry);
    free(ferry);
}

struct ferry *ferry_of(struct connection *connection)
{
    struct ferry *ferry = connection->ferry;

    if (likely(ferry) || !(ferry = malloc(sizeof *ferry)))
        return ferry;
    *ferry = (struct ferry){
        .connection = connection,
        .depot = connection->depot,
        .sender = {.produce = lender_produce, .is_stream = true},
        .peer = connection->terms.whereabouts,
        .give_up.run = give_up,
        .free.run = run_free,
        .stall_timer.fire = check_for_stall,
        .advance.run = pulls_run_advance,
    };
    for (size_t i = 0; i < FERRY_BUCKETS; i++)
        list_init(&ferry->loans[i]);
    list_init(&ferry->pieces);
    list_init(&ferry->queued);
    list_init(&ferry->orphans);
    list_init(&ferry->receipts);
    list_init(&ferry->wanting);
    list_init(&ferry->pulls);
    list_append(&ferry->depot->ferries, &ferry->link);
    connection->outbox.has_sent_message = false;
    memory_cache_add(&ferry->depot->cache);
    return connection->ferry = ferry;
}

static void close_all(struct ferry *ferry, const char *why)
{
    struct connection *connection = ferry->connection;

    ferry->connection = NULL;
    connection->ferry = NULL;
    outbox_drop(&connection->outbox, &ferry->sender);
    lender_stop(ferry);
    receipts_cut_off(ferry, connection->terms.peer, why);
    share_release(ferry->share);
    task_cancel(&ferry->give_up);
    task_cancel(&ferry->advance);
    timer_stop(&ferry->stall_timer);
    list_remove(&ferry->link);
    scheduler_defer(ferry->depot->scheduler, &ferry->free);
}

void connection_enable_bulk(struct connection *connection, struct depot *depot, uint64_t max_bulk)
{
    static const struct connection_bulk_ops ops = {receive, pulls_place, pulls_placed, close_all};
    size_t lowest_limit = min_size(connection->terms.max_message, max_bulk);

    connection->bulk_ops = &ops;
    connection->depot = depot;
    connection->max_bulk = max_bulk;
    connection->small_body = min_size(SMALL_BODY, lowest_limit);
    connection->outbox.detacher = envelope_detacher(
        lowest_limit < INLINE_MESSAGE_MAX ? INLINE_ALWAYS
                                          : ferry_inline_max(depot, connection->outbox.lane));
}
