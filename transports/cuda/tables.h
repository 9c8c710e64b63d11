/* The plugin's two tables. The context that both are given is an engine. */
#ifndef CUDA_TABLES_H
#define CUDA_TABLES_H

#include "support.h"

extern const shunt_memory_ops cuda_memory_ops;
extern const shunt_bulk_ops cuda_ipc_ops;

shunt_status cuda_describe(shunt_host *host, void *context, shunt_report *report);

#endif
