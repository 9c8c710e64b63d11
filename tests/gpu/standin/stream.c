/* Streams and events. Work runs as late as the driver's rules allow. */
#include <signal.h>
#include <time.h>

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
    uint64_t not_before; /* in milliseconds */
    bool ends_call;      /* it is the last copy that some call queued */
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
    long copy_calls; /* that are unfinished */
    CUstreamCaptureStatus capture;
    bool is_blocking, is_destroyed, was_queried;
};

struct CUevent_st {
    CUcontext context;
    struct mark mark;
    bool was_queried;
};

static CUstream streams;
static pthread_cond_t has_calls = PTHREAD_COND_INITIALIZER;
static unsigned copy_delay;
static long deepest_queue;

void standin_delay_copies(unsigned milliseconds)
{
    pthread_mutex_lock(&machine.lock);
    copy_delay = milliseconds;
    pthread_mutex_unlock(&machine.lock);
}

long standin_deepest_queue(void)
{
    pthread_mutex_lock(&machine.lock);

    long depth = deepest_queue;
    pthread_mutex_unlock(&machine.lock);
    return depth;
}

/* ---- Running work ---- */

static uint64_t milliseconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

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
    stream->copy_calls -= work->ends_call;
    free(work->snapshot);
    free(work);
}

/* Runs work up to the mark. False if something is in the way, such as a host function. */
static bool advance(struct mark mark)
{
    while (mark.stream && mark.stream->finished < mark.count) {
        const struct work *work = mark.stream->first;

        if (machine.is_broken || work->kind == WORK_CALL ||
            (work->not_before && milliseconds_now() < work->not_before) ||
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

static CUstream stream_new(CUcontext context, bool is_blocking)
{
    CUstream stream = zeroed(sizeof *stream);

    stream->next = streams;
    stream->context = context;
    stream->is_blocking = is_blocking;
    streams = stream;
    return stream;
}

static CUstream per_thread_stream(CUcontext context)
{
    static _Thread_local CUstream own[2 * GPUS_MAX];
    size_t i = 0;

    while (own[i] && own[i]->context != context)
        i++;
    if (!own[i])
        own[i] = stream_new(context, true);
    return own[i];
}

static CUstream stream_named(CUstream stream)
{
    CUcontext context = current_context();

    if (stream == CU_STREAM_PER_THREAD)
        return per_thread_stream(context);
    if (stream && stream != CU_STREAM_LEGACY) {
        if (stream->is_destroyed)
            die("a stream was used after cuStreamDestroy");
        return stream;
    }
    if (!context->legacy_stream)
        context->legacy_stream = stream_new(context, false);
    return context->legacy_stream;
}

static bool is_legacy(CUstream stream)
{
    return stream == stream->context->legacy_stream;
}

static CUstream choose_for_event(CUstream stream, const void *caller)
{
    stream = stream_named(stream);
    if (is_legacy(stream))
        forbid_to_shunt(caller, "Shunt used the legacy stream, which serialises the blocking ones");
    if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE)
        forbid_to_shunt(caller, "Shunt used a stream that is capturing a graph");
    if (stream->context != current_context())
        forbid_to_shunt(caller, "Shunt used a stream while another context was current");
    return stream;
}

static CUstream choose(CUstream stream, const void *caller)
{
    stream = choose_for_event(stream, caller);
    if (stream->is_blocking)
        forbid_to_shunt(caller, "Shunt gave work to a stream that the legacy stream waits for");
    return stream;
}

static struct mark end_of(CUstream stream)
{
    return (struct mark){stream, stream->queued};
}

static void append(CUstream stream, struct work given)
{
    struct work *work = zeroed(sizeof *work);

    *work = given;
    work->to_id = buffer_at(work->to);
    work->from_id = buffer_at(work->from);
    if (work->kind == WORK_COPY && copy_delay)
        work->not_before = milliseconds_now() + copy_delay;
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    stream->queued++;
    stream->was_queried = false;
    stream->copy_calls += work->ends_call;
    if (stream->copy_calls > deepest_queue)
        deepest_queue = stream->copy_calls;
}

static void follow(CUstream stream, CUstream other)
{
    if (other && other->first)
        append(stream, (struct work){.kind = WORK_WAIT_STREAM, .mark = end_of(other)});
}

/* The legacy stream and the blocking ones wait for each other before each action. */
static void order_implicitly(CUstream stream)
{
    if (stream->is_blocking)
        follow(stream, stream->context->legacy_stream);
    for (CUstream other = is_legacy(stream) ? streams : NULL; other; other = other->next)
        if (other->is_blocking && other->context == stream->context)
            follow(stream, other);
}

static CUresult enqueue(CUstream stream, struct work work)
{
    if (!transfer(&work, stream->context->device, true)) {
        free(work.snapshot);
        return CUDA_ERROR_INVALID_VALUE;
    }
    order_implicitly(stream);
    append(stream, work);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    *stream = stream_new(current_context(), flags != CU_STREAM_NON_BLOCKING);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    ENTER(NEED_CONTEXT);
    choose_for_event(stream, CALLER)->is_destroyed = true;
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

/* ---- Captures, and whole contexts ---- */

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    ENTER(NEED_CONTEXT);
    (void)mode;
    stream = stream_named(stream);
    if (is_legacy(stream))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER(NEED_CONTEXT);
    stream = stream_named(stream);

    bool is_good = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    *graph = NULL;
    return is_good ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    ENTER(NEED_CONTEXT);
    stream = stream_named(stream);
    for (CUstream other = is_legacy(stream) ? streams : NULL; other; other = other->next)
        if (other->is_blocking && other->context == stream->context && other->capture)
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = stream->capture;
    return CUDA_SUCCESS;
}

static CUresult mark_context(CUcontext context, struct mark *mark)
{
    CUstream all = zeroed(sizeof *all);
    CUresult result = CUDA_SUCCESS;

    *all = (struct CUstream_st){.next = streams, .context = context, .is_destroyed = true};
    for (CUstream stream = streams; stream; stream = stream->next) {
        if (stream->context != context)
            continue;
        follow(all, stream);
        if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE) {
            stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        }
    }
    streams = all;
    *mark = end_of(all);
    return result;
}

CUresult cuCtxSynchronize(void)
{
    struct mark mark;

    ENTER(NEED_CONTEXT);
    if (machine.version >= 12050 && !must_fail("cuCtxRecordEvent"))
        forbid_to_shunt(CALLER, "Shunt synchronised a device");

    CUresult result = mark_context(current_context(), &mark);
    return result == CUDA_SUCCESS ? await(mark) : result;
}

#if CUDA_VERSION < 12050
__attribute__((visibility("default"))) CUresult cuCtxRecordEvent(CUcontext context, CUevent event);
#endif

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    ENTER(NEED_DRIVER);
    need_version(12050);
    if (event->context != context)
        return CUDA_ERROR_INVALID_HANDLE;
    event->was_queried = false;
    return mark_context(context, &event->mark);
}

