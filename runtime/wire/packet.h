/* A whole frame on the heap, for one that cannot be written or used in place. */
#ifndef WIRE_PACKET_H
#define WIRE_PACKET_H

#include <stdlib.h>

#include <shunt/message.h>

#include "memory/spares.h"
#include "wire/frame.h"

struct packet {
    struct packet *next;
    size_t size;
    size_t message_at;       /* in a received stream message: where the envelope ends */
    struct loan *loan;       /* of its detached bulk; not the packet's to free */
    struct receipt *receipt; /* likewise, of a received stream message */
    uint8_t bytes[];
};

/* Zeroed is empty. */
struct packet_queue {
    struct packet *first, *last;
};

static inline size_t packet_block_size(size_t size)
{
    return sizeof(struct packet) + size + SHUNT_DECODE_SLACK;
}

/* Its size must stay as it is. */
static inline struct packet *packet_new(size_t size)
{
    struct packet *packet = spare_take(packet_block_size(size));

    if (packet)
        *packet = (struct packet){.size = size};
    return packet;
}

/* NULL is ignored. */
static inline void packet_free(struct packet *packet)
{
    if (packet)
        spare_give(packet, packet_block_size(packet->size));
}

static inline struct packet *packet_of(struct frame_header header, const void *body, size_t size)
{
    struct packet *packet = packet_new(FRAME_HEADER_SIZE + size);

    if (packet)
        memcpy(packet->bytes, &header, FRAME_HEADER_SIZE);
    if (packet && body)
        memcpy(packet->bytes + FRAME_HEADER_SIZE, body, size);
    return packet;
}

static inline struct frame_header packet_header(const struct packet *packet)
{
    struct frame_header header;

    memcpy(&header, packet->bytes, FRAME_HEADER_SIZE);
    return header;
}

static inline void packet_push(struct packet_queue *queue, struct packet *packet)
{
    packet->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = packet;
    queue->last = packet;
}

static inline struct packet *packet_pop(struct packet_queue *queue)
{
    struct packet *packet = queue->first;

    if (packet)
        queue->first = packet->next;
    return packet;
}

static inline void packet_queue_clear(struct packet_queue *queue)
{
    while (queue->first)
        packet_free(packet_pop(queue));
}

#endif
