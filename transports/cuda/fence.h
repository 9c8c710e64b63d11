/*
 * Events of Shunt's own that follow the program's work as it is queued right now. Making one blocks
 * no thread, and makes none of the program's streams wait for another. Any thread.
 */
#ifndef CUDA_FENCE_H
#define CUDA_FENCE_H

#include "cuda/driver.h"

/* As the memory kind table's `capture_event`, `capture_default` and `release_event`. */
shunt_status fence_after_event(void *ready, shunt_device device, void **fence);
shunt_status fence_after_default_streams(const shunt_device *devices, size_t count, void **fence);
void fence_release(void *fence);

#endif
