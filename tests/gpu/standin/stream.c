/* Streams and events. Work runs as late as the driver's rules allow. */
#include <signal.h>

#include "internal.h"

enum work_kind {
    WORK_COPY,
    WORK_SET,
    WORK_WAIT_STREAM,
    WORK_WAIT_VALUE,
    WORK_CALL,
};

/* A stream's work up to a count. */
struct mark {
    CUstream stream;
    uint64_t count;
};

struct work {
    struct work *next;
    enum work_kind kind;
    CUdeviceptr to, from;
    size_t size;
    uint64_t to_id, from_id;            /* the buffers that were there when it was queued */
    CUcontext to_context, from_context; /* of a peer copy; else each is the stream's */
    void *snapshot;
    uint32_t value;
    struct mark mark;
    CUhostFn function;
    void *argument;
};

/* Never freed, since marks may outlive it. */
struct CUstream_st {
    CUstream next;
    CUcontext context;
    struct work *first, *last;
    uint64_t queued, finished, last_call;
    bool is_destroyed, was_queried;
};

struct CUevent_st {
    CUcontext context;
    struct mark mark;
    bool was_queried;
};

static CUstream streams;
static pthread_cond_t has_calls = PTHREAD_COND_INITIALIZER;

/* ---- Running work ---- */

static uint64_t buffer_at(CUdeviceptr address)
{
    const struct range *range = range_at(address, RANGE_BACKED);

    return range ? range->buffer_id : 0;
}

/* Does a copy or a set; or, with `is_trial`, only says whether it could. */
static bool transfer(const struct work *work, int device, bool is_trial)
{
    int writer = work->to_context ? work->to_context->device : device;
    int reader = work->from_context ? work->from_context->device : device;

    for (size_t done = 0, size; done < work->size; done += size) {
        size = work->size - done;

        uint8_t *to = resolve(work->to + done, &size, writer, true);
        const uint8_t *from =
            work->kind == WORK_COPY ? resolve(work->from + done, &size, reader, false) : to;
        if (!to || !from)
            return false;
        if (!is_trial && work->kind == WORK_COPY)
            memmove(to, from, size);
        else if (!is_trial)
            memset(to, (int)work->value, size);
    }
    return true;
}

static void finish_first(CUstream stream)
{
    struct work *work = stream->first;

    stream->first = work->next;
    stream->finished++;
    free(work->snapshot);
    free(work);
}

/* Runs work up to the mark. False if something is in the way, such as a host function. */
static bool advance(struct mark mark)
{
    while (mark.stream && mark.stream->finished < mark.count) {
        const struct work *work = mark.stream->first;

        if (machine.is_broken || work->kind == WORK_CALL ||
            (work->kind == WORK_WAIT_STREAM && !advance(work->mark)) ||
            (work->kind == WORK_WAIT_VALUE &&
             __atomic_load_n((uint32_t *)work->from, __ATOMIC_ACQUIRE) < work->value))
            return false;
        if (work->size &&
            (buffer_at(work->to) != work->to_id || buffer_at(work->from) != work->from_id ||
             !transfer(work, mark.stream->context->device, false)))
            die("a copy ran on memory that had been freed, unmapped or unpinned");
        finish_first(mark.stream);
    }
    return true;
}

static void pause_unlocked(void)
{
    pthread_mutex_unlock(&machine.lock);
    usleep(100);
    pthread_mutex_lock(&machine.lock);
}

static CUresult await(struct mark mark)
{
    while (!advance(mark)) {
        if (machine.is_broken)
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        pause_unlocked();
    }
    return CUDA_SUCCESS;
}

