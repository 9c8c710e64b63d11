#include "shm/region.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

enum {
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL
};

static size_t total_size(size_t ring_size)
{
    return REGION_RINGS_AT + 2 * ring_size;
}

static shunt_status map(shunt_host *host, int fd, size_t ring_size, struct region *region)
{
    void *base = mmap(NULL, total_size(ring_size), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (base == MAP_FAILED)
        return host->system_error(errno, "cannot map shared memory");
    madvise(base, total_size(ring_size), MADV_DONTFORK);
    *region = (struct region){base, ring_size};
    return SHUNT_OK;
}

/* The limit applies to a memfd too, and growing one past it raises SIGXFSZ. */
static shunt_status check_file_size_limit(shunt_host *host, size_t size)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur)
        return SHUNT_OK;
    return host->error(SHUNT_RESOURCE_EXHAUSTED,
                       "the rings' %zu bytes exceed the client's file size limit of %llu; "
                       "raise ulimit -f, or lower SHUNT_SHM_RING",
                       size, (unsigned long long)limit.rlim_cur);
}

shunt_status region_create(shunt_host *host, size_t ring_size, struct region *region, int *fd)
{
    size_t size = REGION_MIN_RING;
    shunt_status status;

    while (size < ring_size && size < REGION_MAX_RING)
        size *= 2;
    status = check_file_size_limit(host, total_size(size));
    if (status != SHUNT_OK)
        return status;
    *fd = memfd_create("shunt", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0 || ftruncate(*fd, (off_t)total_size(size)) != 0 ||
        fcntl(*fd, F_ADD_SEALS, SEALS) != 0)
        status = host->system_error(errno, "cannot make shared memory");
    else
        status = map(host, *fd, size, region);
    if (status != SHUNT_OK && *fd >= 0)
        close(*fd);
    return status;
}

/* Huge pages can be sealed too, but a hole punched in them faults. */
shunt_status region_check_file(shunt_host *host, int fd, uint64_t *size)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct statfs file_system;
    struct stat file;

    if (seals < 0 || (seals & SEALS) != SEALS)
        return host->error(SHUNT_INVALID_ARGUMENT, "its shared memory is not a sealed memfd");
    if (fstatfs(fd, &file_system) != 0 || file_system.f_type != TMPFS_MAGIC ||
        fstat(fd, &file) != 0)
        return host->error(SHUNT_INVALID_ARGUMENT, "its shared memory is not made of plain pages");
    *size = (uint64_t)file.st_size;
    return SHUNT_OK;
}

shunt_status region_accept(shunt_host *host, int fd, struct region *region)
{
    uint64_t file_size = 0;
    shunt_status status = region_check_file(host, fd, &file_size);

    if (status != SHUNT_OK)
        return status;
    for (size_t size = REGION_MIN_RING; size <= REGION_MAX_RING; size *= 2)
        if (file_size == total_size(size))
            return map(host, fd, size, region);
    return host->error(SHUNT_INVALID_ARGUMENT, "its shared memory has the wrong size, %llu bytes",
                       (unsigned long long)file_size);
}

void region_unmap(struct region *region)
{
    if (region->base)
        munmap(region->base, total_size(region->ring_size));
    region->base = NULL;
}
