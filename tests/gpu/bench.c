/*
 * gpu-bench: calls that each carry 256 MiB from a client's GPU memory to a server's, in another
 * process, beside one cuMemcpyDtoD of that size. The value is one range at both ends, or lies in
 * 16 KiB pages over 160 allocations, in another random order at each end. It fails if a byte is
 * wrong, and if a ratio of medians is under its target. The stand-in has no speed, so there none is
 * judged.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu_service.shunt.h"

#define SIZE ((size_t)256 << 20)
#define CONTIGUOUS_TARGET 0.95
#define PAGED_TARGET 0.8

enum {
    ROUNDS = 101,
    WARM_UPS = 5,
    PAGE = 16 << 10,
    PAGES = SIZE / PAGE,
    POOLS = 160,
    POOL_PAGES = 128, /* so the value takes four fifths of the pools' pages */
};

/* The first PAGES pages hold the value, also if it is one range. */
struct layout {
    size_t pool_count;
    shunt_segment pages[POOLS * POOL_PAGES];
};

static bool is_standin;

static shunt_wait_mode wait_mode(void)
{
    return is_standin ? SHUNT_WAIT_SLEEP : SHUNT_WAIT_SPIN;
}

static void must(shunt_status status)
{
    if (status != SHUNT_OK)
        errx(1, "%s: %s", shunt_status_name(status), shunt_last_error());
}

static void must_cuda(CUresult result)
{
    const char *name = "an unknown error";

    if (result == CUDA_SUCCESS)
        return;
    cuGetErrorName(result, &name);
    errx(1, "the CUDA driver gave %s", name);
}

static void start_cuda(void)
{
    CUcontext context;

    must_cuda(cuInit(0));
    must_cuda(cuDevicePrimaryCtxRetain(&context, 0));
    must_cuda(cuCtxSetCurrent(context));
}

static void *allocate(gpu_Memory memory, size_t size)
{
    CUdeviceptr legacy;
    void *vmm;

    if (memory == gpu_Memory_LEGACY) {
        must_cuda(cuMemAlloc(&legacy, size));
        return (void *)legacy;
    }
    must(shunt_mem_alloc(SHUNT_CUDA(0), size, &vmm));
    return vmm;
}

/* It lasts as long as the process, as a server's cache does. */
static void lay_out(struct layout *layout, gpu_Memory memory, size_t pool_count, unsigned seed)
{
    size_t pool_pages = pool_count == 1 ? PAGES : POOL_PAGES;

    layout->pool_count = pool_count;
    for (size_t pool = 0; pool < pool_count; pool++) {
        const char *base = allocate(memory, pool_pages * PAGE);

        for (size_t page = 0; page < pool_pages; page++) {
            size_t i = pool * pool_pages + page;
            size_t other = pool_count == 1 ? i : (size_t)rand_r(&seed) % (i + 1);

            layout->pages[i] = layout->pages[other];
            layout->pages[other] = (shunt_segment){base + page * PAGE, PAGE};
        }
    }
}

static shunt_bulk value_in(const struct layout *layout)
{
    return layout->pool_count == 1 ? shunt_bulk_of(layout->pages[0].data, SIZE)
                                   : shunt_bulk_of_segments(layout->pages, PAGES);
}

/* No two words of any values are the same, so a page in the wrong place shows. */
static const void *contents_of(size_t page, uint64_t seed)
{
    static uint64_t words[PAGE / sizeof(uint64_t)];

    for (size_t i = 0; i < PAGE / sizeof *words; i++)
        words[i] = seed * SIZE + page * PAGE + i;
    return words;
}

/* ---- The server ---- */

static struct layout own_range, own_pages;

static const struct layout *destination_of(const gpu_Payload *payload)
{
    return payload->shape && payload->shape->page ? &own_pages : &own_range;
}

static void check_bytes(const struct layout *layout, uint64_t seed)
{
    uint8_t found[PAGE];

    for (size_t i = 0; i < PAGES; i++) {
        must_cuda(cuMemcpyDtoH(found, (CUdeviceptr)layout->pages[i].data, PAGE));
        if (memcmp(found, contents_of(i, seed), PAGE) != 0)
            errx(1, "wrong bytes arrived in page %zu", i);
    }
}

static void on_read(shunt_status status, void *rq)
{
    const gpu_Payload *payload = shunt_request_data(rq);

    must(status);
    if (payload->seed)
        check_bytes(destination_of(payload), payload->seed);
    gpu_Service_Put_reply(
        rq, &(gpu_Summary){.way = shunt_str_of(shunt_bulk_get_path(&payload->data).way)});
}

static void serve_put(shunt_request *rq, const gpu_Payload *payload, void *state)
{
    (void)state;
    shunt_request_set_data(rq, (void *)payload);
    must(shunt_bulk_read_start(&payload->data, 0, value_in(destination_of(payload)), on_read, rq));
}

static _Noreturn void serve(const char *address, int ready)
{
    shunt_server *server;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    start_cuda();
    lay_out(&own_range, gpu_Memory_LEGACY, 1, 0);
    lay_out(&own_pages, gpu_Memory_LEGACY, POOLS, 1);
    must(shunt_server_new(SHUNT_SERVER_OPTIONS(.wait = wait_mode()), &server));
    must(gpu_Service_register(server, &(gpu_Service_handlers){.Put = serve_put}, NULL));
    must(shunt_server_set_delivery(server, "gpu.Service/Put", SHUNT_DELIVER_SIZES));
    must(shunt_server_listen(server, address));
    close(ready);
    must(shunt_server_run(server));
    _exit(0);
}

