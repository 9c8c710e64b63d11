#include "cuda/retire.h"

#include <pthread.h>
#include <stdatomic.h>

#include "cuda/threads.h"

enum {
    PAUSE_US = 1000,
    WAIT_PAUSES = 5000,
};

struct retiree {
    struct retiree *next;
    struct gpu *gpu;
    CUevent idle; /* NULL until the context's work has been recorded */
    void (*release)(void *arg);
    void *arg;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct retiree *arrivals;
static bool has_thread;
static atomic_uint counts[GPUS_MAX];

/* A forked child has neither the thread nor CUDA. */
static void forget_retirees(void)
{
    pthread_mutex_init(&lock, NULL);
    arrivals = NULL;
    has_thread = false;
}

__attribute__((constructor)) static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, forget_retirees);
}

static CUresult record_context(struct retiree *retiree)
{
    CUevent event;
    CUresult result = driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);

    if (result != CUDA_SUCCESS)
        return result;
    result = driver.record_context(retiree->gpu->context, event);
    if (result == CUDA_SUCCESS)
        retiree->idle = event;
    else
        driver.cuEventDestroy(event);
    return result;
}

static bool asks_to_wait(CUresult result)
{
    return result == CUDA_ERROR_NOT_READY || result == CUDA_ERROR_OUT_OF_MEMORY ||
           result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

/*
 * The driver tells only of captures on blocking streams, so only those can be waited out. Only a
 * failed query or wait shows that the context runs no more work; a failed record does not.
 */
static bool may_be_in_use(struct retiree *retiree, bool may_block)
{
    CUstreamCaptureStatus capture;

    if (!retiree->idle) {
        if (driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) ==
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
            return true;
        if (driver.record_context && asks_to_wait(record_context(retiree)))
            return true;
    }
    if (retiree->idle)
        return asks_to_wait(driver.cuEventQuery(retiree->idle));
    return !may_block || asks_to_wait(driver.cuCtxSynchronize());
}

/* True if it has been released and freed. */
static bool try_release(struct retiree *retiree, bool may_block)
{
    struct gpu_scope scope;
    bool has_entered = gpu_enter(retiree->gpu, &scope) == SHUNT_OK;
    bool is_idle = !has_entered || !may_be_in_use(retiree, may_block);

    if (is_idle) {
        if (retiree->idle)
            driver.cuEventDestroy(retiree->idle);
        retiree->release(retiree->arg);
        counts[retiree->gpu->ordinal]--;
        free(retiree);
    }
    if (has_entered)
        gpu_leave(&scope);
    return is_idle;
}

/* Adds the arrivals to the thread's own list. False if that is empty, and the thread must end. */
static bool take_arrivals(struct retiree **waiting)
{
    pthread_mutex_lock(&lock);
    while (arrivals) {
        struct retiree *retiree = arrivals;

        arrivals = retiree->next;
        retiree->next = *waiting;
        *waiting = retiree;
    }
    has_thread = *waiting != NULL;
    pthread_mutex_unlock(&lock);
    return *waiting != NULL;
}

static void release_idle(struct retiree **link)
{
    while (*link && thread_enter_driver()) {
        struct retiree *next = (*link)->next;

        if (try_release(*link, true))
            *link = next;
        else
            link = &(*link)->next;
        thread_leave_driver();
    }
}

static void *release_when_idle(void *unused)
{
    struct retiree *waiting = NULL;

    pthread_setname_np(pthread_self(), "shunt-unmap");
    while (take_arrivals(&waiting)) {
        release_idle(&waiting);
        usleep(PAUSE_US);
    }
    return unused;
}

/* False if there is no thread. The next one to start takes the retiree. */
static bool hand_over(struct retiree *retiree)
{
    pthread_mutex_lock(&lock);
    retiree->next = arrivals;
    arrivals = retiree;

    bool is_taken = has_thread = has_thread || thread_start_detached(release_when_idle) == 0;
    pthread_mutex_unlock(&lock);
    return is_taken;
}

void retire(struct gpu *gpu, void (*release)(void *arg), void *arg)
{
    struct retiree *retiree = malloc(sizeof *retiree);

    if (retiree) {
        *retiree = (struct retiree){.gpu = gpu, .release = release, .arg = arg};
        counts[gpu->ordinal]++;
    }
    if (!retiree || (!try_release(retiree, false) && !hand_over(retiree)))
        process_host->log(SHUNT_LOG_WARN,
                          "freed memory of GPU %d stays mapped: this process is out of memory or "
                          "of threads",
                          gpu->ordinal);
}

bool retire_wait(const struct gpu *gpu)
{
    bool had_any = counts[gpu->ordinal] > 0;

    for (int i = 0; i < WAIT_PAUSES && counts[gpu->ordinal] > 0; i++)
        usleep(PAUSE_US);
    return had_any;
}
