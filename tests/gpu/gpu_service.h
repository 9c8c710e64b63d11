/* The service of gpu_service.proto, and calls to it through the fixture's client. */
#ifndef TESTS_GPU_SERVICE_H
#define TESTS_GPU_SERVICE_H

#include "gpu/test_memory.h"

#define SHAPE(...) ((gpu_Shape){__VA_ARGS__})

void gpu_service_register(shunt_server *server);

/* Starts the fixture's server and client. `prepare`, if not NULL, runs in the server's process. */
void gpu_service_begin(void (*prepare)(void));
void gpu_service_begin_at(const char *address, void (*prepare)(void));

/* Each must succeed, with the right bytes, and gives the path, which lasts until the next. */
shunt_bulk_path put(const struct test_memory *from, uint64_t seed, gpu_Shape into);
shunt_bulk_path put_new(gpu_Shape from, gpu_Shape into);
shunt_bulk_path get_new(gpu_Shape from, gpu_Shape into);

/* Checks that a path was cuda_ipc with no staging, or else staged at each end that is a GPU's. */
#define CHECK_PATH(path, is_direct, from, into) \
    check_path(path, is_direct, from, into, __FILE__, __LINE__)
void check_path(shunt_bulk_path path, bool is_direct, gpu_Memory from, gpu_Memory into,
                const char *file, int line);

const gpu_Facts *ask(const char *function);

/* A callback that keeps the status in the struct outcome at `arg`. */
void record_summary(shunt_call *call, shunt_status status, const gpu_Summary *reply, void *arg);
void record_read(shunt_status status, void *arg);

#endif