/* ---- The client ---- */

static void fill(const struct layout *layout, uint64_t seed)
{
    for (size_t i = 0; i < PAGES; i++)
        must_cuda(cuMemcpyHtoD((CUdeviceptr)layout->pages[i].data, contents_of(i, seed), PAGE));
    must_cuda(cuStreamSynchronize(NULL));
}

/* The server checks for the contents of `seed`, unless that is 0. */
static shunt_time time_call(shunt_call *call, const struct layout *from, uint64_t seed)
{
    gpu_Shape shape = {.page = from->pool_count > 1 ? PAGE : 0};
    gpu_Payload payload = {.data = value_in(from), .seed = seed, .shape = &shape};
    const gpu_Summary *summary;
    shunt_time start = shunt_now();

    must(gpu_Service_Put(call, &payload, &summary));
    if (strcmp(summary->way.data, "cuda_ipc") != 0)
        errx(1, "the bytes went by %s; SHUNT_LOG=info says why", summary->way.data);
    return shunt_now() - start;
}

static shunt_time time_copy(const void *to, const void *from)
{
    shunt_time start = shunt_now();

    must_cuda(cuMemcpyDtoD((CUdeviceptr)to, (CUdeviceptr)from, SIZE));
    must_cuda(cuStreamSynchronize(NULL)); /* the copy alone does not wait */
    return shunt_now() - start;
}

static int compare_times(const void *a, const void *b)
{
    shunt_time first = *(const shunt_time *)a, second = *(const shunt_time *)b;

    return (first > second) - (first < second);
}

static double median_gbytes_per_s(shunt_time *times, size_t count)
{
    const size_t middle = count / 2;

    qsort(times, count, sizeof *times, compare_times);
    return (double)SIZE / (double)times[middle];
}

/* The bare copy goes from `range` to `spare`. */
static bool measure(shunt_call *call, const char *name, const struct layout *from,
                    const void *range, const void *spare)
{
    static uint64_t seed;
    int rounds = is_standin ? 1 : ROUNDS, warm_ups = is_standin ? 0 : WARM_UPS;
    double target = from->pool_count > 1 ? PAGED_TARGET : CONTIGUOUS_TARGET;
    shunt_time calls[ROUNDS], copies[ROUNDS];

    fill(from, ++seed);
    time_call(call, from, seed);
    /* In blocks, since a GPU takes a while to switch from one process's context to another's. */
    for (int i = -warm_ups; i < rounds; i++)
        copies[i < 0 ? 0 : i] = time_copy(spare, range);
    for (int i = -warm_ups; i < rounds; i++)
        calls[i < 0 ? 0 : i] = time_call(call, from, 0);

    double shunt = median_gbytes_per_s(calls, (size_t)rounds);
    double bare = median_gbytes_per_s(copies, (size_t)rounds);
    const char *verdict = shunt / bare >= target ? "met" : "MISSED";
    printf("%s, %s: Shunt %.1f GB/s, cuMemcpyDtoD %.1f GB/s, ratio %.3f; target %.2f: %s\n", name,
           from->pool_count > 1 ? "paged" : "contiguous", shunt, bare, shunt / bare, target,
           is_standin ? "not judged on the stand-in" : verdict);
    return is_standin || shunt / bare >= target;
}

static bool measure_memory(shunt_call *call, const char *name, gpu_Memory memory, const void *spare)
{
    static struct layout range, pages;

    lay_out(&range, memory, 1, 0);
    lay_out(&pages, memory, POOLS, 2);

    bool is_met = measure(call, name, &range, range.pages[0].data, spare);
    return measure(call, name, &pages, range.pages[0].data, spare) && is_met;
}

static bool run_client(const char *address)
{
    shunt_channel *channel;
    char name[100];

    start_cuda();
    must_cuda(cuDeviceGetName(name, sizeof name, 0));
    printf("256 MiB between two processes on %s; paged is 16 KiB pages in %d allocations\n", name,
           POOLS);
    if (is_standin)
        puts("This is the stand-in and no GPU: the bytes are checked, but the figures mean "
             "nothing.");
    must(shunt_connect(address, SHUNT_CHANNEL_OPTIONS(.wait = wait_mode()), &channel));

    shunt_call *call = shunt_call_new(channel);
    if (!call)
        errx(1, "out of memory");

    const void *spare = allocate(gpu_Memory_LEGACY, SIZE);
    bool is_met = measure_memory(call, "cuMemAlloc", gpu_Memory_LEGACY, spare);
    is_met &= measure_memory(call, "shunt_mem_alloc", gpu_Memory_VMM, spare);
    shunt_call_free(call);
    shunt_channel_close(channel);
    return is_met;
}

int main(void)
{
    char address[64], byte;
    int ready[2];

    is_standin = dlsym(RTLD_DEFAULT, "standin_calls") != NULL;
    snprintf(address, sizeof address, "shm://unix:@shunt-gpu-bench-%d", (int)getpid());

    pid_t pid = pipe(ready) == 0 ? fork() : -1; /* before either starts CUDA */
    if (pid < 0)
        err(1, "cannot start the server");
    if (pid == 0)
        serve(address, ready[1]);
    close(ready[1]);

    bool is_met = read(ready[0], &byte, 1) == 0 && run_client(address);
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    return is_met ? EXIT_SUCCESS : EXIT_FAILURE;
}
