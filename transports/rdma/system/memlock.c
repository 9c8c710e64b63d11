#include "rdma/system/memlock.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    SHARES = 8,
    LEAST_SHARE = 32 << 10,
    COMPLETION_SIZE = 64,    /* mlx5 and irdma */
    SEND_SLOT_SIZE = 576,    /* bnxt_re, which adds 128 slots to a short queue; mlx5 takes 512 */
    RECEIVE_SLOT_SIZE = 128, /* bnxt_re */
};

/* Fixed by Linux for the initial user namespace. */
#define INITIAL_NAMESPACE_INODE 0xEFFFFFFDU

static atomic_size_t used[MEMLOCK_USES];

/* A kernel without user namespaces has the folder, but not the file. */
static bool is_in_initial_namespace(void)
{
    struct stat file;

    if (stat("/proc/self/ns/user", &file) == 0)
        return file.st_ino == INITIAL_NAMESPACE_INODE;
    return errno == ENOENT && access("/proc/self/ns", F_OK) == 0;
}

/* Being root is not enough: containers drop this capability, or have it where it does not count. */
static bool is_exempt(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)) &&
           is_in_initial_namespace();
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

/* An eighth of the limit is left for new connections, and for what else the program pins. */
size_t memlock_share(size_t limit)
{
    size_t room = limit - limit / 8;
    size_t taken = used[MEMLOCK_BUFFERS] + used[MEMLOCK_QUEUES] + used[MEMLOCK_CACHE] +
                   used[MEMLOCK_TRANSFERS];
    size_t share = room > taken ? (room - taken) / SHARES : 0;

    return share > LEAST_SHARE ? share : LEAST_SHARE;
}

bool memlock_has_room(size_t limit, size_t size)
{
    return used[MEMLOCK_BUFFERS] + used[MEMLOCK_QUEUES] + size <= limit - limit / 8;
}

static size_t ring_cost(size_t entries, size_t entry_size)
{
    size_t rounded = 1;

    while (rounded < entries)
        rounded *= 2;
    return entries ? memlock_cost(NULL, rounded * entry_size) : 0;
}

size_t memlock_queue_cost(size_t completions, size_t send_slots, size_t receive_slots)
{
    return ring_cost(completions ? completions + 1 : 0, COMPLETION_SIZE) +
           ring_cost(send_slots, SEND_SLOT_SIZE) + ring_cost(receive_slots, RECEIVE_SLOT_SIZE);
}

size_t memlock_charge_queues(size_t completions, size_t send_slots, size_t receive_slots)
{
    size_t cost = memlock_queue_cost(completions, send_slots, receive_slots);

    memlock_charge(MEMLOCK_QUEUES, cost);
    return cost;
}

void memlock_refund_queues(size_t cost)
{
    memlock_refund(MEMLOCK_QUEUES, cost);
}

size_t memlock_cost(const void *data, size_t size)
{
    size_t page = (size_t)getpagesize();

    return ((uintptr_t)data % page + size + page - 1) / page * page;
}
