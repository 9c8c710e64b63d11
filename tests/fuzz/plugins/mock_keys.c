/* The mock device's memory regions and windows. See mock_rdma.h. */
#include <sys/queue.h>

#include "fuzz/plugins/mock_rdma.h"

struct key {
    union {
        struct ibv_mr region;
        struct ibv_mw window;
    };
    LIST_ENTRY(key) link;
    const struct ibv_pd *pd;
    uint32_t number; /* its low byte is a window's tag */
    uint8_t *bytes;
    uint64_t iova, size;
    unsigned access;
    struct key *bound_to; /* a window's region, while it is valid on the next */
    uint32_t qp_number;
    bool is_window;
};

static LIST_HEAD(, key) keys;

static struct key *add_key(const struct ibv_pd *pd)
{
    struct key *key = mock_new(sizeof *key);

    key->pd = pd;
    key->number = mock_next_number() << 8;
    LIST_INSERT_HEAD(&keys, key, link);
    return key;
}

static void remove_key(struct key *key)
{
    LIST_REMOVE(key, link);
    mock_free(key);
}

static struct key *find_key(const struct ibv_qp *qp, uint32_t number)
{
    struct key *key = LIST_FIRST(&keys);

    while (key && key->number != number)
        key = LIST_NEXT(key, link);
    if (key && key->is_window && !(key->bound_to && key->qp_number == qp->qp_num))
        return NULL;
    return key && key->pd == qp->pd ? key : NULL;
}

uint8_t *mock_resolve(const struct ibv_qp *qp, uint32_t number, uint64_t address, size_t size,
                      unsigned access)
{
    const struct key *key = find_key(qp, number);

    if (!key || (key->access & access) != access || address - key->iova > key->size ||
        size > key->size - (address - key->iova))
        return NULL;
    return key->bytes + (address - key->iova);
}

void device_check_idle(void)
{
    for (const struct key *key = LIST_FIRST(&keys); key; key = LIST_NEXT(key, link))
        REQUIRE(!(key->access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)));
}

/* ---- Regions ---- */

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *bytes, size_t size, uint64_t iova,
                                unsigned access)
{
    struct key *key = add_key(pd);

    key->region = (struct ibv_mr){pd->context, pd, bytes, size, 0, key->number, key->number};
    key->bytes = bytes;
    key->iova = iova;
    key->size = size;
    key->access = access;
    return &key->region;
}

struct ibv_mr *(ibv_reg_mr_iova)(struct ibv_pd *pd, void *bytes, size_t size, uint64_t iova,
                                 int access)
{
    return ibv_reg_mr_iova2(pd, bytes, size, iova, (unsigned)access);
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *bytes, size_t size, int access)
{
    return ibv_reg_mr_iova2(pd, bytes, size, (uintptr_t)bytes, (unsigned)access);
}

/* A real device refuses while a window is bound to it, and the memory would stay readable. */
int ibv_dereg_mr(struct ibv_mr *region)
{
    for (const struct key *key = LIST_FIRST(&keys); key; key = LIST_NEXT(key, link))
        REQUIRE(key->bound_to != (struct key *)region);
    remove_key((struct key *)region);
    return 0;
}

/* ---- Windows ---- */

struct ibv_mw *mock_alloc_window(struct ibv_pd *pd, enum ibv_mw_type type)
{
    struct key *key = add_key(pd);

    key->window = (struct ibv_mw){pd->context, pd, key->number, .type = type};
    key->is_window = true;
    return &key->window;
}

int mock_dealloc_window(struct ibv_mw *window)
{
    remove_key((struct key *)window);
    return 0;
}

void mock_bind_window(const struct ibv_qp *qp, const struct ibv_send_wr *request)
{
    const struct ibv_mw_bind_info *bind = &request->bind_mw.bind_info;
    struct key *key = (struct key *)request->bind_mw.mw;

    REQUIRE(!key->bound_to && key->pd == qp->pd && request->bind_mw.rkey >> 8 == key->number >> 8);
    key->bytes = mock_resolve(qp, bind->mr->lkey, bind->addr, bind->length, IBV_ACCESS_MW_BIND);
    REQUIRE(key->bytes);
    key->number = request->bind_mw.rkey;
    key->iova = bind->addr;
    key->size = bind->length;
    key->access = bind->mw_access_flags;
    key->bound_to = (struct key *)bind->mr;
    key->qp_number = qp->qp_num;
}

void mock_invalidate_window(const struct ibv_qp *qp, uint32_t number)
{
    struct key *key = find_key(qp, number);

    REQUIRE(key && key->is_window);
    key->bound_to = NULL;
}
