#include "client/recall.h"

#include "client/requester.h"
#include "rpc/stream_parts.h"

/* A queued message still points to a loan that the server has returned unseen. */
static bool has_all_its_loans(const struct stream *stream, const struct packet *call_frame)
{
    size_t posted = 0, kept = 0;

    for (const struct packet *packet = call_frame->next; packet; packet = packet->next)
        posted += packet->loan != NULL;
    for (const struct packet *packet = stream->outgoing.first; packet; packet = packet->next)
        posted += packet->loan != NULL;
    list_for_each (link, &stream->loans)
        kept++;
    return kept == posted;
}

/* Undoes stream_attach(). The CALL frame has been taken from ahead of the messages. */
static void unattach_locked(struct stream *stream)
{
    struct connection *connection = stream->connection;
    struct packet_queue messages = {0};
    struct packet *packet;

    while ((packet = outbox_recall(&connection->outbox, stream->sender)))
        packet_push(&messages, packet);
    while ((packet = packet_pop(&stream->outgoing)))
        packet_push(&messages, packet);
    stream->outgoing = messages;
    list_for_each (link, &stream->loans)
        loan_withdraw(container_of(link, struct loan, link));
    stream->closing |= stream->sender->last.type == FRAME_CLOSE_SEND;
    stream->window -= connection->terms.stream_window - STREAM_MIN_WINDOW;
    stream->uncredited = 0;
    stream->connection = NULL;
    stream->sender = NULL;
}

/* The CALL frame, or NULL if the stream must stay, as it does if the server has spoken of it. */
static struct packet *recall_stream(shunt_call *call, struct outbox *outbox)
{
    struct stream *stream = call->stream;
    struct packet *request = NULL;

    stream_lock(stream);
    if (stream->connection && !call->has_message &&
        has_all_its_loans(stream, stream->sender->packets.first)) {
        request = outbox_recall(outbox, stream->sender);
        unattach_locked(stream);
    }
    stream_unlock(stream);
    return request;
}

static void recall(struct slot *slot)
{
    struct requester *requester = slot->requester;
    struct outbox *outbox = &requester->connection.outbox;
    shunt_call *call = slot->call;
    bool has_begun = slot->sender.offset > 0;

    if (call->stream)
        call->request = recall_stream(call, outbox);
    else if (!call->request)
        call->request = outbox_recall(outbox, &slot->sender);
    if (!call->request)
        return;
    if (call->loan)
        loan_withdraw(call->loan);
    requester_vacate(slot, has_begun, SHUNT_CANCELLED);
    router_park(requester->router, call);
}

void recall_unsent(struct requester *requester)
{
    for (uint32_t index = 0; index < requester->slot_count; index++) {
        struct slot *slot = requester->slots[index];

        if (slot->call && slot_holds_call_frame(slot) && slot->call->attempts < CALL_ATTEMPTS_MAX)
            recall(slot);
    }
}
