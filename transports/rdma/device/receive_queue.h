/*
 * Where receive buffers are posted: a shared receive queue or, on a NIC that has none, one lane's
 * QP. It holds at least as many buffers as its peers have credits for, so no send meets a receiver
 * that is not ready. A posted buffer cannot be taken back, so a surplus leaves as it is used.
 */
#ifndef TRANSPORTS_RDMA_RECEIVE_QUEUE_H
#define TRANSPORTS_RDMA_RECEIVE_QUEUE_H

#include "rdma/device/device.h"

struct rc_receive_queue {
    struct ibv_srq *srq;
    struct ibv_qp *qp;          /* if there is no `srq` */
    struct rc_buffer *unposted; /* of those that it holds */
    size_t promised;            /* buffers that peers have, or are owed, credits for */
    size_t held;
    struct rc_device *device;
};

/* Posts buffers for further credits. */
shunt_status rc_receive_queue_promise(struct rc_receive_queue *queue, size_t count);

/* The same for credits that a lane could do without, if that leaves room for new lanes. */
bool rc_receive_queue_promise_more(struct rc_receive_queue *queue, size_t count);

/* Posts those that are unposted. */
void rc_receive_queue_post(struct rc_receive_queue *queue);

/* Gives its buffers back to the device, once no completion can name one. */
void rc_receive_queue_release(struct rc_receive_queue *queue);

/* For a buffer whose completion has been handled. */
static inline void rc_receive_queue_recycle(struct rc_buffer *buffer)
{
    struct rc_receive_queue *queue = buffer->holder;

    if (likely(queue->held <= queue->promised)) {
        buffer->next = queue->unposted;
        queue->unposted = buffer;
        return;
    }
    queue->held--;
    queue->device->receives_held--;
    buffer->holder = NULL;
    rc_pool_give(&queue->device->receive_pool, buffer);
}

#endif
