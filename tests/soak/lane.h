/* The ways to set up a group: its transport, its credentials and its peers' programs. */
#ifndef SOAK_LANE_H
#define SOAK_LANE_H

#include <stdbool.h>

enum program {
    C_CALLBACKS,
    C_THREADS,
    PYTHON_BLOCKING,
    PYTHON_AIO,
    GRPCIO
};

enum feature {
    HAS_ROUTER = 1 << 0, /* between clients and servers */
    HAS_PSK = 1 << 1,
    HAS_CERTIFICATES = 1 << 2,
    HAS_BULK_BUDGET = 1 << 3, /* the steady server's fetched bulk counts against it */
    HAS_RAILS = 1 << 4        /* it runs in a guest, on two devices */
};

struct lane {
    const char *name;
    const char *setting, *reported; /* for SHUNT_LANES, and from shunt_request_lane() */
    const char *host;               /* NULL for a unix socket */
    unsigned features;
    enum program steady, victims; /* the replicas run the first */
};

enum {
    LANES = 14
};

extern const struct lane lanes[LANES];

#endif
