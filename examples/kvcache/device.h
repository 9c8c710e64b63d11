/*
 * Where the model runs. `client` and `server` link device_host.c, and `gpu_client` and `gpu_server`
 * link device_cuda.c. These functions exit on failure.
 */
#ifndef EXAMPLES_KVCACHE_DEVICE_H
#define EXAMPLES_KVCACHE_DEVICE_H

#include <shunt/shunt.h>

shunt_device device_open(void);
void device_close(void);

/* Starts to compute a layer. Gives the event that fires when the pages are filled, or NULL if they
 * are. */
void *device_compute(uint32_t prompt, size_t layer, shunt_bulk pages);

#endif