static CUresult query(struct mark mark, bool *was_queried)
{
    bool is_done = !mark.stream || mark.stream->finished >= mark.count;

    is_done = is_done || (*was_queried && advance(mark));
    *was_queried = true;
    return is_done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

/* Runs the stream's next host function, if what is before it can be finished. */
static bool call_next(CUstream stream)
{
    advance((struct mark){stream, stream->last_call});
    if (machine.is_broken || stream->first->kind != WORK_CALL)
        return false;

    const struct work *work = stream->first;
    pthread_mutex_unlock(&machine.lock);
    work->function(work->argument);
    pthread_mutex_lock(&machine.lock);
    finish_first(stream);
    return true;
}

/* One thread runs all host functions, so one that blocks holds up the others. */
static void *run_host_functions(void *unused)
{
    pthread_mutex_lock(&machine.lock);
    while (!machine.is_broken) {
        bool is_wanted = false, has_called = false;

        for (CUstream stream = streams; stream; stream = stream->next) {
            if (stream->finished < stream->last_call) {
                is_wanted = true;
                has_called |= call_next(stream);
            }
        }
        if (!is_wanted)
            pthread_cond_wait(&has_calls, &machine.lock);
        else if (!has_called)
            pause_unlocked();
    }
    pthread_mutex_unlock(&machine.lock);
    return unused;
}

static void start_thread(void)
{
    sigset_t all, previous;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    if (pthread_create(&thread, NULL, run_host_functions, NULL) != 0)
        die("cannot start a thread");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

/* ---- Streams ---- */

static CUstream stream_new(void)
{
    CUstream stream = zeroed(sizeof *stream);

    stream->next = streams;
    stream->context = current_context();
    streams = stream;
    return stream;
}

static CUstream choose(CUstream stream, const void *caller)
{
    CUcontext context = current_context();

    if (!stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
        forbid_to_shunt(caller, "Shunt used a default stream");
        if (!context->default_stream)
            context->default_stream = stream_new();
        return context->default_stream;
    }
    if (stream->is_destroyed)
        die("a stream was used after cuStreamDestroy");
    if (stream->context != context)
        forbid_to_shunt(caller, "Shunt used a stream while another context was current");
    return stream;
}

static struct mark end_of(CUstream stream)
{
    return (struct mark){stream, stream->queued};
}

static CUresult enqueue(CUstream stream, struct work given)
{
    if (!transfer(&given, stream->context->device, true)) {
        free(given.snapshot);
        return CUDA_ERROR_INVALID_VALUE;
    }

    struct work *work = zeroed(sizeof *work);
    *work = given;
    work->to_id = buffer_at(work->to);
    work->from_id = buffer_at(work->from);
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    stream->queued++;
    stream->was_queried = false;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    if (flags != CU_STREAM_NON_BLOCKING)
        forbid_to_shunt(CALLER, "Shunt made a stream that waits for the default stream");
    *stream = stream_new();
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    ENTER(NEED_CONTEXT);
    choose(stream, CALLER)->is_destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
    ENTER(NEED_CONTEXT);
    stream = choose(stream, CALLER);
    return query(end_of(stream), &stream->was_queried);
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER(NEED_CONTEXT);
    return await(end_of(choose(stream, CALLER)));
}

CUresult cuCtxSynchronize(void)
{
    CUresult result = CUDA_SUCCESS;

    ENTER(NEED_CONTEXT);
    forbid_to_shunt(CALLER, "Shunt synchronised a device");
    for (CUstream stream = streams; stream && result == CUDA_SUCCESS; stream = stream->next)
        if (stream->context == current_context())
            result = await(end_of(stream));
    return result;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    (void)flags;
    return enqueue(choose(stream, CALLER),
                   (struct work){.kind = WORK_WAIT_STREAM, .mark = event->mark});
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    if (flags != CU_STREAM_WAIT_VALUE_GEQ || !range_at(address, RANGE_ON_HOST))
        return CUDA_ERROR_NOT_SUPPORTED;
    return enqueue(choose(stream, CALLER),
                   (struct work){.kind = WORK_WAIT_VALUE, .from = address, .value = value});
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    ENTER(NEED_CONTEXT);
    stream = choose(stream, CALLER);
    pthread_once(&once, start_thread);
    pthread_cond_signal(&has_calls);
    stream->last_call = stream->queued + 1;
    return enqueue(stream,
                   (struct work){.kind = WORK_CALL, .function = function, .argument = argument});
}

/* ---- Events ---- */

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    (void)flags;
    *event = zeroed(sizeof **event);
    (*event)->context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER(NEED_INIT);
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    stream = choose(stream, CALLER);
    if (event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    event->mark = end_of(stream);
    event->was_queried = false;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    ENTER(NEED_CONTEXT);
    return query(event->mark, &event->was_queried);
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER(NEED_CONTEXT);
    return await(event->mark);
}

/* ---- Copies ---- */

static struct work copy_of(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return (struct work){.kind = WORK_COPY, .to = to, .from = from, .size = size};
}

static CUresult copy_on_default(CUdeviceptr to, CUdeviceptr from, size_t size, const void *caller)
{
    const unsigned on_device = RANGE_BACKED & ~RANGE_ON_HOST;
    struct work work = copy_of(to, from, size);
    CUstream stream = choose(NULL, caller);
    bool waits = !range_at(to, on_device);

    if (!waits && size && !range_at(from, on_device)) {
        work.snapshot = memcpy(zeroed(size), (const void *)from, size);
        work.from = (CUdeviceptr)work.snapshot;
    }

    CUresult result = enqueue(stream, work);
    return result == CUDA_SUCCESS && waits ? await(end_of(stream)) : result;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    ENTER(NEED_CONTEXT);
    return copy_on_default(to, from, size, CALLER);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size)
{
    ENTER(NEED_CONTEXT);
    return copy_on_default(to, (CUdeviceptr)from, size, CALLER);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size)
{
    ENTER(NEED_CONTEXT);
    return copy_on_default((CUdeviceptr)to, from, size, CALLER);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    ENTER(NEED_CONTEXT);
    return copy_on_default(to, from, size, CALLER);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    return enqueue(choose(stream, CALLER), copy_of(to, from, size));
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t size, CUstream stream)
{
    struct work work = copy_of(to, from, size);

    ENTER(NEED_CONTEXT);
    if (!to_context || !from_context)
        return CUDA_ERROR_INVALID_CONTEXT;
    work.to_context = to_context;
    work.from_context = from_context;
    return enqueue(choose(stream, CALLER), work);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t size)
{
    ENTER(NEED_CONTEXT);
    return enqueue(choose(NULL, CALLER),
                   (struct work){.kind = WORK_SET, .to = to, .size = size, .value = value});
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    return enqueue(choose(stream, CALLER),
                   (struct work){.kind = WORK_SET, .to = to, .size = size, .value = value});
}
