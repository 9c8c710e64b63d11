#include "gpu/gpu_service.h"

#define UNWRITTEN 999999 /* the seed of what a destination holds at first */

/* A server has one worker. */
static gpu_Facts facts;
static const void *last_view;

struct job {
    shunt_request *rq;
    const gpu_Payload *payload;
    struct test_memory *mem;
    struct job *previous; /* on a stream */
};

static struct job *job_new(shunt_request *rq, const gpu_Payload *payload)
{
    struct job *job = calloc(1, sizeof *job);

    CHECK(job);
    job->rq = rq;
    job->payload = payload;
    return job;
}

static void job_free(struct job *job)
{
    if (job->mem)
        test_memory_free(job->mem);
    free(job);
}

static gpu_Summary summary_for(const gpu_Payload *payload)
{
    shunt_bulk_path path = shunt_bulk_get_path(&payload->data);

    return (gpu_Summary){.way = shunt_str_of(path.way),
                         .staged_by_sender = path.staged_by_sender,
                         .staged_by_receiver = path.staged_by_receiver};
}

static void start_read(struct job *job, shunt_bulk_read_fn fn)
{
    job->mem = test_memory_new(*job->payload->shape, UNWRITTEN);
    facts.reading++;

    shunt_status status = shunt_bulk_read_start(&job->payload->data, 0, job->mem->bulk, fn, job);
    if (status != SHUNT_OK)
        fn(status, job);
}

static void end_read(const struct job *job, shunt_status status)
{
    facts.reading--;
    facts.failed_reads += status != SHUNT_OK;
    if (status == SHUNT_OK)
        CHECK(test_memory_holds(job->mem, job->payload->seed));
}

/* The memory goes at once, so a copy that is still under way is caught. */
static void on_put_read(shunt_status status, void *arg)
{
    struct job *job = arg;
    gpu_Summary summary = summary_for(job->payload);

    end_read(job, status);
    if (status == SHUNT_OK)
        gpu_Service_Put_reply(job->rq, &summary);
    else
        shunt_request_fail(job->rq, status, "%s", shunt_last_error());
    job_free(job);
}

static void serve_put(shunt_request *rq, const gpu_Payload *payload, void *state)
{
    (void)state;
    start_read(job_new(rq, payload), on_put_read);
}

static void serve_deliver(shunt_request *rq, const gpu_Payload *payload, void *state)
{
    gpu_Summary summary = summary_for(payload);

    (void)state;
    CHECK_EQUAL(payload->data.size, payload->shape->size);
    CHECK(pattern_matches(shunt_bytes_of(payload->data.data, payload->data.size), payload->seed));
    gpu_Service_Deliver_reply(rq, &summary);
}

static void on_mapped(shunt_status status, const void *data, void *arg)
{
    struct job *job = arg;
    gpu_Summary summary = summary_for(job->payload);
    size_t size = job->payload->data.size;

    if (status == SHUNT_OK) {
        shunt_bytes copy = pattern_new(UNWRITTEN, size);

        last_view = data;
        summary.device = shunt_mem_device(data);
        CHECK_OK(shunt_mem_copy((void *)copy.data, data, size));
        CHECK(pattern_matches(copy, job->payload->seed));
        pattern_free(copy);
        gpu_Service_View_reply(job->rq, &summary);
    } else {
        shunt_request_fail(job->rq, status, "%s", shunt_last_error());
    }
    job_free(job);
}

static void serve_view(shunt_request *rq, const gpu_Payload *payload, void *state)
{
    struct job *job = job_new(rq, payload);
    shunt_status status = shunt_bulk_map_start(&payload->data, on_mapped, job);

    (void)state;
    if (status != SHUNT_OK)
        on_mapped(status, NULL, job);
}

static void free_mem(shunt_request *rq, void *mem)
{
    (void)rq;
    shunt_mem_release(((struct test_memory *)mem)->base);
    test_memory_free(mem);
}

static void serve_get(shunt_request *rq, const gpu_Payload *payload, void *state)
{
    struct test_memory *mem = test_memory_new(*payload->shape, payload->seed);

    (void)state;
    shunt_request_on_done(rq, free_mem, mem);
    gpu_Service_Get_reply(rq, &(gpu_Payload){.data = mem->bulk, .seed = payload->seed});
}

static void on_echo_stream_read(shunt_status status, void *arg)
{
    struct job *job = arg;

    CHECK_OK(status);
    end_read(job, status);
    CHECK_OK(gpu_Service_EchoStream_write(
        job->rq, &(gpu_Payload){.data = job->mem->bulk, .seed = job->payload->seed}));
    shunt_request_resume(job->rq);
}

static void echo_stream_one(shunt_request *rq, const gpu_Payload *payload, void *unused)
{
    (void)unused;
    if (!payload) {
        shunt_request_finish(rq);
        return;
    }

    struct job *job = job_new(rq, payload);
    job->previous = shunt_request_data(rq);
    shunt_request_set_data(rq, job);
    shunt_request_pause(rq);
    start_read(job, on_echo_stream_read);
}

