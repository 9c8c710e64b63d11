/* A timer that needs no worker: a thread that exists only while something is scheduled. */
#ifndef CUDA_IPC_EXPIRY_H
#define CUDA_IPC_EXPIRY_H

#include "cuda/driver.h"

/*
 * Has `expire` run at that monotonic time, unless it is due sooner. It returns when to run next, or
 * SHUNT_FOREVER. There is one timer, so it is always the same function. Any thread.
 */
void expiry_schedule(shunt_time (*expire)(void), shunt_time when);

#endif
