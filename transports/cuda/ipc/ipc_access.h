/* Whether one process can read another's GPU memory, and how. It asks the driver nothing. */
#ifndef CUDA_IPC_IPC_ACCESS_H
#define CUDA_IPC_IPC_ACCESS_H

#include <shunt/transport.h>

/* These cross the wire. Where several would do, the lowest is best. */
enum way {
    WAY_NONE = 0,
    WAY_POINTER = 1,
    WAY_LEGACY = 2,
    WAY_DESCRIPTOR = 3,
    WAY_FABRIC = 4,
};

#define WAY_BIT(way) (1U << (way))

struct end_facts {
    bool shares; /* its SHUNT_SHARE_MEMORY admits the other end */
    bool has_fabric_attribute;
    bool has_imex_channel;
};

struct ipc_facts {
    bool is_same_process;
    shunt_match host, pid_namespace;
    bool passes_descriptors;
    struct end_facts sender, receiver;
    unsigned handles; /* a WAY_BIT for each kind of handle that the memory has */
    unsigned failed;  /* and for each that the receiver has lately failed to open */
};

/* With WAY_NONE, `*why` is a static reason. */
enum way ipc_access_way(const struct ipc_facts *facts, const char **why);

/* Such as "a legacy handle". */
const char *way_name(enum way way);

#endif
