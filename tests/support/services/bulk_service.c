/* The unary handlers of bulk_service.proto. */
#include "support/services/bulk_service.h"

#include <malloc.h>
#include <stdio.h>

static _Atomic unsigned own_jobs;

static void free_job(shunt_request *rq, void *arg)
{
    struct bulk_service_job *job = arg;

    (void)rq;
    CHECK(!job->reader.is_reading && job->sink.reading == 0);
    test_buffer_free(&job->buffer);
    stream_sender_free(&job->sender);
    if (job->vast)
        vast_free(job->vast);
    shunt_channel_close(job->onward);
    free(job);
    if (shared_counts->trims_heap)
        malloc_trim(0);
    own_jobs--;
    shared_counts->live--;
}

struct bulk_service_job *bulk_service_job_new(shunt_request *rq)
{
    struct bulk_service_job *job = calloc(1, sizeof *job);

    CHECK(job);
    job->rq = rq;
    shunt_request_on_done(rq, free_job, job);
    own_jobs++;
    shared_counts->live++;
    shared_counts->arrived++;
    return job;
}

static struct bulk_service_job *job_for(shunt_request *rq, const bulk_Load *load)
{
    struct bulk_service_job *job = bulk_service_job_new(rq);

    job->load = load;
    job->order = load->order ? load->order : &bulk_Order_defaults;
    return job;
}

static void run(void *(*work)(void *job), struct bulk_service_job *job, bool on_thread)
{
    if (on_thread)
        test_service_start_thread(work, job);
    else
        work(job);
}

static bool delivers_sizes(const void *state)
{
    return *(const shunt_delivery *)state == SHUNT_DELIVER_SIZES;
}

/* ---- Echoes ---- */

static void *send_echo(void *arg)
{
    struct bulk_service_job *job = arg;

    bulk_Service_Echo_reply(job->rq, job->load);
    return NULL;
}

static void echo(shunt_request *rq, const bulk_Load *load, void *state)
{
    struct bulk_service_job *job = job_for(rq, load);

    (void)state;
    run(send_echo, job, job->order->on_thread);
}

static void echo_plain(shunt_request *rq, const bulk_Plain *load, void *state)
{
    (void)state;
    bulk_service_job_new(rq);
    bulk_Service_EchoPlain_reply(rq, load);
}

static void echo_partial(shunt_request *rq, const bulk_Partial *load, void *state)
{
    (void)state;
    bulk_service_job_new(rq);
    bulk_Service_EchoPartial_reply(rq, load);
}

static void echo_blind(shunt_request *rq, const bulk_Blind *load, void *state)
{
    (void)state;
    bulk_service_job_new(rq);
    bulk_Service_EchoBlind_reply(rq, load);
}

/* ---- Inspect, Hold and View ---- */

static void *send_summary(void *arg)
{
    struct bulk_service_job *job = arg;
    const shunt_bulk *data = &job->load->data;
    bulk_Summary summary = {.was_unread = data->size && !data->data};

    summary.digest = load_digest(job->load);
    summary.way = shunt_str_of(shunt_bulk_get_path(data).way);
    bulk_Service_Inspect_reply(job->rq, &summary);
    return NULL;
}

static void inspect(shunt_request *rq, const bulk_Load *load, void *state)
{
    struct bulk_service_job *job = job_for(rq, load);

    run(send_summary, job, job->order->on_thread || delivers_sizes(state));
}

static void release_held(shunt_request *rq, uint64_t job)
{
    if (shunt_request_cancelled(rq))
        shunt_request_fail(rq, SHUNT_CANCELLED, "nobody waits for it");
    else
        test_service_start_thread(send_summary, (void *)(uintptr_t)job);
}

static void hold(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)state;
    test_service_hold(rq, release_held, (uintptr_t)job_for(rq, load));
}

static void on_mapped(shunt_status status, const void *data, void *arg)
{
    struct bulk_service_job *job = arg;
    const shunt_bulk *value = &job->load->data;
    bulk_Summary summary = {0};
    char refusal[512];

    if (status == SHUNT_OK) {
        CHECK(has_pattern(data, value->size, job->load->seed));
        summary.way = shunt_str_of(shunt_bulk_get_path(value).way);
    } else {
        snprintf(refusal, sizeof refusal, "%s", shunt_last_error());
        CHECK_STATUS(status, SHUNT_FAILED_PRECONDITION);
        CHECK(!data);
        summary.refusal = shunt_str_of(refusal);
    }
    bulk_Service_View_reply(job->rq, &summary);
}

static void view(shunt_request *rq, const bulk_Load *load, void *state)
{
    struct bulk_service_job *job = job_for(rq, load);
    shunt_status status = shunt_bulk_map_start(&load->data, on_mapped, job);

    (void)state;
    if (status != SHUNT_OK)
        on_mapped(status, NULL, job);
}

