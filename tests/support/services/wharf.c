/* The unary handlers of wharf.proto. */
#include "support/services/wharf.h"

#include <stdio.h>

static _Atomic unsigned own_jobs;

static void free_job(shunt_request *rq, void *arg)
{
    struct wharf_job *job = arg;

    (void)rq;
    CHECK(!job->intake.is_reading && job->sink.reading == 0);
    cargo_free(&job->cargo);
    conveyor_free(&job->conveyor);
    if (job->vast)
        vast_free(job->vast);
    shunt_channel_close(job->onward);
    free(job);
    own_jobs--;
    ledger->live--;
}

struct wharf_job *wharf_job_new(shunt_request *rq)
{
    struct wharf_job *job = calloc(1, sizeof *job);

    CHECK(job);
    job->rq = rq;
    shunt_request_on_done(rq, free_job, job);
    own_jobs++;
    ledger->live++;
    ledger->arrived++;
    return job;
}

static struct wharf_job *job_for(shunt_request *rq, const wharf_Load *load)
{
    struct wharf_job *job = wharf_job_new(rq);

    job->load = load;
    job->order = load->order ? load->order : &wharf_Order_defaults;
    return job;
}

static void run(void *(*work)(void *job), struct wharf_job *job, bool on_thread)
{
    if (on_thread)
        probe_start_thread(work, job);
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
    struct wharf_job *job = arg;

    wharf_Wharf_Echo_reply(job->rq, job->load);
    return NULL;
}

static void echo(shunt_request *rq, const wharf_Load *load, void *state)
{
    struct wharf_job *job = job_for(rq, load);

    (void)state;
    run(send_echo, job, job->order->on_thread);
}

static void echo_plain(shunt_request *rq, const wharf_Plain *load, void *state)
{
    (void)state;
    wharf_job_new(rq);
    wharf_Wharf_EchoPlain_reply(rq, load);
}

static void echo_partial(shunt_request *rq, const wharf_Partial *load, void *state)
{
    (void)state;
    wharf_job_new(rq);
    wharf_Wharf_EchoPartial_reply(rq, load);
}

static void echo_blind(shunt_request *rq, const wharf_Blind *load, void *state)
{
    (void)state;
    wharf_job_new(rq);
    wharf_Wharf_EchoBlind_reply(rq, load);
}

/* ---- Inspect, Hold and View ---- */

static void *send_receipt(void *arg)
{
    struct wharf_job *job = arg;
    const shunt_bulk *data = &job->load->data;
    wharf_Receipt receipt = {.was_unread = data->size && !data->data};

    receipt.digest = load_digest(job->load);
    receipt.way = shunt_str_of(shunt_bulk_get_path(data).way);
    wharf_Wharf_Inspect_reply(job->rq, &receipt);
    return NULL;
}

static void inspect(shunt_request *rq, const wharf_Load *load, void *state)
{
    struct wharf_job *job = job_for(rq, load);

    run(send_receipt, job, job->order->on_thread || delivers_sizes(state));
}

static void release_held(shunt_request *rq, uint64_t job)
{
    if (shunt_request_cancelled(rq))
        shunt_request_fail(rq, SHUNT_CANCELLED, "nobody waits for it");
    else
        probe_start_thread(send_receipt, (void *)(uintptr_t)job);
}

static void hold(shunt_request *rq, const wharf_Load *load, void *state)
{
    (void)state;
    probe_hold(rq, release_held, (uintptr_t)job_for(rq, load));
}

static void on_mapped(shunt_status status, const void *data, void *arg)
{
    struct wharf_job *job = arg;
    const shunt_bulk *value = &job->load->data;
    wharf_Receipt receipt = {0};
    char refusal[512];

    if (status == SHUNT_OK) {
        CHECK(is_woven(data, value->size, job->load->seed));
        receipt.way = shunt_str_of(shunt_bulk_get_path(value).way);
    } else {
        snprintf(refusal, sizeof refusal, "%s", shunt_last_error());
        CHECK_STATUS(status, SHUNT_FAILED_PRECONDITION);
        CHECK(!data);
        receipt.refusal = shunt_str_of(refusal);
    }
    wharf_Wharf_View_reply(job->rq, &receipt);
}

static void view(shunt_request *rq, const wharf_Load *load, void *state)
{
    struct wharf_job *job = job_for(rq, load);
    shunt_status status = shunt_bulk_map_start(&load->data, on_mapped, job);

    (void)state;
    if (status != SHUNT_OK)
        on_mapped(status, NULL, job);
}

