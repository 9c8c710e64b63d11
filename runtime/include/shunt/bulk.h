/*
 * Bulk fields.
 *
 * Shunt borrows memory, which must not change meanwhile, from a sender that learns when it is free:
 * a request's until its call ends, a reply's until the handler's on_done runs, and that of a
 * stream's message until on_released counts it, on_done runs or a send that waits returns. From any
 * other sender, and from _open, it copies plain memory before the function returns. Memory from
 * shunt_mem_alloc() or shunt_mem_register(), GPU memory, a value with a `ready` event and a
 * received value are always borrowed. A copy past the sender's SHUNT_MAX_BULK or SHUNT_BULK_BUDGET
 * fails its call with RESOURCE_EXHAUSTED.
 *
 * By default a received value is in host memory before the handler or callback runs. It is aligned
 * to 64, or if it is smaller, to the largest power of two that fits in it. With SHUNT_DELIVER_SIZES
 * the bytes stay with the sender until they are read or mapped here.
 *
 * A received value lives as long as its message: a request's until it is answered, a reply's until
 * the call is reused or freed, and a stream's until the next is asked for or, after a callback,
 * until the stream is not paused. It may be put into a further message, read or not; Shunt then
 * keeps it for as long as that message borrows it.
 */
#ifndef SHUNT_BULK_H
#define SHUNT_BULK_H

#include <shunt/memory.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum shunt_delivery {
    SHUNT_DELIVER_BYTES = 0, /**< `data` holds the value; SHUNT_MAX_BULK limits a message's total */
    SHUNT_DELIVER_SIZES = 1, /**< no limit; `data` is NULL unless the value rode in the message */
} shunt_delivery;

/**
 * Chooses how requests of a registered method, such as "kv.Store/Put", are delivered. NOT_FOUND if
 * it has no handler, and FAILED_PRECONDITION once the server has begun to serve.
 */
SHUNT_API shunt_status shunt_server_set_delivery(shunt_server *server, const char *method,
                                                 shunt_delivery delivery);

/** Chooses how the replies of later calls are delivered. */
SHUNT_API void shunt_call_set_delivery(shunt_call *call, shunt_delivery delivery);

/**
 * Copies `into.size` bytes of `from`, starting at `offset`, to the writable host or GPU memory that
 * `into` names, and waits. Kernels launched afterwards see them. OUT_OF_RANGE past the value's end;
 * ABORTED if the sender's call ended first; UNAVAILABLE if the connection was lost or the sender
 * stalls; DEADLINE_EXCEEDED, for a reply, past its call's timeout. After a failure the contents of
 * `into` are undefined. A value whose bytes are in this process can be read anywhere; for any
 * other, FAILED_PRECONDITION inside a callback of its own worker, and on another thread than
 * received it unless it is a request's or a background channel's.
 */
SHUNT_API shunt_status shunt_bulk_read(const shunt_bulk *from, uint64_t offset, shunt_bulk into);

/** On failure shunt_last_error() says why. */
typedef void (*shunt_bulk_read_fn)(shunt_status status, void *arg);

/**
 * The same without waiting, for a value delivered as SHUNT_DELIVER_SIZES. Any thread that may use
 * the message. The list of segments is copied. After SHUNT_OK the value's worker runs `fn` exactly
 * once, never inside this unless that worker has gone, and nothing writes to `into` afterwards. A
 * read that is under way when its call or request ends is CANCELLED, and writes no more. One that
 * outlasts a stream's message goes on.
 */
SHUNT_API shunt_status shunt_bulk_read_start(const shunt_bulk *from, uint64_t offset,
                                             shunt_bulk into, shunt_bulk_read_fn fn, void *arg);

/**
 * Gives a read-only view of the whole value with no copy, which lives as long as the message. The
 * sender can still write to it, and may do so once its call has ended. It is GPU memory if the
 * sender's is: see shunt_mem_device(). FAILED_PRECONDITION, with the reason, where the lane cannot
 * map it; then read it. Waits and fails otherwise as shunt_bulk_read().
 */
SHUNT_API shunt_status shunt_bulk_map(const shunt_bulk *bulk, const void **data);

/** `data` is NULL on failure, and shunt_last_error() says why. */
typedef void (*shunt_bulk_map_fn)(shunt_status status, const void *data, void *arg);

/**
 * The same without waiting, by the rules of shunt_bulk_read_start(). If the message has gone by the
 * time that `fn` runs, the view lasts until `fn` returns.
 */
SHUNT_API shunt_status shunt_bulk_map_start(const shunt_bulk *bulk, shunt_bulk_map_fn fn,
                                            void *arg);

/**
 * Tells the sender that no bulk of this value's message will be read or mapped any more, so that it
 * need not wait for the message's end to have its memory back. Reads under way finish first.
 */
SHUNT_API void shunt_bulk_release(const shunt_bulk *bulk);

/** How a received value's bytes came. Shunt may add members. */
typedef struct shunt_bulk_path {
    /**
     * Static. "message" if it rode in the message, "" if nothing has been read yet, and else the
     * way of the latest piece: "frames" through the message lane, or a bulk lane's own, such as
     * "shm_region", "shm_copy", "rdma_read" or "cuda_ipc".
     */
    const char *way;
    bool staged_by_sender; /**< it passed through a host buffer there */
    bool staged_by_receiver;
    uint8_t reserved[22];
} shunt_bulk_path;

/** Ask between reads, not during one. */
SHUNT_API shunt_bulk_path shunt_bulk_get_path(const shunt_bulk *bulk);

/*
 * These have a stream borrow the memory of its messages rather than copy it. The worker runs `fn`
 * with the number of messages, from the stream's first on, whose memory is free again. The call's
 * end, or the request's on_done, frees the rest. Set it before the start, or in the handler.
 */
SHUNT_API void shunt_call_on_released(shunt_call *call,
                                      void (*fn)(shunt_call *call, uint64_t count, void *arg),
                                      void *arg);
SHUNT_API void shunt_request_on_released(shunt_request *rq,
                                         void (*fn)(shunt_request *rq, uint64_t count, void *arg),
                                         void *arg);

#ifdef __cplusplus
}
#endif
#endif
