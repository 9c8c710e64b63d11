#include "rpc/stream_wait.h"

#include "bulk/bulk_rx.h"
#include "rpc/stream_parts.h"

static enum stream_wait find_locked(const struct stream *stream)
{
    bool is_fetching = false;

    list_for_each (link, &stream->rxs) {
        const struct bulk_rx *rx = container_of(link, struct bulk_rx, sibling);

        if (list_linked(&rx->claim.link))
            return STREAM_WAITS_FOR_QUOTA;
        is_fetching |= !list_empty(&rx->reads);
    }
    if (stream->finished || !stream->connection)
        return STREAM_WAITS_FOR_NOTHING;
    if (stream->copied > 0 && atomic_budget_is_tight(stream->copy_limits.budget))
        return STREAM_WAITS_FOR_COPIES;
    if (stream_window(stream) <= 0 || stream->outgoing.first || stream->sendq->bufs.first ||
        !list_empty(&stream->txs))
        return STREAM_WAITS_FOR_READER;
    if (is_fetching)
        return STREAM_WAITS_FOR_BULK;
    return stream->input_status == SHUNT_OK && !stream->inbox.first &&
                   (stream->pushes ? !stream->paused : stream->has_waiter)
               ? STREAM_WAITS_FOR_SENDER
               : STREAM_WAITS_FOR_NOTHING;
}

enum stream_wait stream_find_wait(struct stream *stream)
{
    stream_lock(stream);

    enum stream_wait wait = find_locked(stream);
    stream_unlock(stream);
    return wait;
}
