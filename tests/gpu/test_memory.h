/*
 * Memory of each kind, filled and checked through the driver and not through Shunt. These leave no
 * context current, so Shunt always has to bring its own.
 */
#ifndef TESTS_GPU_TEST_MEMORY_H
#define TESTS_GPU_TEST_MEMORY_H

#include <cuda.h>
#include <dlfcn.h>

#include "gpu/standin/standin.h"
#include "gpu_service.shunt.h"
#include "support/fixture.h"

#define CHECK_CUDA(call) CHECK_EQUAL(call, CUDA_SUCCESS)

/* Starts the driver, after which the process can start no server. */
void context_push(uint32_t gpu);
void context_pop(void);
void need_gpus(int count);

bool is_standin(void);
/* Skips the test on a real driver, which cannot be made to do `what`. */
void need_standin(const char *what);
/* Both give 0 on a real driver. */
long count_calls(const char *function);
long count_imports(void);

/* The stand-in's function of that name, without its prefix. Call need_standin() first. */
#define STANDIN(name) ((__typeof__(standin_##name) *)dlsym(RTLD_DEFAULT, "standin_" #name))

/* A value somewhere inside an allocation, whose other bytes must stay as they are. */
struct test_memory {
    gpu_Shape shape;
    uint8_t *base;
    size_t capacity;
    shunt_segment *segments;
    shunt_bulk bulk;
    bool is_pooled;
};

bool is_on_gpu(gpu_Memory memory);
struct test_memory *test_memory_new(gpu_Shape shape, uint64_t seed);
/* From cuMemAllocAsync, in place of the shape's LEGACY. */
struct test_memory *test_memory_new_pooled(gpu_Shape shape, uint64_t seed);
void test_memory_fill(const struct test_memory *mem, uint64_t seed);
bool test_memory_holds(const struct test_memory *mem, uint64_t seed);
void test_memory_free(struct test_memory *mem);

/* Stands for a producer: `event` follows work that writes the memory only once the gate is open. */
struct gate {
    CUevent event;
    CUstream stream;
    uint32_t gpu;
    bool owns_stream;
    uint32_t *flag;
    struct test_memory *source;
};

struct gate gate_new(const struct test_memory *mem, uint64_t seed);
/* The same on a stream of the caller's, which may be a default one, in the context of `gpu`. */
struct gate gate_new_on(CUstream stream, uint32_t gpu, const struct test_memory *mem,
                        uint64_t seed);
void gate_open(const struct gate *gate);
void gate_free(struct gate *gate);

#endif