/* ---- Take and Abandon ---- */

static void on_taken(void *arg)
{
    struct bulk_service_job *job = arg;

    if (job->reader.status == SHUNT_OK)
        bulk_Service_Take_reply(job->rq, &(bulk_Summary){0});
    else
        shunt_request_fail(job->rq, job->reader.status, "a read failed");
}

static void on_take_cancelled(shunt_request *rq, void *reader)
{
    (void)rq;
    staged_reader_interrupt(reader, true);
}

static void take(shunt_request *rq, const bulk_Load *load, void *state)
{
    struct bulk_service_job *job = job_for(rq, load);

    (void)state;
    job->reader = (struct staged_reader){.from = load->data,
                                         .seed = load->seed,
                                         .stage = job->order->stage,
                                         .on_end = on_taken,
                                         .arg = job};
    shunt_request_on_cancel(rq, on_take_cancelled, &job->reader);
    staged_reader_begin(&job->reader);
}

static void on_abandoned(shunt_status status, void *arg)
{
    (void)status, (void)arg;
    own_jobs--;
}

static void abandon(shunt_request *rq, const bulk_Load *load, void *state)
{
    (void)state;
    bulk_service_job_new(rq);
    own_jobs++;
    checked_read_start(&load->data, 0, load->data.size, load->seed, on_abandoned, NULL);
    shunt_request_fail(rq, SHUNT_NOT_FOUND, "it is not wanted after all");
}

/* ---- Make ---- */

static void *send_buffer(void *arg)
{
    struct bulk_service_job *job = arg;
    const bulk_Order *order = job->order;
    bulk_Load load = {.seed = order->seed};

    if (order->memory == bulk_Memory_VAST) {
        job->vast = vast_new(false);
        load.data = shunt_bulk_of(job->vast, VAST_SIZE);
    } else {
        job->buffer = test_buffer_new(order->memory, order->size, order->segments, order->seed);
        load.data = job->buffer.bulk;
    }
    bulk_Service_Make_reply(job->rq, &load);
    return NULL;
}

static void make(shunt_request *rq, const bulk_Order *order, void *state)
{
    struct bulk_service_job *job = bulk_service_job_new(rq);

    (void)state;
    job->order = order;
    run(send_buffer, job, order->on_thread);
}

/* ---- Relay ---- */

/* The call goes at once: the reply that borrows its bulk must keep that. */
static void on_relayed(shunt_call *call, shunt_status status, const bulk_Load *echoed, void *rq)
{
    if (status == SHUNT_OK)
        bulk_Service_Relay_reply(rq, echoed);
    else
        shunt_request_fail(rq, status, "further on: %s", shunt_call_error(call));
    shunt_call_free(call);
}

static void relay(shunt_request *rq, const bulk_Load *load, void *state)
{
    struct bulk_service_job *job = job_for(rq, load);

    (void)state;
    CHECK_OK(shunt_channel_new(job->order->address.data,
                               SHUNT_CHANNEL_OPTIONS(.worker = shunt_request_worker(rq)),
                               &job->onward));

    shunt_call *call = shunt_call_new(job->onward);
    shunt_call_set_parent(call, rq);
    shunt_call_set_delivery(call,
                            job->order->sizes_only ? SHUNT_DELIVER_SIZES : SHUNT_DELIVER_BYTES);
    CHECK_OK(bulk_Service_Echo_start(call, load, on_relayed, rq));
}

/* ---- The service ---- */

void bulk_service_check_at_exit(void)
{
    checked_reads_verify();
    CHECK_EQUAL(own_jobs, 0);
}

void bulk_service_register(shunt_server *serving, shunt_delivery delivery)
{
    static const char *const methods[] = {
        "Echo", "EchoPlain", "EchoPartial", "EchoBlind", "Inspect", "Hold",       "HoldIdempotent",
        "View", "Take",      "Abandon",     "Relay",     "Upload",  "EchoStream",
    };
    static shunt_delivery state;
    bulk_Service_handlers handlers = {
        .Echo = echo,
        .EchoPlain = echo_plain,
        .EchoPartial = echo_partial,
        .EchoBlind = echo_blind,
        .Inspect = inspect,
        .Hold = hold,
        .HoldIdempotent = hold,
        .View = view,
        .Take = take,
        .Abandon = abandon,
        .Make = make,
        .Relay = relay,
    };
    char name[64];

    state = delivery;
    bulk_service_add_stream_handlers(&handlers);
    CHECK_OK(bulk_Service_register(serving, &handlers, &state));
    for (size_t i = 0; delivers_sizes(&state) && i < sizeof methods / sizeof methods[0]; i++) {
        snprintf(name, sizeof name, "bulk.Service/%s", methods[i]);
        CHECK_OK(shunt_server_set_delivery(serving, name, delivery));
    }
}
