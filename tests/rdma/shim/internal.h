/* What the shim's files share. */
#ifndef TESTS_RDMA_SHIM_INTERNAL_H
#define TESTS_RDMA_SHIM_INTERNAL_H

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#pragma GCC visibility push(default)
#include "shim.h"
#pragma GCC visibility pop

#define EXPORTED __attribute__((visibility("default")))

/* The function that the shim's own of this name stands in front of. */
#define REAL(name) ((__typeof__(name) *)real_function(#name))

struct profile {
    const char *name;
    uint32_t vendor_id, part_id;
    uint32_t max_inline, max_sge, max_sge_rd, max_qp_wr, max_message;
    int reads_served, reads_issued;
    bool has_srq, reports_type_2b, allocates_windows, has_ece;
    bool checks_mtu, forbids_resize, scatters_to_cqe;
    int oversized_post_error;
    size_t (*cq_bytes)(size_t entries), (*srq_bytes)(size_t entries);
    size_t (*qp_bytes)(struct ibv_qp_cap *cap); /* may raise the inline size */
};

/* NULL for "rxe". */
extern const struct profile *profile;

/* ---- process.c ---- */

/* What the shim knows of a verbs object, found by that object's address. */
struct record {
    const void *key;
    LIST_ENTRY(record) link;
};

extern struct shim *self;

/* One lock covers every record. */
void lock(void);
void unlock(void);

/* These three take the lock themselves. A record is zeroed, and starts with a struct record. */
void *record_new(const void *key, size_t size);
void *record_find(const void *key);
void record_unlist(struct record *record);

void *real_function(const char *name);
void *zeroed(size_t size);
_Noreturn void breach(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Sets errno, and returns NULL. */
void *refuse(int error);

/* ---- device.c ---- */

struct context {
    struct record record;
    struct ibv_context_ops ops; /* the provider's */
    int (*query_port)(struct ibv_context *verbs, uint8_t port, struct ibv_port_attr *attributes,
                      size_t size);
    unsigned number;
    struct ibv_pd *pd; /* for the charges of queues */
};

/* ---- memory.c ---- */

/* Has the kernel charge `size` bytes to RLIMIT_MEMLOCK. NULL, with errno, if it refuses. */
struct ibv_mr *charge(struct ibv_context *verbs, size_t size);
void refund(struct ibv_mr *charged);

/* With the lock: whether the CPU finds the bytes at the addresses that requests give. */
bool is_addressable(const struct ibv_pd *pd, uint32_t key);

struct ibv_mw *alloc_window(struct ibv_pd *pd, enum ibv_mw_type type);
int free_window(struct ibv_mw *window);

/* ---- queues.c ---- */

struct completion {
    struct ibv_wc verbs;
    TAILQ_ENTRY(completion) link;
};

struct cq {
    struct record record;
    struct ibv_mr *charged;
    LIST_HEAD(, qp) senders;
    TAILQ_HEAD(, completion) taken; /* from the provider when a QP went, and not yet polled */
};

struct qp {
    struct record record;
    struct ibv_qp *verbs;
    struct context *context;
    uint32_t number;
    struct ibv_mr *charged;
    struct ibv_qp_cap cap;
    bool signals_all, has_delayer, is_gone;
    uint64_t posted, completed;
    TAILQ_HEAD(, slot) slots;
    STAILQ_HEAD(, delayed) delayed;
    uint32_t ece_wanted, ece_options;
    LIST_ENTRY(qp) sender_link, all_link;
};

/* NULL if the device has no such QP in this process. */
struct ibv_qp *qp_numbered(const struct ibv_device *device, uint32_t number);

/* ---- requests.c ---- */

int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **refused);
int post_receive(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **refused);
int poll_cq(struct ibv_cq *verbs, int capacity, struct ibv_wc *completions);

/* With the lock, once the provider's QP has gone: deals with its completions, and frees its slots.
 */
void settle_completions(struct qp *qp, struct ibv_cq *verbs, struct cq *cq);
void free_slots(struct qp *qp, uint64_t through);

/* ---- delay.c, all with the lock ---- */

bool must_delay(const struct qp *qp, const struct ibv_send_wr *request);
void delay(struct qp *qp, const struct ibv_send_wr *request);

/* Posts what waits, or with `drops` forgets it. */
void end_delay(struct qp *qp, bool drops);

#endif
