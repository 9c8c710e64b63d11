/*
 * gpu-bench: calls that each carry 256 MiB from a client's GPU memory to a server's, in another
 * process, beside cuMemcpyDtoD of the same size. It fails if a byte is wrong, and if the
 * ratio of the medians is under the target. The stand-in has no speed, so there it prints none.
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
#define TARGET 0.9

enum {
    ROUNDS = 101,
    WARM_UPS = 5,
};

static bool is_standin;
static CUdeviceptr own; /* the client's second buffer, or the server's destination */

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
    must_cuda(cuMemAlloc(&own, SIZE));
}

/* ---- The server ---- */

static void check_bytes(uint8_t value)
{
    static uint8_t found[1 << 20];

    for (size_t at = 0; at < SIZE; at += sizeof found) {
        must_cuda(cuMemcpyDtoH(found, own + at, sizeof found));
        if (found[0] != value || memcmp(found, found + 1, sizeof found - 1) != 0)
            errx(1, "wrong bytes arrived");
    }
}

static void on_read(shunt_status status, void *rq)
{
    const gpu_Payload *payload = shunt_request_data(rq);

    must(status);
    if (payload->seed)
        check_bytes((uint8_t)payload->seed);
    gpu_Service_Put_reply(
        rq, &(gpu_Summary){.way = shunt_str_of(shunt_bulk_get_path(&payload->data).way)});
}

static void serve_put(shunt_request *rq, const gpu_Payload *payload, void *state)
{
    (void)state;
    shunt_request_set_data(rq, (void *)payload);
    must(shunt_bulk_read_start(&payload->data, 0, shunt_bulk_of((void *)own, SIZE), on_read, rq));
}

static _Noreturn void serve(const char *address, int ready)
{
    shunt_server *server;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    start_cuda();
    must(shunt_server_new(SHUNT_SERVER_OPTIONS(.wait = SHUNT_WAIT_SPIN), &server));
    must(gpu_Service_register(server, &(gpu_Service_handlers){.Put = serve_put}, NULL));
    must(shunt_server_set_delivery(server, "gpu.Service/Put", SHUNT_DELIVER_SIZES));
    must(shunt_server_listen(server, address));
    close(ready);
    must(shunt_server_run(server));
    _exit(0);
}

/* ---- The client ---- */

/* The server checks for bytes of `value`, unless that is 0. */
static shunt_time time_call(shunt_call *call, CUdeviceptr from, uint8_t value)
{
    gpu_Payload payload = {.data = shunt_bulk_of((void *)from, SIZE), .seed = value};
    const gpu_Summary *summary;
    shunt_time start = shunt_now();

    must(gpu_Service_Put(call, &payload, &summary));
    if (strcmp(summary->way.data, "cuda_ipc") != 0)
        errx(1, "the bytes went by %s; SHUNT_LOG=info says why", summary->way.data);
    return shunt_now() - start;
}

static shunt_time time_copy(CUdeviceptr from)
{
    shunt_time start = shunt_now();

    must_cuda(cuMemcpyDtoD(own, from, SIZE));
    must_cuda(cuStreamSynchronize(NULL)); /* the copy alone does not wait */
    return shunt_now() - start;
}

static int compare_times(const void *a, const void *b)
{
    shunt_time first = *(const shunt_time *)a, second = *(const shunt_time *)b;

    return (first > second) - (first < second);
}

static double median_gbytes_per_s(shunt_time times[ROUNDS])
{
    const size_t middle = ROUNDS / 2;

    qsort(times, ROUNDS, sizeof *times, compare_times);
    return (double)SIZE / (double)times[middle];
}

static bool measure(shunt_call *call, const char *memory, CUdeviceptr from, uint8_t value)
{
    shunt_time calls[ROUNDS], copies[ROUNDS];

    must_cuda(cuMemsetD8(from, value, SIZE));
    must_cuda(cuStreamSynchronize(NULL));
    time_call(call, from, value);
    if (is_standin) {
        printf("%s: the bytes arrived by cuda_ipc on the stand-in, which has no speed\n", memory);
        return true;
    }
    /* In blocks, since a GPU takes a while to switch from one process's context to another's. */
    for (int i = -WARM_UPS; i < ROUNDS; i++)
        copies[i < 0 ? 0 : i] = time_copy(from);
    for (int i = -WARM_UPS; i < ROUNDS; i++)
        calls[i < 0 ? 0 : i] = time_call(call, from, 0);

    double shunt = median_gbytes_per_s(calls), bare = median_gbytes_per_s(copies);
    printf("%s: Shunt %.1f GB/s, cuMemcpyDtoD %.1f GB/s, ratio %.3f (target %.1f)\n", memory, shunt,
           bare, shunt / bare, TARGET);
    return shunt / bare >= TARGET;
}

static bool run_client(const char *address)
{
    shunt_channel *channel;
    CUdeviceptr legacy;
    char name[100];
    void *vmm;

    start_cuda();
    must_cuda(cuDeviceGetName(name, sizeof name, 0));
    printf("256 MiB between two processes on %s\n", name);
    must_cuda(cuMemAlloc(&legacy, SIZE));
    must(shunt_mem_alloc(SHUNT_CUDA(0), SIZE, &vmm));
    must(shunt_connect(address, SHUNT_CHANNEL_OPTIONS(.wait = SHUNT_WAIT_SPIN), &channel));

    shunt_call *call = shunt_call_new(channel);
    if (!call)
        errx(1, "out of memory");

    bool is_met = measure(call, "cuMemAlloc", legacy, 1);
    is_met &= measure(call, "shunt_mem_alloc", (CUdeviceptr)vmm, 2);
    shunt_call_free(call);
    shunt_channel_close(channel);
    shunt_mem_free(vmm);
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
