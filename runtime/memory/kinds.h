/* The kinds of memory that plugins add, and telling them apart. Any thread. */
#ifndef MEMORY_KINDS_H
#define MEMORY_KINDS_H

#include <shunt/transport.h>

/* The transport that brings a kind, such as "cuda". NULL if there is no such kind. */
const char *memory_kind_name(uint32_t kind);

/* Loads it at first need. NULL, with the last error, if it cannot be had. */
const shunt_memory_ops *memory_kind(uint32_t kind);

/* NULL unless the program has loaded the kind's driver, and so may hold its memory. */
const shunt_memory_ops *memory_kind_in_use(uint32_t kind);

/* Asks the kinds in use about `data`. False for host memory. */
bool memory_classify(const void *data, shunt_allocation *allocation);

/* Straight after classifying: UNAVAILABLE, with the driver's reason, for SHUNT_DEVICE_UNKNOWN. */
shunt_status memory_check_known(const shunt_allocation *allocation);

/* Whether the CPU can read all of a value right now. */
bool memory_is_at_hand(const shunt_bulk *bulk);

/* The services for transports that need no worker. */
extern shunt_host host_for_any_thread;

#endif