static void free_jobs(shunt_request *rq, void *unused)
{
    (void)unused;
    for (struct job *job = shunt_request_data(rq), *previous; job; job = previous) {
        previous = job->previous;
        job_free(job);
    }
}

static void serve_echo_stream(shunt_request *rq, void *state)
{
    (void)state;
    shunt_request_on_done(rq, free_jobs, NULL);
    gpu_Service_EchoStream_on_message(rq, echo_stream_one, NULL);
}

static void serve_ask(shunt_request *rq, const gpu_Question *question, void *state)
{
    (void)state;
    facts.has_view = last_view && shunt_mem_device(last_view) != SHUNT_HOST;
    facts.imports = (uint64_t)count_imports();
    facts.calls = (uint64_t)count_calls(question->function.data);
    gpu_Service_Ask_reply(rq, &facts);
}

void gpu_service_register(shunt_server *own)
{
    gpu_Service_handlers handlers = {.Put = serve_put,
                                     .Deliver = serve_deliver,
                                     .View = serve_view,
                                     .Get = serve_get,
                                     .EchoStream = serve_echo_stream,
                                     .Ask = serve_ask};

    CHECK_OK(gpu_Service_register(own, &handlers, NULL));
    CHECK_OK(shunt_server_set_delivery(own, "gpu.Service/Put", SHUNT_DELIVER_SIZES));
    CHECK_OK(shunt_server_set_delivery(own, "gpu.Service/View", SHUNT_DELIVER_SIZES));
    CHECK_OK(shunt_server_set_delivery(own, "gpu.Service/EchoStream", SHUNT_DELIVER_SIZES));
}

/* ---- The client's side ---- */

static uint64_t last_seed;

void gpu_service_begin(void (*prepare)(void))
{
    gpu_service_begin_at(NULL, prepare);
}

void gpu_service_begin_at(const char *address, void (*prepare)(void))
{
    server = server_start(&(struct server_spec){
        .address = address, .before_new = prepare, .before_run = gpu_service_register});
    capture_own_log();
    client = client_open(server.address, NULL);
    shunt_call_set_delivery(client.call, SHUNT_DELIVER_SIZES);
}

shunt_bulk_path put(const struct test_memory *from, uint64_t seed, gpu_Shape into)
{
    const gpu_Summary *summary;

    CHECK_OK(gpu_Service_Put(
        client.call, &(gpu_Payload){.data = from->bulk, .seed = seed, .shape = &into}, &summary));
    return (shunt_bulk_path){.way = summary->way.data,
                             .staged_by_sender = summary->staged_by_sender,
                             .staged_by_receiver = summary->staged_by_receiver};
}

shunt_bulk_path put_new(gpu_Shape from, gpu_Shape into)
{
    struct test_memory *mem = test_memory_new(from, ++last_seed);
    shunt_bulk_path path = put(mem, last_seed, into);

    shunt_mem_release(mem->base);
    test_memory_free(mem);
    return path;
}

shunt_bulk_path get_new(gpu_Shape from, gpu_Shape into)
{
    struct test_memory *mem = test_memory_new(into, UNWRITTEN);
    const gpu_Payload *reply;

    CHECK_OK(
        gpu_Service_Get(client.call, &(gpu_Payload){.seed = ++last_seed, .shape = &from}, &reply));
    CHECK_OK(shunt_bulk_read(&reply->data, 0, mem->bulk));
    CHECK(test_memory_holds(mem, last_seed));
    test_memory_free(mem);
    return shunt_bulk_get_path(&reply->data);
}

void check_path(shunt_bulk_path path, bool is_direct, gpu_Memory from, gpu_Memory into,
                const char *file, int line)
{
    if ((strcmp(path.way, "cuda_ipc") == 0) != is_direct || !path.way[0] ||
        path.staged_by_sender != (!is_direct && is_on_gpu(from)) ||
        path.staged_by_receiver != (!is_direct && is_on_gpu(into)))
        test_fail(file, line, "memory %d came to memory %d by \"%s\", staged %d and %d\n%s", from,
                  into, path.way, path.staged_by_sender, path.staged_by_receiver,
                  client_explain(&client));
    test_passed_check(file, line);
}

const gpu_Facts *ask(const char *function)
{
    const gpu_Facts *reply;

    CHECK_OK(
        gpu_Service_Ask(client.call, &(gpu_Question){.function = shunt_str_of(function)}, &reply));
    return reply;
}

void record_read(shunt_status status, void *arg)
{
    struct outcome *outcome = arg;

    outcome->status = status;
    outcome->ends++;
}

void record_summary(shunt_call *call, shunt_status status, const gpu_Summary *reply, void *arg)
{
    (void)call, (void)reply;
    record_read(status, arg);
}
