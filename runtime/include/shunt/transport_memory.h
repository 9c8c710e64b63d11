/* The memory kind table of <shunt/transport.h>, which includes this. */
#ifndef SHUNT_TRANSPORT_MEMORY_H
#define SHUNT_TRANSPORT_MEMORY_H

#include <shunt/memory.h>

#ifdef __cplusplus
extern "C" {
#endif

struct shunt_host;

/** The most segments that a span has. */
#define SHUNT_SPAN_MAX 128

/**
 * The allocation that holds an address. If the address is registered, this is only the registered
 * part. For plain host memory, every member is zero.
 */
typedef struct shunt_allocation {
    void *base;
    uint64_t size;
    /**
     * Not zero while the range is sure to stay mapped as it is: it was allocated by Shunt, or
     * registered. Never used twice in a process, so caches may be keyed by it.
     */
    uint64_t region;
    shunt_device device;
    int fd;          /**< if `has_fd`: a memfd of `size` bytes, sealed against peers' writes */
    bool has_fd;     /**< host memory from shunt_mem_alloc() */
    bool is_managed; /**< it migrates, so it can be copied but neither exported nor pinned */
    union {
        /**
         * The program allocated or registered it, so a peer that may share memory may see all of
         * it. Shunt's own buffers are regions too, but hold one peer's bytes after another's.
         */
        bool is_shareable;
        struct {
            uint8_t reserved[6];
            /**
             * `classify` may set it to tell this memory from any that had its address before, so
             * that a lane need not ask the driver again. Else it is zero.
             */
            uint8_t identity[8];
        };
    };
} shunt_allocation;

/**
 * Segments, none empty, that lie in one allocation or are all plain host memory. Where a table
 * mixes allocations, they are only alike in `device` and `is_managed`, and `allocation` is the
 * first's.
 */
typedef struct shunt_span {
    const shunt_segment *segments;
    size_t count;
    uint64_t size; /**< their sum */
    shunt_allocation allocation;
} shunt_span;

/**
 * A copy between a device and a pinned host buffer, or a wait for an event. Shunt owns it. Its span
 * mixes allocations, so segments that touch must still be copied apart.
 */
typedef struct shunt_copy {
    shunt_span span; /**< on the device; with no segments for a wait */
    void *host;      /**< the segments' concatenation */
    bool to_device;
    void *event; /**< of a wait: as for await_now() */
    /** Once, from a watch, alarm or poller, with the last error set on failure. */
    void (*done)(struct shunt_copy *copy, shunt_status status);
    uint64_t transport_state[8];
} shunt_copy;

/**
 * A kind of memory that the CPU cannot touch. Any thread may call the functions that take no
 * `context`, whichever device context is current on it, and they must leave that one current.
 */
typedef struct shunt_memory_ops {
    uint32_t size;
    uint32_t kind; /**< SHUNT_MEMORY_* */

    /** Once, before any other. Only the any-thread members of `host` are set. It lives for ever. */
    void (*init)(struct shunt_host *host);

    /**
     * Whether `data` is of this kind; if so, sets `base`, `size`, `device` and `is_managed`. It is
     * asked about every bulk segment, and must not start a driver that the program has not. If it
     * cannot tell, it gives true, with `device` SHUNT_DEVICE_UNKNOWN and the last error set.
     */
    bool (*classify)(const void *data, shunt_allocation *allocation);

    shunt_status (*allocate)(uint32_t index, size_t size, void **data);
    /** Must not take the memory from work that is queued on its device, nor wait for that. */
    void (*free)(void *data);
    /** Either end may be the host's, and each lies in one allocation. Waits for the bytes. */
    shunt_status (*copy_now)(void *to, const void *from, size_t size);
    /** Waits for a shunt_bulk's `ready`, or for a captured event. */
    shunt_status (*await_now)(void *event);

    /** Makes start_copy() fast for page-aligned host memory, on any device. `index` will use it. */
    shunt_status (*pin)(uint32_t index, void *host, size_t size);
    void (*unpin)(uint32_t index, void *host);

    /** Begins a copy or a wait, on streams of its own. A wait must hold up no other copy. */
    shunt_status (*start_copy)(void *context, shunt_copy *copy);
    /** Returns once the copy touches no memory any more. `done` does not run. */
    void (*cancel_copy)(void *context, shunt_copy *copy);

    /** Optional: the device's PCI address as sysfs has it, such as "0000:3b:00.0". */
    shunt_status (*pci_address)(uint32_t index, char address[32]);
    /** Optional: a dma-buf, which the caller closes, of the host pages that hold a range. */
    shunt_status (*export_dmabuf)(const void *data, size_t size, int *fd);
    /** Optional: lets later kernels see what a NIC has written. With NULL, none is needed. */
    shunt_status (*flush)(uint32_t index);

    /**
     * Optional, as a group. The first two run on the thread that hands memory to Shunt, and make an
     * event that follows the work which is queued by then. They must not wait for that work.
     *
     * One follows `ready`, for memory of `device`, which may be the host. The other follows what
     * calls that seem synchronous have left unfinished on `devices`, which all differ; if there is
     * nothing, its event may be NULL.
     */
    shunt_status (*capture_event)(void *ready, shunt_device device, void **event);
    shunt_status (*capture_default)(const shunt_device *devices, size_t count, void **event);
    void (*release_event)(void *event);

    /** Optional: copy_now() for two spans of one size, which mix allocations. */
    shunt_status (*copy_spans_now)(const shunt_span *to, const shunt_span *from);
    /** Optional: whether a range over several allocations can be copied and pinned as one. */
    bool (*is_contiguous)(const void *data, size_t size);
} shunt_memory_ops;

#ifdef __cplusplus
}
#endif
#endif
