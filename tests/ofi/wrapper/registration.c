/* Counts registrations, and holds them to the provider's mode and to a limit. */
#include "hooks.h"

struct region {
    struct fid_mr mr;
    struct fid_mr *real;
    const void *data;
    size_t size;
    uint64_t key;
    bool is_remote;
    _Atomic uint64_t *watched_key;
};

static const struct fi_ops_mr *real_ops;
static struct region *cached;

static void watch_key(struct region *region, const uint8_t *data)
{
    uintptr_t start = (uintptr_t)data, watched = (uintptr_t)wrapper_state->watched;

    if (start >= watched + wrapper_state->watched_size || start + region->size <= watched)
        return;
    for (int i = 0; i < WRAPPER_WATCHED_KEYS && !region->watched_key; i++)
        if (!wrapper_state->watched_keys[i])
            region->watched_key = &wrapper_state->watched_keys[i];
    if (!region->watched_key)
        abort();
    *region->watched_key = region->key + 1;
}

static int close_region(struct fid *fid)
{
    struct region *region = (struct region *)fid;
    int result = fi_close(&region->real->fid);

    wrapper_state->registered_bytes -= region->size;
    wrapper_state->remote_keys -= region->is_remote;
    if (region->watched_key)
        *region->watched_key = 0;
    if (wrapper_state->caches_keys && region == cached)
        cached = NULL;
    free(region);
    return result;
}

static int bind_region(struct fid *fid, struct fid *endpoint, uint64_t flags)
{
    (void)fid, (void)endpoint, (void)flags;
    return profile->mr_mode & FI_MR_ENDPOINT ? 0 : -FI_ENOSYS;
}

static int enable_region(struct fid *fid, int command, void *argument)
{
    struct region *region = (struct region *)fid;

    (void)argument;
    region->mr.key = region->key;
    return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static int register_region(struct fid *fid, const void *data, size_t size, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                           void *context)
{
    static struct fi_ops ops = {sizeof ops, .close = close_region, .bind = bind_region,
                                .control = enable_region};
    struct fid_mr *real;

    if (wrapper_state->memlock && wrapper_state->registered_bytes + size > wrapper_state->memlock)
        return -FI_ENOMEM;

    int result = real_ops->reg(fid, data, size, access, offset, key, flags, &real, context);
    if (result != 0)
        return result;

    struct region *region = malloc(sizeof *region);
    *region = (struct region){
        .mr = {{FI_CLASS_MR, context, &ops}, fi_mr_desc(real), FI_KEY_NOTAVAIL},
        .key = fi_mr_key(real),
        .real = real,
        .data = data,
        .size = size,
        .is_remote = access & FI_REMOTE_READ,
    };
    if (wrapper_state->caches_keys && cached && cached->data == data && cached->size >= size)
        region->key = cached->key;
    else if (wrapper_state->caches_keys)
        cached = region;
    if (!(profile->mr_mode & FI_MR_ENDPOINT))
        region->mr.key = region->key;
    if (region->is_remote)
        watch_key(region, data);
    wrapper_state->registrations++;
    wrapper_state->registered_bytes += size;
    wrapper_state->remote_keys += region->is_remote;
    *mr = &region->mr;
    return 0;
}

void hook_registration(struct fid_domain *domain)
{
    static struct fi_ops_mr ops;

    if (!real_ops) {
        ops = *(real_ops = domain->mr);
        ops.reg = register_region;
    }
    domain->mr = &ops;
}
