/*
 * A strict stand-in for NVIDIA's libcuda.so.1, for tests on a machine with no GPU. It is never
 * installed, and says nothing about speed. `make cuda-standin` builds it; a program gets it through
 * LD_LIBRARY_PATH=build/tests/gpu/standin, or by linking it.
 *
 * - Device pointers fault when the CPU touches them, and their addresses are reused after a free.
 * - Work is deferred until its stream or a later event is waited for, is queried twice, or has a
 *   host function behind it. Of the "synchronous" calls only a copy to the host waits.
 * - Blocking and per-thread streams are ordered with the legacy stream, and others are not.
 * - The copies of a batch run last first.
 * - Waiting for or recording a whole context invalidates its streams' captures. No graph is made.
 * - Calls need cuInit(), and most need a current context. A child forked after it has no CUDA.
 * - A copy reaches VMM memory only from a GPU that has been given access, unless it is a peer copy.
 *   A copy or a set into a read-only mapping is refused.
 * - Legacy handles work between processes, but not within one, nor across PID namespaces.
 * - It aborts if work runs on memory that has been freed or unmapped. It also does if libshunt or a
 *   plugin uses the legacy stream or one that is capturing, puts more than an event on a blocking
 *   stream, or synchronises a context that it could record.
 *
 * cuInit() reads these:
 *
 *   STANDIN_CUDA_GPUS=PCI[=UUID],...
 *                               The machine's GPUs; by default "0000:3b:00.0,0000:5e:00.0". A UUID
 *                               is 32 hex digits, or follows from the address. Memory of a GPU
 *                               that is not listed cannot be opened.
 *   CUDA_VISIBLE_DEVICES=1,0    Selects and orders them, by number.
 *   STANDIN_CUDA_ACCESSIBLE=1   Device memory is ordinary pages, still classified as the device's,
 *                               so that ibv_reg_mr() takes it as it would with nvidia_peermem.
 *   STANDIN_CUDA_DMABUF=1       The GPUs offer dma-buf. It is only a memfd, at the range's offset.
 *   STANDIN_CUDA_ORDERED=1      RDMA writes need no flush. By default they do, and it is offered.
 *   STANDIN_CUDA_NO_PEERS=1     No GPU can reach another's memory.
 *   STANDIN_CUDA_FABRIC=FOLDER  The GPUs offer fabric handles, backed by files there. Using one
 *                               takes /dev/nvidia-caps-imex-channels/channel0. If the folder is
 *                               missing, cuMemCreate() refuses them.
 *   STANDIN_CUDA_ONE_ID=1       All mappings in a reservation have its buffer id.
 *   STANDIN_CUDA_VERSION=12080  The driver's version. A call to a later function aborts.
 *   STANDIN_CUDA_HOST_ALIASES=1 Registered host memory has another address on the GPU, so a batch
 *                               that names it aborts.
 *   STANDIN_CUDA_FAIL=NAME,...  These functions, such as cuIpcOpenMemHandle, always fail.
 *
 * The functions below are its own. Find them with dlsym(): the real driver lacks them.
 */
#ifndef TESTS_GPU_STANDIN_H
#define TESTS_GPU_STANDIN_H

#include <stdint.h>

/* What a CUipcMemHandle begins with. It is opened as /proc/PID/fd/FD. */
struct legacy_handle {
    uint64_t pid_namespace, inode, base, buffer_id;
    int32_t pid, fd;
};

/* How often a function, such as "cuFlushGPUDirectRDMAWrites", has been called. */
long standin_calls(const char *name);

/* How many mappings of other processes' memory are open. */
long standin_imports(void);

/* Replaces the list of STANDIN_CUDA_FAIL. */
void standin_fail(const char *names);

/* Later copies end no sooner than so long after they were queued. */
void standin_delay_copies(unsigned milliseconds);

/* The most copy calls that one stream has had unfinished. */
long standin_deepest_queue(void);

/* As after a kernel's illegal access: all later work fails, and no host function runs. */
void standin_break(void);

#endif
