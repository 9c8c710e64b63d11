/* A whole frame on the heap, for one that cannot be written or used in place. */
#ifndef WIRE_FRAME_BUF_H
#define WIRE_FRAME_BUF_H

#include <stdlib.h>

#include <shunt/message.h>

#include "memory/block_cache.h"
#include "wire/frame.h"

struct frame_buf {
    struct frame_buf *next;
    size_t size;
    size_t message_at;  /* in a received stream message: where the envelope ends */
    struct bulk_tx *tx; /* of its detached bulk; not the frame_buf's to free */
    struct bulk_rx *rx; /* likewise, of a received stream message */
    uint8_t bytes[];
};

/* Zeroed is empty. */
struct frame_queue {
    struct frame_buf *first, *last;
};

static inline size_t frame_buf_block_size(size_t size)
{
    return sizeof(struct frame_buf) + size + SHUNT_DECODE_SLACK;
}

/* Its size must stay as it is. */
static inline struct frame_buf *frame_buf_new(size_t size)
{
    struct frame_buf *buf = block_cache_take(frame_buf_block_size(size));

    if (buf)
        *buf = (struct frame_buf){.size = size};
    return buf;
}

/* NULL is ignored. */
static inline void frame_buf_free(struct frame_buf *buf)
{
    if (buf)
        block_cache_give(buf, frame_buf_block_size(buf->size));
}

static inline struct frame_buf *frame_buf_of(struct frame_header header, const void *body,
                                             size_t size)
{
    struct frame_buf *buf = frame_buf_new(FRAME_HEADER_SIZE + size);

    if (buf)
        memcpy(buf->bytes, &header, FRAME_HEADER_SIZE);
    if (buf && body)
        memcpy(buf->bytes + FRAME_HEADER_SIZE, body, size);
    return buf;
}

static inline struct frame_header frame_buf_header(const struct frame_buf *buf)
{
    struct frame_header header;

    memcpy(&header, buf->bytes, FRAME_HEADER_SIZE);
    return header;
}

static inline void frame_queue_push(struct frame_queue *queue, struct frame_buf *buf)
{
    buf->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = buf;
    queue->last = buf;
}

static inline struct frame_buf *frame_queue_pop(struct frame_queue *queue)
{
    struct frame_buf *buf = queue->first;

    if (buf)
        queue->first = buf->next;
    return buf;
}

static inline void frame_queue_clear(struct frame_queue *queue)
{
    while (queue->first)
        frame_buf_free(frame_queue_pop(queue));
}

#endif
