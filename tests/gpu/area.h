/*
 * Memory of each kind, filled and checked through the driver and not through Shunt. These leave no
 * context current, so Shunt always has to bring its own.
 */
#ifndef TESTS_GPU_AREA_H
#define TESTS_GPU_AREA_H

#include <cuda.h>

#include "depot.shunt.h"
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

/* A value somewhere inside an allocation, whose other bytes must stay as they are. */
struct area {
    gpu_Shape shape;
    uint8_t *base;
    size_t capacity;
    shunt_segment *segments;
    shunt_bulk bulk;
};

bool is_on_gpu(gpu_Memory memory);
struct area *area_new(gpu_Shape shape, uint64_t seed);
void area_fill(const struct area *area, uint64_t seed);
bool area_holds(const struct area *area, uint64_t seed);
void area_free(struct area *area);

/* Stands for a producer: `event` follows work that writes the area only once the gate is open. */
struct gate {
    CUevent event;
    CUstream stream;
    uint32_t *flag;
    struct area *source;
};

struct gate gate_new(const struct area *area, uint64_t seed);
void gate_open(const struct gate *gate);
void gate_free(struct gate *gate);

#endif
