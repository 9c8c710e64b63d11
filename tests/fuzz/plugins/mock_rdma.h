/*
 * A mock of libibverbs and librdmacm: one InfiniBand device with two ports, which both ends use.
 * What it sends becomes packets of the rig. It checks every key and bound, and aborts if the plugin
 * overruns a queue or lets go of memory that the device still uses. Like mlx5, it frees
 * send slots only when a completion is polled. It knows neither RoCE nor iWARP, and never fails.
 */
#ifndef TESTS_FUZZ_MOCK_RDMA_H
#define TESTS_FUZZ_MOCK_RDMA_H

#include <rdma/rdma_cma.h>

#include "fuzz/plugins/plugin_rig.h"

enum {
    MODE_NO_CM = MODE_FOR_DEVICE,
    MODE_NO_SRQ = 2 * MODE_FOR_DEVICE,
    MODE_NO_WINDOWS = 4 * MODE_FOR_DEVICE,
    MODE_ONE_ADDRESS = 8 * MODE_FOR_DEVICE, /* so the second port goes by its GID */
    MODE_LOW_MEMLOCK = 16 * MODE_FOR_DEVICE,
};

enum {
    MOCK_MESSAGE_MAX = 1 << 16
};

/* ---- mock_device.c ---- */

/* Zeroed. Those that are left when the device closes are a fault. */
void *mock_new(size_t size);
void mock_free(void *object);
/* Names a QP, a key or an id. Each run gives the same ones. */
uint32_t mock_next_number(void);

/* An eventfd that is readable while it has been raised more often than lowered. */
int mock_event_fd(void);
void mock_raise(int fd);
void mock_lower(int fd);

/* The one that librdmacm keeps open. */
struct ibv_context *mock_shared_context(void);
/* 0 if no port has that address. */
uint8_t mock_port_at(const struct sockaddr *address);

/* ---- mock_keys.c ---- */

/* NULL unless the key allows that through this QP. A local read needs no `access`. */
uint8_t *mock_resolve(const struct ibv_qp *qp, uint32_t key, uint64_t address, size_t size,
                      unsigned access);

struct ibv_mw *mock_alloc_window(struct ibv_pd *pd, enum ibv_mw_type type);
int mock_dealloc_window(struct ibv_mw *window);
void mock_bind_window(const struct ibv_qp *qp, const struct ibv_send_wr *request);
void mock_invalidate_window(const struct ibv_qp *qp, uint32_t key);

/* ---- mock_queues.c ---- */

void mock_set_queue_ops(struct ibv_context_ops *ops);

#endif