/* ---- Waits and host functions ---- */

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
    enqueue(stream, (struct work){.kind = WORK_CALL, .function = function, .argument = argument});
    stream->last_call = stream->queued;
    return CUDA_SUCCESS;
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
    stream = choose_for_event(stream, CALLER);
    if (event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    order_implicitly(stream);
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
    return (struct work){
        .kind = WORK_COPY, .to = to, .from = from, .size = size, .ends_call = true};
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

#if CUDA_VERSION >= 12080
static CUresult check_batch(const CUdeviceptr *to, const CUdeviceptr *from, const size_t *sizes,
                            size_t count, CUstream stream)
{
    for (size_t i = 0; i < count; i++) {
        struct work work = copy_of(to[i], from[i], sizes[i]);

        if (machine.has_host_aliases &&
            (range_at(to[i], RANGE_REGISTERED) || range_at(from[i], RANGE_REGISTERED)))
            die("a batch named registered memory by an address that the GPU does not have");
        if (!sizes[i] || !transfer(&work, stream->context->device, true) ||
            !has_peer_access(stream->context, to[i]) || !has_peer_access(stream->context, from[i]))
            return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

/* It takes one set of attributes only. */
static CUresult copy_batch(const CUdeviceptr *to, const CUdeviceptr *from, const size_t *sizes,
                           size_t count, const CUmemcpyAttributes *attributes, const size_t *starts,
                           size_t attribute_count, CUstream stream)
{
    if (!count || attribute_count != 1 || starts[0] != 0 || is_legacy(stream) ||
        attributes->srcAccessOrder != CU_MEMCPY_SRC_ACCESS_ORDER_STREAM)
        return CUDA_ERROR_INVALID_VALUE;

    CUresult result = check_batch(to, from, sizes, count, stream);
    while (result == CUDA_SUCCESS && count-- > 0) {
        struct work work = copy_of(to[count], from[count], sizes[count]);

        work.ends_call = count == 0;
        result = enqueue(stream, work);
    }
    return result;
}

#undef cuMemcpyBatchAsync
#pragma GCC visibility push(default)
CUresult cuMemcpyBatchAsync(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attributes, size_t *starts, size_t attribute_count,
                            size_t *failed, CUstream stream);
#pragma GCC visibility pop

CUresult cuMemcpyBatchAsync(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attributes, size_t *starts, size_t attribute_count,
                            size_t *failed, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    need_version(12080);
    *failed = SIZE_MAX;
    return copy_batch(to, from, sizes, count, attributes, starts, attribute_count,
                      choose(stream, CALLER));
}
#endif

#if CUDA_VERSION >= 13000
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                               CUmemcpyAttributes *attributes, size_t *starts,
                               size_t attribute_count, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    need_version(13000);
    return copy_batch(to, from, sizes, count, attributes, starts, attribute_count,
                      choose(stream, CALLER));
}
#endif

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
