#include "gpu/depot.h"

#define UNWRITTEN 999999 /* the seed of what a destination holds at first */

/* A server has one worker. */
static gpu_Facts facts;
static const void *last_view;

struct job {
    shunt_request *rq;
    const gpu_Parcel *parcel;
    struct area *area;
    struct job *previous; /* on a stream */
};

static struct job *job_new(shunt_request *rq, const gpu_Parcel *parcel)
{
    struct job *job = calloc(1, sizeof *job);

    CHECK(job);
    job->rq = rq;
    job->parcel = parcel;
    return job;
}

static void job_free(struct job *job)
{
    if (job->area)
        area_free(job->area);
    free(job);
}

static gpu_Receipt receipt_for(const gpu_Parcel *parcel)
{
    shunt_bulk_path path = shunt_bulk_get_path(&parcel->data);

    return (gpu_Receipt){.way = shunt_str_of(path.way),
                         .staged_by_sender = path.staged_by_sender,
                         .staged_by_receiver = path.staged_by_receiver};
}

static void start_read(struct job *job, shunt_bulk_read_fn fn)
{
    job->area = area_new(*job->parcel->shape, UNWRITTEN);
    facts.reading++;

    shunt_status status = shunt_bulk_read_start(&job->parcel->data, 0, job->area->bulk, fn, job);
    if (status != SHUNT_OK)
        fn(status, job);
}

static void end_read(const struct job *job, shunt_status status)
{
    facts.reading--;
    facts.failed_reads += status != SHUNT_OK;
    if (status == SHUNT_OK)
        CHECK(area_holds(job->area, job->parcel->seed));
}

/* The memory goes at once, so a copy that is still under way is caught. */
static void on_put_read(shunt_status status, void *arg)
{
    struct job *job = arg;
    gpu_Receipt receipt = receipt_for(job->parcel);

    end_read(job, status);
    if (status == SHUNT_OK)
        gpu_Depot_Put_reply(job->rq, &receipt);
    else
        shunt_request_fail(job->rq, status, "%s", shunt_last_error());
    job_free(job);
}

static void serve_put(shunt_request *rq, const gpu_Parcel *parcel, void *state)
{
    (void)state;
    start_read(job_new(rq, parcel), on_put_read);
}

static void serve_deliver(shunt_request *rq, const gpu_Parcel *parcel, void *state)
{
    gpu_Receipt receipt = receipt_for(parcel);

    (void)state;
    CHECK_EQUAL(parcel->data.size, parcel->shape->size);
    CHECK(pattern_matches(shunt_bytes_of(parcel->data.data, parcel->data.size), parcel->seed));
    gpu_Depot_Deliver_reply(rq, &receipt);
}

static void on_mapped(shunt_status status, const void *data, void *arg)
{
    struct job *job = arg;
    gpu_Receipt receipt = receipt_for(job->parcel);
    size_t size = job->parcel->data.size;

    if (status == SHUNT_OK) {
        shunt_bytes copy = pattern_new(UNWRITTEN, size);

        last_view = data;
        receipt.device = shunt_mem_device(data);
        CHECK_OK(shunt_mem_copy((void *)copy.data, data, size));
        CHECK(pattern_matches(copy, job->parcel->seed));
        pattern_free(copy);
        gpu_Depot_View_reply(job->rq, &receipt);
    } else {
        shunt_request_fail(job->rq, status, "%s", shunt_last_error());
    }
    job_free(job);
}

static void serve_view(shunt_request *rq, const gpu_Parcel *parcel, void *state)
{
    struct job *job = job_new(rq, parcel);
    shunt_status status = shunt_bulk_map_start(&parcel->data, on_mapped, job);

    (void)state;
    if (status != SHUNT_OK)
        on_mapped(status, NULL, job);
}

static void free_area(shunt_request *rq, void *area)
{
    (void)rq;
    shunt_mem_release(((struct area *)area)->base);
    area_free(area);
}

static void serve_get(shunt_request *rq, const gpu_Parcel *parcel, void *state)
{
    struct area *area = area_new(*parcel->shape, parcel->seed);

    (void)state;
    shunt_request_on_done(rq, free_area, area);
    gpu_Depot_Get_reply(rq, &(gpu_Parcel){.data = area->bulk, .seed = parcel->seed});
}

