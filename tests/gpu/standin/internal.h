/* What the stand-in's files share. One lock guards it all. */
#ifndef TESTS_GPU_STANDIN_INTERNAL_H
#define TESTS_GPU_STANDIN_INTERNAL_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <cuda.h>

#include "standin.h"
#pragma GCC visibility pop

enum {
    GPUS_MAX = 16,
    PAGE = 4096,
    GRANULE = 2 << 20,
};

struct gpu {
    CUuuid uuid;
    char pci_address[32];
};

struct CUctx_st {
    int device;
    unsigned retains;
    CUstream legacy_stream;
    uint32_t peers; /* a bit for each device whose plain allocations it has been given access to */
};

struct machine {
    pthread_mutex_t lock;
    struct gpu gpus[GPUS_MAX];
    int gpu_count;
    const struct gpu *visible[GPUS_MAX];
    int visible_count;
    bool is_accessible, has_dmabuf, is_ordered, has_no_peers, has_one_id, is_broken;
    bool has_host_aliases;
    int version;
    char fabric_folder[200];
};

extern struct machine machine;

enum need {
    NEED_INIT,
    NEED_DRIVER, /* and no earlier fault */
    NEED_CONTEXT,
};

CUresult enter(const char *function, enum need need);
void leave(const CUresult *entered);

/* Starts every entry point: checks what it needs, and holds the lock until it returns. */
#define ENTER(need) \
    __attribute__((cleanup(leave))) CUresult entered = enter(__func__, need); \
    if (entered != CUDA_SUCCESS) \
    return entered

#define CALLER __builtin_return_address(0)

_Noreturn void die(const char *what);
void forbid_to_shunt(const void *caller, const char *what);
/* Aborts if the driver that is imitated would not have the function that was called. */
void need_version(int version);
bool must_fail(const char *function);
void *zeroed(size_t size);
CUcontext current_context(void);
bool is_device(int device);
/* -1 if that GPU is not visible. */
int device_of(const CUuuid *uuid);
bool can_reach(int device, const CUuuid *owner);

/* What another process learns of a block, from the end of its file. */
struct label {
    CUuuid gpu;
    uint64_t size;
    uint32_t handle_types;
};

/* Physical memory: a file, and the mapping through which copies reach it. */
struct block {
    struct label label;
    uint64_t id;
    int fd;
    uint8_t *bytes;
    unsigned references;
    bool is_imported;
    char name[32]; /* in the fabric folder */
};

struct block *block_new(int device, size_t size, uint32_t handle_types);
/* Takes the descriptor. NULL if it is no block's. */
struct block *block_import(int fd);
void block_release(struct block *block);

enum range_kind {
    RANGE_DEVICE = 1,
    RANGE_MANAGED = 2,
    RANGE_PINNED = 4,
    RANGE_REGISTERED = 8,
    RANGE_OPENED = 16, /* by a legacy handle */
    RANGE_MAPPED = 32, /* by cuMemMap(), inside a reservation */
    RANGE_RESERVED = 64,
    RANGE_ON_HOST = RANGE_PINNED | RANGE_REGISTERED,
    RANGE_BACKED = RANGE_RESERVED - 1,
};

struct range {
    struct range *next, *previous;
    enum range_kind kind;
    CUdeviceptr base;
    size_t size;
    uint64_t buffer_id;
    CUcontext context;
    int device;
    struct block *block;
    uint32_t readers, writers; /* of a mapped range: a bit for each device */
    unsigned opens;
    struct legacy_handle origin;
};

extern struct range *ranges;

CUdeviceptr addresses_reserve(size_t size);
void addresses_free(CUdeviceptr base, size_t size);
/* Takes over a reference to `block`, which may be NULL. */
struct range *range_add(enum range_kind kind, CUdeviceptr base, size_t size, struct block *block);
void range_remove(struct range *range);
/* `kinds` is RANGE_RESERVED, or any of the others. */
struct range *range_at(CUdeviceptr address, unsigned kinds);
struct range *range_starting_at(CUdeviceptr address, unsigned kinds);

/*
 * Where the CPU finds the start of a range for `device`, lowering `*size` to fit. NULL if nowhere.
 */
uint8_t *resolve(CUdeviceptr address, size_t *size, int device, bool writes);

/* Whether `context` may use the memory at `address` other than by a peer copy. */
bool has_peer_access(CUcontext context, CUdeviceptr address);

#endif