/* ---- Take and Abandon ---- */

static void on_taken(void *arg)
{
    struct wharf_job *job = arg;

    if (job->intake.status == SHUNT_OK)
        wharf_Wharf_Take_reply(job->rq, &(wharf_Receipt){0});
    else
        shunt_request_fail(job->rq, job->intake.status, "a read failed");
}

static void on_take_cancelled(shunt_request *rq, void *intake)
{
    (void)rq;
    intake_interrupt(intake, true);
}

static void take(shunt_request *rq, const wharf_Load *load, void *state)
{
    struct wharf_job *job = job_for(rq, load);

    (void)state;
    job->intake = (struct intake){.from = load->data,
                                  .seed = load->seed,
                                  .stage = job->order->stage,
                                  .on_end = on_taken,
                                  .arg = job};
    shunt_request_on_cancel(rq, on_take_cancelled, &job->intake);
    intake_begin(&job->intake);
}

static void on_abandoned(shunt_status status, void *arg)
{
    (void)status, (void)arg;
    own_jobs--;
}

static void abandon(shunt_request *rq, const wharf_Load *load, void *state)
{
    (void)state;
    wharf_job_new(rq);
    own_jobs++;
    landing_start(&load->data, 0, load->data.size, load->seed, on_abandoned, NULL);
    shunt_request_fail(rq, SHUNT_NOT_FOUND, "it is not wanted after all");
}

/* ---- Make ---- */

static void *send_cargo(void *arg)
{
    struct wharf_job *job = arg;
    const wharf_Order *order = job->order;
    wharf_Load load = {.seed = order->seed};

    if (order->memory == wharf_Memory_VAST) {
        job->vast = vast_new(false);
        load.data = shunt_bulk_of(job->vast, VAST_SIZE);
    } else {
        job->cargo = cargo_new(order->memory, order->size, order->segments, order->seed);
        load.data = job->cargo.bulk;
    }
    wharf_Wharf_Make_reply(job->rq, &load);
    return NULL;
}

static void make(shunt_request *rq, const wharf_Order *order, void *state)
{
    struct wharf_job *job = wharf_job_new(rq);

    (void)state;
    job->order = order;
    run(send_cargo, job, order->on_thread);
}

/* ---- Relay ---- */

/* The call goes at once: the reply that borrows its bulk must keep that. */
static void on_relayed(shunt_call *call, shunt_status status, const wharf_Load *echoed, void *rq)
{
    if (status == SHUNT_OK)
        wharf_Wharf_Relay_reply(rq, echoed);
    else
        shunt_request_fail(rq, status, "further on: %s", shunt_call_error(call));
    shunt_call_free(call);
}

static void relay(shunt_request *rq, const wharf_Load *load, void *state)
{
    struct wharf_job *job = job_for(rq, load);

    (void)state;
    CHECK_OK(shunt_channel_new(job->order->address.data,
                               SHUNT_CHANNEL_OPTIONS(.worker = shunt_request_worker(rq)),
                               &job->onward));

    shunt_call *call = shunt_call_new(job->onward);
    shunt_call_set_parent(call, rq);
    shunt_call_set_delivery(call,
                            job->order->sizes_only ? SHUNT_DELIVER_SIZES : SHUNT_DELIVER_BYTES);
    CHECK_OK(wharf_Wharf_Echo_start(call, load, on_relayed, rq));
}

/* ---- The service ---- */

void wharf_check_at_exit(void)
{
    landings_check();
    CHECK_EQUAL(own_jobs, 0);
}

void wharf_register(shunt_server *serving, shunt_delivery delivery)
{
    static const char *const methods[] = {
        "Echo", "EchoPlain", "EchoPartial", "EchoBlind", "Inspect", "Hold",   "HoldIdempotent",
        "View", "Take",      "Abandon",     "Relay",     "Gather",  "Bounce",
    };
    static shunt_delivery state;
    wharf_Wharf_handlers handlers = {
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
    wharf_add_stream_handlers(&handlers);
    CHECK_OK(wharf_Wharf_register(serving, &handlers, &state));
    for (size_t i = 0; delivers_sizes(&state) && i < sizeof methods / sizeof methods[0]; i++) {
        snprintf(name, sizeof name, "wharf.Wharf/%s", methods[i]);
        CHECK_OK(shunt_server_set_delivery(serving, name, delivery));
    }
}
