/*
 * Bulk fields.
 *
 * Shunt borrows a sender's memory if the sender can learn when Shunt has finished with it. Until
 * then the memory must not change. Shunt borrows:
 * - a request's memory until its call ends;
 * - a reply's until the on_done callback that the handler has set runs;
 * - a stream message's until on_released counts the message, on_done runs, or a send that waits
 *   returns.
 * If the sender has no such callback, and in _open, Shunt copies plain host memory before the
 * function returns. It always borrows memory from shunt_mem_alloc() or shunt_mem_register(), GPU
 * memory, a value with a `ready` event and a received value. A copy that exceeds the sender's
 * SHUNT_MAX_BULK or SHUNT_BULK_BUDGET fails its call with RESOURCE_EXHAUSTED.
 *
 * By default a received value is in host memory before the handler or callback runs. It is aligned
 * to 64, or if it is smaller, to the largest power of two that fits in it. With SHUNT_DELIVER_SIZES
 * the bytes stay with the sender until the receiver reads or maps them.
 *
 * A received value lives as long as its message. A request lives until it is answered, and a reply
 * until its call is reused or freed. A stream's message lives until the next one is asked for, or
 * until its callback has returned and the stream is not paused. You may put a received value into
 * another message, read or not; Shunt then keeps the value for as long as that message borrows it.
 * To keep a message for longer, see <shunt/retain.h>.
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
 * The program's memory for bulk that is delivered as SHUNT_DELIVER_BYTES: host memory of any kind,
 * or a GPU's. Shunt takes one block for each message that has any bulk, however small. Each value
 * starts at a multiple of `alignment`, and the bytes up to the next multiple belong to no other.
 * That padding is left as it was, and counts against SHUNT_MAX_BULK and SHUNT_BULK_BUDGET.
 *
 * Both functions may run on any thread that is inside Shunt, several at once. They must be quick,
 * and of Shunt's functions may call only those of <shunt/memory.h>.
 */
typedef struct shunt_allocator {
    uint32_t size;    /**< sizeof(shunt_allocator) */
    size_t alignment; /**< a power of two up to 1 GiB; less than 64, or 0, means 64 */
    /**
     * Gives `size` bytes that nothing else is using, with no GPU work pending on them. `size` is a
     * multiple of `alignment`. NULL ends the call with RESOURCE_EXHAUSTED.
     */
    void *(*alloc)(size_t size, size_t alignment, void *arg);
    /**
     * Runs once for each block, when its message has gone or could not be delivered, and no
     * transfer uses it. If the message was retained or forwarded, that may be after the end of its
     * call, channel or server.
     */
    void (*free)(void *data, size_t size, void *arg);
    void *arg;
} shunt_allocator;

/** C only: `SHUNT_ALLOCATOR(.alignment = 4096, .alloc = take, .free = give_back)`. */
#define SHUNT_ALLOCATOR(...) (&(shunt_allocator){.size = sizeof(shunt_allocator), __VA_ARGS__})

/**
 * Has the bulk of a method's requests land in the allocator's memory, or with NULL in Shunt's. The
 * struct is copied. It fails as shunt_server_set_delivery() does, and with INVALID_ARGUMENT.
 */
SHUNT_API shunt_status shunt_server_set_allocator(shunt_server *server, const char *method,
                                                  const shunt_allocator *allocator);

/** The same for the replies of later calls. FAILED_PRECONDITION while the call is running. */
SHUNT_API shunt_status shunt_call_set_allocator(shunt_call *call, const shunt_allocator *allocator);

/**
 * Copies `into.size` bytes of `from`, starting at `offset`, to the writable host or GPU memory that
 * `into` names, and waits. Kernels launched afterwards see them. OUT_OF_RANGE past the value's end;
 * ABORTED if the sender's call ended first; UNAVAILABLE if the connection was lost or the sender
 * stalls; DEADLINE_EXCEEDED, for a reply, past its call's timeout. After a failure the contents of
 * `into` are undefined.
 *
 * Any thread may read a value whose bytes are already in this process. Reading any other value
 * gives FAILED_PRECONDITION inside a callback of the value's worker. So does reading a reply on
 * another thread than the one that received it, if the program supplied the channel's worker.
 */
SHUNT_API shunt_status shunt_bulk_read(const shunt_bulk *from, uint64_t offset, shunt_bulk into);

/** On failure shunt_last_error() says why. */
typedef void (*shunt_bulk_read_fn)(shunt_status status, void *arg);

/**
 * Like shunt_bulk_read(), but does not wait. It is for a value delivered as SHUNT_DELIVER_SIZES, on
 * any thread that may use the message. Shunt copies the list of segments. After SHUNT_OK the
 * value's worker runs `fn` exactly once, and nothing writes to `into` afterwards. `fn` runs inside
 * this function only if that worker has gone. If the call or request ends during the read, the read
 * stops with CANCELLED. A read continues past the life of a stream's message. Between the stop of a
 * server that has its own workers and shunt_server_free(), this gives UNAVAILABLE for its requests.
 */
SHUNT_API shunt_status shunt_bulk_read_start(const shunt_bulk *from, uint64_t offset,
                                             shunt_bulk into, shunt_bulk_read_fn fn, void *arg);

/**
 * Gives a read-only view of the whole value with no copy, which lives as long as the message. The
 * sender can still write to the memory, and may do so once its call has ended. The view is GPU
 * memory if the sender's is: see shunt_mem_device(). If the lane cannot map the value, this gives
 * FAILED_PRECONDITION with the reason; read the value instead. Otherwise it waits and fails as
 * shunt_bulk_read() does. A value whose bytes are already in this process gives their address.
 */
SHUNT_API shunt_status shunt_bulk_map(const shunt_bulk *bulk, const void **data);

/** `data` is NULL on failure, and shunt_last_error() says why. */
typedef void (*shunt_bulk_map_fn)(shunt_status status, const void *data, void *arg);

/**
 * Like shunt_bulk_map(), but does not wait, and follows the rules of shunt_bulk_read_start(). If
 * the message has gone by the time that `fn` runs, the view lasts until `fn` returns.
 */
SHUNT_API shunt_status shunt_bulk_map_start(const shunt_bulk *bulk, shunt_bulk_map_fn fn,
                                            void *arg);

/**
 * Tells the sender that you will read or map no more bulk of this value's message. The sender then
 * has its memory back before the message's life ends. Reads that are under way finish first. This
 * frees nothing at this end, and does not undo a retain.
 */
SHUNT_API void shunt_bulk_release(const shunt_bulk *bulk);

/** How a received value's bytes came. Shunt may add members. */
typedef struct shunt_bulk_path {
    /**
     * A static string: "message" if the value came inside its message, and "" if nothing has been
     * read yet. Otherwise it names how the latest piece came: "frames" through the message lane, or
     * a bulk lane's own way, such as "shm_region", "shm_copy", "rdma_read" or "cuda_ipc".
     */
    const char *way;
    bool staged_by_sender; /**< it passed through a host buffer there */
    bool staged_by_receiver;
    uint8_t reserved[22];
} shunt_bulk_path;

/** Ask between reads, not during one. */
SHUNT_API shunt_bulk_path shunt_bulk_get_path(const shunt_bulk *bulk);

/*
 * With one of these callbacks set, a stream borrows the memory of its messages instead of copying
 * it. The worker runs `fn` with the number of messages, counted from the stream's first, whose
 * memory is free again. The rest is free when the call ends, or when the request's on_done runs.
 * Set the callback before starting the call, or in the handler.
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