static void on_bounce_read(shunt_status status, void *arg)
{
    struct job *job = arg;

    CHECK_OK(status);
    end_read(job, status);
    CHECK_OK(gpu_Depot_Bounce_write(
        job->rq, &(gpu_Parcel){.data = job->area->bulk, .seed = job->parcel->seed}));
    shunt_request_resume(job->rq);
}

static void bounce_one(shunt_request *rq, const gpu_Parcel *parcel, void *unused)
{
    (void)unused;
    if (!parcel) {
        shunt_request_finish(rq);
        return;
    }

    struct job *job = job_new(rq, parcel);
    job->previous = shunt_request_data(rq);
    shunt_request_set_data(rq, job);
    shunt_request_pause(rq);
    start_read(job, on_bounce_read);
}

static void free_jobs(shunt_request *rq, void *unused)
{
    (void)unused;
    for (struct job *job = shunt_request_data(rq), *previous; job; job = previous) {
        previous = job->previous;
        job_free(job);
    }
}

static void serve_bounce(shunt_request *rq, void *state)
{
    (void)state;
    shunt_request_on_done(rq, free_jobs, NULL);
    gpu_Depot_Bounce_on_message(rq, bounce_one, NULL);
}

static void serve_ask(shunt_request *rq, const gpu_Question *question, void *state)
{
    (void)state;
    facts.has_view = last_view && shunt_mem_device(last_view) != SHUNT_HOST;
    facts.imports = (uint64_t)count_imports();
    facts.calls = (uint64_t)count_calls(question->function.data);
    gpu_Depot_Ask_reply(rq, &facts);
}

void depot_register(shunt_server *own)
{
    gpu_Depot_handlers handlers = {.Put = serve_put,
                                   .Deliver = serve_deliver,
                                   .View = serve_view,
                                   .Get = serve_get,
                                   .Bounce = serve_bounce,
                                   .Ask = serve_ask};

    CHECK_OK(gpu_Depot_register(own, &handlers, NULL));
    CHECK_OK(shunt_server_set_delivery(own, "gpu.Depot/Put", SHUNT_DELIVER_SIZES));
    CHECK_OK(shunt_server_set_delivery(own, "gpu.Depot/View", SHUNT_DELIVER_SIZES));
    CHECK_OK(shunt_server_set_delivery(own, "gpu.Depot/Bounce", SHUNT_DELIVER_SIZES));
}

/* ---- The client's side ---- */

static uint64_t last_seed;

void depot_begin(void (*prepare)(void))
{
    depot_begin_at(NULL, prepare);
}

void depot_begin_at(const char *address, void (*prepare)(void))
{
    server = server_start(&(struct server_spec){
        .address = address, .before_new = prepare, .before_run = depot_register});
    capture_own_log();
    client = client_open(server.address, NULL);
    shunt_call_set_delivery(client.call, SHUNT_DELIVER_SIZES);
}

shunt_bulk_path put(const struct area *from, uint64_t seed, gpu_Shape into)
{
    const gpu_Receipt *receipt;

    CHECK_OK(gpu_Depot_Put(
        client.call, &(gpu_Parcel){.data = from->bulk, .seed = seed, .shape = &into}, &receipt));
    return (shunt_bulk_path){.way = receipt->way.data,
                             .staged_by_sender = receipt->staged_by_sender,
                             .staged_by_receiver = receipt->staged_by_receiver};
}

shunt_bulk_path put_new(gpu_Shape from, gpu_Shape into)
{
    struct area *area = area_new(from, ++last_seed);
    shunt_bulk_path path = put(area, last_seed, into);

    shunt_mem_release(area->base);
    area_free(area);
    return path;
}

shunt_bulk_path get_new(gpu_Shape from, gpu_Shape into)
{
    struct area *area = area_new(into, UNWRITTEN);
    const gpu_Parcel *reply;

    CHECK_OK(
        gpu_Depot_Get(client.call, &(gpu_Parcel){.seed = ++last_seed, .shape = &from}, &reply));
    CHECK_OK(shunt_bulk_read(&reply->data, 0, area->bulk));
    CHECK(area_holds(area, last_seed));
    area_free(area);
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
        gpu_Depot_Ask(client.call, &(gpu_Question){.function = shunt_str_of(function)}, &reply));
    return reply;
}

void record_read(shunt_status status, void *arg)
{
    struct outcome *outcome = arg;

    outcome->status = status;
    outcome->ends++;
}

void record_receipt(shunt_call *call, shunt_status status, const gpu_Receipt *reply, void *arg)
{
    (void)call, (void)reply;
    record_read(status, arg);
}
