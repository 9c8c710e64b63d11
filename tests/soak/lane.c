#include "soak/lane.h"

#include <stddef.h>

#define LOOPBACK "127.0.0.1"
#define ROUTED "10.2.0.2"

const struct lane lanes[LANES] = {
    {"shm", "shm", "shm", LOOPBACK, .features = HAS_BULK_BUDGET},
    {"unix", "tcp", "unix", NULL, .features = HAS_BULK_BUDGET},
    {"tcp", "tcp", "tcp", ROUTED, .features = HAS_BULK_BUDGET | HAS_ROUTER},
    {"tls", "tcp", "tcp", ROUTED, .features = HAS_BULK_BUDGET | HAS_ROUTER | HAS_PSK},
    {"mtls", "tcp", "tcp", LOOPBACK, .features = HAS_BULK_BUDGET | HAS_CERTIFICATES},
    {"grpc", "grpc", "grpc", ROUTED, .features = HAS_ROUTER},
    {"grpc-mtls", "grpc", "grpc", LOOPBACK, .features = HAS_CERTIFICATES},
    {"grpcio", "tcp,grpc", "tcp", LOOPBACK, 0, C_CALLBACKS, GRPCIO},
    {"pool-shm", "shm", "shm", LOOPBACK, HAS_BULK_BUDGET, C_THREADS, C_THREADS},
    {"pool-tcp", "tcp", "tcp", ROUTED, HAS_BULK_BUDGET | HAS_ROUTER, C_THREADS, C_THREADS},
    {"pool-grpc", "grpc", "grpc", LOOPBACK, 0, C_THREADS, C_THREADS},
    {"python", "shm", "shm", LOOPBACK, 0, PYTHON_BLOCKING, PYTHON_AIO},
    {"aio", "tcp", "tcp", LOOPBACK, 0, PYTHON_AIO, PYTHON_BLOCKING},
    {"rdma", "rdma", "rdma", "10.77.0.1", .features = HAS_BULK_BUDGET | HAS_RAILS},
};
