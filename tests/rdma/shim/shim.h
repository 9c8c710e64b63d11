/*
 * A shim over Soft-RoCE's verbs that imposes one NIC's limits, as its driver's source states them,
 * and counts what a program asks for. It is not hardware. A breach fails the call as the driver
 * would, or aborts where the driver might crash or do harm in silence.
 *
 * Preload libverbs-shim.so with VERBS_SHIM=mlx5, irdma or bnxt_re, or link it before libibverbs and
 * call shim_use(). Without either, the profile is "rxe", which only counts.
 *
 * What it cannot do:
 * - Soft-RoCE checks a window's access against the whole registration. The plugin knows that by the
 *   vendor id, which a profile hides, so under mlx5 a window opens more than its own bytes.
 * - A limit is never above Soft-RoCE's own, and those that firmware sets are typical values.
 * - Packets, timing, ordering on the bus and error events stay Soft-RoCE's.
 * - A queue is charged to RLIMIT_MEMLOCK by a registration of its size, which `rdma resource`
 * shows.
 * - A dma-buf is any file that can be mapped, from its file offset on, as the CUDA stand-in's are.
 *   Unlike a real one, it is charged to RLIMIT_MEMLOCK.
 * - Objects from the extended calls, such as ibv_create_cq_ex(), pass unchecked.
 */
#ifndef TESTS_RDMA_SHIM_H
#define TESTS_RDMA_SHIM_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    SHIM_DEVICES = 8, /* each has the number that its name ends with */
    SHIM_ECE_OPTIONS = 0x3000000f,
};

typedef _Atomic uint64_t shim_count;

/* A forked process starts with its parent's. */
struct shim_settings {
    /*
     * Binds and invalidations reach the device this much later, and so does what is posted behind
     * them. Lowering it releases those that wait.
     */
    _Atomic unsigned window_delay_ms;
    /* The rest are set before a device is opened. */
    bool is_infiniband; /* in ibv_query_port() alone: GIDs and addressing stay RoCE's */
    /*
     * The transport type. A client's QP is moved for it, as the kernel does there, and binding an
     * id to a port that TCP listens on aborts, since such a NIC takes the port away from TCP.
     */
    bool is_iwarp;
    unsigned gbps[SHIM_DEVICES]; /* 10, 25, 40, 50, 100, 200 or 400; 0 leaves it */
    uint32_t ece_options;        /* that an mlx5 QP supports; SHIM_ECE_OPTIONS at first */
};

struct shim_device_counts {
    shim_count reads, read_bytes;
    shim_count read_bytes_outstanding,
        most_read_bytes_outstanding; /* until a poll shows them done */
};

struct shim_ece_counts {
    shim_count queries, sets;            /* ibv_query_ece(), ibv_set_ece(), refused or not */
    shim_count sent, received;           /* rdma_set_local_ece(), rdma_get_remote_ece() */
    shim_count last_sent, last_received; /* their options */
    shim_count agreed_qps, last_agreed;  /* QPs that reached RTR with options set, and those */
};

/* Of calls that succeeded. A forked process starts from zero. */
struct shim_counts {
    shim_count registrations, dmabuf_registrations; /* the first includes the second */
    shim_count registrations_with[32];              /* see shim_registrations_with() */
    shim_count last_access, deregistrations;
    shim_count window_allocations, window_frees, binds, invalidations;
    shim_count sends, inline_sends, writes, reads, signalled, doorbells;
    shim_count delayed; /* requests that wait now for `window_delay_ms` */
    shim_count qps, cqs, srqs, refused_qps, cq_resizes;
    shim_count queue_bytes; /* charged now to RLIMIT_MEMLOCK */
    shim_count yields;      /* sched_yield() calls */
    struct shim_device_counts devices[SHIM_DEVICES];
    struct shim_ece_counts ece;
};

struct shim {
    struct shim_settings settings;
    struct shim_counts counts;
};

/* Chooses the profile, for this process and those that it forks, before any device is opened. */
void shim_use(const char *profile);

/* Of this process, if `pid` is 0, or of a forked relative that has begun to run. Shared memory. */
struct shim *shim_of(pid_t pid);

/* How many registrations had this one IBV_ACCESS_ flag. */
static inline uint64_t shim_registrations_with(const struct shim_counts *counts, unsigned flag)
{
    return counts->registrations_with[__builtin_ctz(flag)];
}

#endif
