/* Copies between any kinds of memory in this process, which wait for the bytes. Any thread. */
#ifndef MEMORY_COPY_H
#define MEMORY_COPY_H

#include "memory/layout.h"

/* Fills `to` from `offset` in `from`. It waits for no event. */
shunt_status copy_layout(const struct layout *to, const struct layout *from, uint64_t offset);

/* The same for the program's values, after the GPU work that they follow. */
shunt_status copy_value(const shunt_bulk *to, const shunt_bulk *from, uint64_t offset);

#endif
