#include "rdma/system/memlock.h"

#include <linux/capability.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    SHARES = 8,
    LEAST_SHARE = 32 << 10
};

static atomic_size_t used[MEMLOCK_USES];

/* Being root is not enough: containers drop this capability. */
static bool is_exempt(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

size_t memlock_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur >= SIZE_MAX || is_exempt())
        return SIZE_MAX;
    return limit.rlim_cur;
}

size_t memlock_used(enum memlock_use use)
{
    return used[use];
}

void memlock_charge(enum memlock_use use, size_t size)
{
    used[use] += size;
}

void memlock_refund(enum memlock_use use, size_t size)
{
    used[use] -= size;
}

/* An eighth of the limit is left for queues, and for what else the program pins. */
size_t memlock_share(size_t limit)
{
    size_t room = limit - limit / 8;
    size_t taken = used[MEMLOCK_BUFFERS] + used[MEMLOCK_CACHE] + used[MEMLOCK_TRANSFERS];
    size_t share = room > taken ? (room - taken) / SHARES : 0;

    return share > LEAST_SHARE ? share : LEAST_SHARE;
}

size_t memlock_cost(const void *data, size_t size)
{
    size_t page = (size_t)getpagesize();

    return ((uintptr_t)data % page + size + page - 1) / page * page;
}
