/* Registrations, dma-bufs and windows. */
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "internal.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* All that core/uverbs_std_types_mr.c lets a dma-buf have. Binding windows is not among them. */
#define DMABUF_ACCESS \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | \
     IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_RELAXED_ORDERING)

struct mr {
    struct record record;
    struct ibv_mr *verbs;
    bool is_addressable;
    void *start, *mapping; /* the second is a dma-buf's */
    size_t mapped;
    LIST_ENTRY(mr) link;
};

static LIST_HEAD(, mr) mrs;

struct ibv_mr *charge(struct ibv_context *verbs, size_t size)
{
    struct context *context = record_find(verbs);

    lock();
    if (!context->pd)
        context->pd = ibv_alloc_pd(verbs);
    unlock();
    if (!context->pd)
        return NULL;
    size = roundup(size, (size_t)getpagesize());

    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;

    struct ibv_mr *charged =
        REAL(ibv_reg_mr_iova2)(context->pd, pages, size, (uintptr_t)pages, IBV_ACCESS_LOCAL_WRITE);
    if (charged)
        self->counts.queue_bytes += size;
    else
        munmap(pages, size);
    return charged;
}

void refund(struct ibv_mr *charged)
{
    if (!charged)
        return;

    int error = errno;
    void *pages = charged->addr;
    size_t size = charged->length;

    REAL(ibv_dereg_mr)(charged);
    munmap(pages, size);
    self->counts.queue_bytes -= size;
    errno = error;
}

static struct mr *register_memory(struct ibv_pd *pd, void *start, size_t size, uint64_t iova,
                                  unsigned access)
{
    struct ibv_mr *verbs = REAL(ibv_reg_mr_iova2)(pd, start, size, iova, access);

    if (!verbs)
        return NULL;

    struct mr *mr = record_new(verbs, sizeof *mr);
    mr->verbs = verbs;
    mr->start = start;
    mr->is_addressable = iova == (uintptr_t)start;
    lock();
    LIST_INSERT_HEAD(&mrs, mr, link);
    unlock();
    self->counts.registrations++;
    self->counts.last_access = access;
    for (unsigned bit = 0; bit < 32; bit++)
        self->counts.registrations_with[bit] += access >> bit & 1;
    return mr;
}

EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t size, uint64_t iova,
                                         unsigned access)
{
    struct mr *mr = register_memory(pd, start, size, iova, access);

    return mr ? mr->verbs : NULL;
}

EXPORTED struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *start, size_t size, uint64_t iova,
                                        int access)
{
    return ibv_reg_mr_iova2(pd, start, size, iova, (unsigned)access);
}

EXPORTED struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t size, int access)
{
    return ibv_reg_mr_iova2(pd, start, size, (uintptr_t)start, (unsigned)access);
}

/* All three drivers take dma-bufs. As in libibverbs, `addr` is then the offset. */
EXPORTED struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t size,
                                          uint64_t iova, int fd, int access)
{
    if (!profile)
        return REAL(ibv_reg_dmabuf_mr)(pd, offset, size, iova, fd, access);
    if ((offset - iova) % (size_t)getpagesize() != 0 || (access & ~DMABUF_ACCESS))
        return refuse(EINVAL);

    off_t origin = lseek(fd, 0, SEEK_CUR);
    uint8_t *mapping =
        origin < 0 ? MAP_FAILED
                   : mmap(NULL, offset + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, origin);
    if (mapping == MAP_FAILED)
        return refuse(errno == EBADF ? EBADF : EINVAL);

    struct mr *mr = register_memory(pd, mapping + offset, size, iova, (unsigned)access);
    if (!mr) {
        munmap(mapping, offset + size);
        return NULL;
    }
    mr->mapping = mapping;
    mr->mapped = offset + size;
    mr->verbs->addr = (void *)(uintptr_t)offset;
    self->counts.dmabuf_registrations++;
    return mr->verbs;
}

EXPORTED int ibv_dereg_mr(struct ibv_mr *verbs)
{
    struct mr *mr = record_find(verbs);

    if (!mr)
        return REAL(ibv_dereg_mr)(verbs);

    __typeof__(ibv_dereg_mr) *deregister = REAL(ibv_dereg_mr);
    verbs->addr = mr->start;
    lock();

    int error = deregister(verbs);
    if (!error) {
        LIST_REMOVE(mr, link);
        LIST_REMOVE(&mr->record, link);
    }
    unlock();
    if (error)
        return error;
    if (mr->mapping)
        munmap(mr->mapping, mr->mapped);
    free(mr);
    self->counts.deregistrations++;
    return 0;
}

bool is_addressable(const struct ibv_pd *pd, uint32_t key)
{
    struct mr *mr;

    LIST_FOREACH (mr, &mrs, link)
        if (mr->verbs->pd == pd && mr->verbs->lkey == key)
            return mr->is_addressable;
    return true;
}

struct ibv_mw *alloc_window(struct ibv_pd *pd, enum ibv_mw_type type)
{
    const struct context *context = record_find(pd->context);

    if (profile && !profile->allocates_windows)
        return refuse(EOPNOTSUPP);

    struct ibv_mw *window = context->ops.alloc_mw(pd, type);
    self->counts.window_allocations += window != NULL;
    return window;
}

int free_window(struct ibv_mw *window)
{
    const struct context *context = record_find(window->context);
    int error = context->ops.dealloc_mw(window);

    self->counts.window_frees += !error;
    return error;
}
