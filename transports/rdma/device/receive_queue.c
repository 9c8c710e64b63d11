#include "rdma/device/receive_queue.h"

enum {
    MOST_RECEIVES = 16384, /* of one worker on one device */
    POST_BATCH = 16
};

void rc_receive_queue_post(struct rc_receive_queue *queue)
{
    struct ibv_recv_wr requests[POST_BATCH], *refused;
    struct ibv_sge pieces[POST_BATCH];

    while (queue->unposted && !queue->device->is_dead) {
        size_t count = 0;

        for (struct rc_buffer *buffer; count < POST_BATCH && (buffer = queue->unposted); count++) {
            queue->unposted = buffer->next;
            pieces[count] = (struct ibv_sge){(uintptr_t)buffer->bytes, RC_BUFFER_SIZE, buffer->key};
            requests[count] =
                (struct ibv_recv_wr){(uintptr_t)buffer, &requests[count + 1], &pieces[count], 1};
        }
        requests[count - 1].next = NULL;
        if ((likely(queue->srq) ? ibv_post_srq_recv(queue->srq, requests, &refused)
                                : ibv_post_recv(queue->qp, requests, &refused)) != 0)
            return; /* it has room for all, so the QP or the device has failed, and will say so */
    }
}

/* How many buffers the device's pool would need in all. */
static size_t pool_size_for(const struct rc_receive_queue *queue, size_t count)
{
    size_t wanted = queue->promised + count;

    return queue->device->receives_held + (wanted > queue->held ? wanted - queue->held : 0);
}

shunt_status rc_receive_queue_promise(struct rc_receive_queue *queue, size_t count)
{
    struct rc_device *device = queue->device;
    struct rc_pool *pool = &device->receive_pool;
    shunt_host *host = device->context->host;

    while (pool->count < pool_size_for(queue, count)) {
        shunt_status status =
            pool->count < MOST_RECEIVES
                ? rc_pool_grow(pool, host, device->pd)
                : host->error(SHUNT_RESOURCE_EXHAUSTED,
                              "this worker has %zu receive buffers on %s already; use more workers",
                              pool->count, rc_device_name(device));
        if (status != SHUNT_OK)
            return status;
    }
    for (queue->promised += count; queue->held < queue->promised; queue->held++) {
        struct rc_buffer *buffer = rc_pool_take(pool);

        buffer->holder = queue;
        buffer->next = queue->unposted;
        queue->unposted = buffer;
        device->receives_held++;
    }
    rc_receive_queue_post(queue);
    return SHUNT_OK;
}

bool rc_receive_queue_promise_more(struct rc_receive_queue *queue, size_t count)
{
    struct rc_device *device = queue->device;
    size_t needed = pool_size_for(queue, count);

    if (needed > device->receives_held && needed > MOST_RECEIVES / 2)
        return false;
    if ((needed <= device->receive_pool.count ||
         rc_pools_may_grow_for_speed(device->context->host)) &&
        rc_receive_queue_promise(queue, count) == SHUNT_OK)
        return true;
    rc_device_warn_of_shortage(device);
    return false;
}

void rc_receive_queue_release(struct rc_receive_queue *queue)
{
    if (queue->held == 0)
        return;
    rc_pool_recall(&queue->device->receive_pool, queue);
    queue->device->receives_held -= queue->held;
    *queue = (struct rc_receive_queue){0};
}
