#include "cuda/engine.h"
#include "cuda/tables.h"

const shunt_transport shunt_plugin = {
    .size = sizeof shunt_plugin,
    .abi = SHUNT_TRANSPORT_ABI,
    .name = "cuda",
    .open = engine_open,
    .close = engine_close,
    .bulk = &cuda_ipc_ops,
    .memory = &cuda_memory_ops,
    .describe = cuda_describe,
};
