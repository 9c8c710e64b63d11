/* Keeps memory mapped until the kernels that may use it have finished. Any thread. */
#ifndef CUDA_RETIRE_H
#define CUDA_RETIRE_H

#include "cuda/driver.h"

/*
 * Runs `release` in the GPU's context, once all the work that has been queued there so far has
 * finished: at once, or on a thread of its own. It never waits. Use it only for memory that the
 * program has seen, since the driver then spoils a graph capture on a non-blocking stream.
 */
void retire(struct gpu *gpu, void (*release)(void *arg), void *arg);

/* Waits a few seconds at most for the GPU's retired memory to go. False if there was none. */
bool retire_wait(const struct gpu *gpu);

#endif
