/* The Depot service, and calls to it through the fixture's client. */
#ifndef TESTS_GPU_DEPOT_H
#define TESTS_GPU_DEPOT_H

#include "gpu/area.h"

#define SHAPE(...) ((gpu_Shape){__VA_ARGS__})

void depot_register(shunt_server *server);

/* Starts the fixture's server and client. `prepare`, if not NULL, runs in the server's process. */
void depot_begin(void (*prepare)(void));
void depot_begin_at(const char *address, void (*prepare)(void));

/* Each must succeed, with the right bytes, and gives the path, which lasts until the next. */
shunt_bulk_path put(const struct area *from, uint64_t seed, gpu_Shape into);
shunt_bulk_path put_new(gpu_Shape from, gpu_Shape into);
shunt_bulk_path get_new(gpu_Shape from, gpu_Shape into);

/* Checks that a path was cuda_ipc with no staging, or else staged at each end that is a GPU's. */
#define CHECK_PATH(path, is_direct, from, into) \
    check_path(path, is_direct, from, into, __FILE__, __LINE__)
void check_path(shunt_bulk_path path, bool is_direct, gpu_Memory from, gpu_Memory into,
                const char *file, int line);

const gpu_Facts *ask(const char *function);

/* A callback that keeps the status in the struct outcome at `arg`. */
void record_receipt(shunt_call *call, shunt_status status, const gpu_Receipt *reply, void *arg);
void record_read(shunt_status status, void *arg);

#endif
