/* The streaming handlers of test_service.proto, each in a callback form and a blocking form. */
#include "support/harness.h"
#include "support/pattern.h"
#include "support/services/test_service.h"

struct job {
    shunt_request *rq;
    const probe_Order *order;
    uint64_t count;
    bool is_intact;
    probe_Answer unsent; /* Chat: the echo that found no room, with its own data */
};

static bool has_mode(const shunt_request *rq, const char *mode)
{
    shunt_str value = shunt_metadata_get(shunt_request_metadata(rq), "mode");

    return value.data && strcmp(value.data, mode) == 0;
}

static void free_job(shunt_request *rq, void *arg)
{
    struct job *job = arg;

    (void)rq;
    pattern_free(job->unsent.data);
    free(job);
    test_service_counts.done++;
}

static void on_cancel(shunt_request *rq, void *arg)
{
    (void)arg;
    test_service_unhold(rq);
    test_service_count_cancel(rq);
    shunt_request_resume(rq);
}

static struct job *new_job(shunt_request *rq, const probe_Order *order)
{
    struct job *job = malloc(sizeof *job);

    CHECK(job);
    *job = (struct job){.rq = rq, .order = order, .is_intact = true};
    test_service_counts.handled++;
    CHECK_OK(shunt_metadata_add(shunt_request_headers(rq), "opening", shunt_str_of("hello")));
    CHECK_OK(shunt_metadata_add(shunt_request_trailers(rq), "closing", shunt_str_of("bye")));
    shunt_request_on_done(rq, free_job, job);
    shunt_request_on_cancel(rq, on_cancel, job);
    if (!has_mode(rq, "thread"))
        test_service_send_early_headers(rq);
    return job;
}

static void end_stream(shunt_request *rq, shunt_status status)
{
    if (status == SHUNT_OK || status == SHUNT_END_OF_STREAM)
        shunt_request_finish(rq);
    else
        shunt_request_fail(rq, status, "%s", shunt_last_error());
}

/* ---- Generate ---- */

static void generate_rest(struct job *job, bool waits)
{
    const probe_Order *order = job->order;
    shunt_status status = SHUNT_OK;

    while (job->count < order->number && status == SHUNT_OK) {
        probe_Answer message = {.number = job->count, .data = pattern_new(job->count, order->size)};

        status = (waits ? probe_Probe_Generate_write_wait : probe_Probe_Generate_write)(job->rq,
                                                                                        &message);
        pattern_free(message.data);
        job->count += status == SHUNT_OK;
        test_service_counts.written += status == SHUNT_OK;
    }
    if (status == SHUNT_OK && order->text.size)
        status = shunt_error(SHUNT_OUT_OF_RANGE, "%s", order->text.data);
    if (status != SHUNT_WOULD_BLOCK)
        end_stream(job->rq, status);
}

static void generate_more(shunt_request *rq, void *job)
{
    (void)rq;
    generate_rest(job, false);
}

static void *generate_on_thread(void *job)
{
    test_service_send_early_headers(((struct job *)job)->rq);
    generate_rest(job, true);
    return NULL;
}

static void generate(shunt_request *rq, const probe_Order *order, void *state)
{
    struct job *job = new_job(rq, order);

    (void)state;
    if (has_mode(rq, "thread")) {
        CHECK_STATUS(probe_Probe_Generate_write_wait(rq, &(probe_Answer){0}),
                     SHUNT_FAILED_PRECONDITION);
        test_service_start_thread(generate_on_thread, job);
    } else {
        shunt_request_on_writable(rq, generate_more, job);
        generate_rest(job, false);
    }
}

/* ---- Sum ---- */

static void add_up(shunt_request *rq, const probe_Order *message, void *arg)
{
    struct job *job = arg;

    if (message) {
        job->is_intact &=
            message->number == job->count && pattern_matches(message->data, job->count);
        job->count++;
        test_service_counts.read++;
    } else if (job->is_intact) {
        probe_Probe_Sum_reply(rq, &(probe_Answer){.number = job->count});
    } else {
        shunt_request_fail(rq, SHUNT_DATA_LOSS, "a message was out of order or damaged");
    }
}

static void *sum_on_thread(void *arg)
{
    struct job *job = arg;
    const probe_Order *message;

    test_service_send_early_headers(job->rq);
    while (probe_Probe_Sum_read(job->rq, &message) == SHUNT_OK)
        add_up(job->rq, message, job);
    add_up(job->rq, NULL, job);
    return NULL;
}

static void resume(shunt_request *rq, uint64_t number)
{
    (void)number;
    shunt_request_resume(rq);
}

static void sum(shunt_request *rq, void *state)
{
    struct job *job = new_job(rq, NULL);

    (void)state;
    if (has_mode(rq, "thread")) {
        test_service_start_thread(sum_on_thread, job);
        return;
    }
    probe_Probe_Sum_on_message(rq, add_up, job);
    if (has_mode(rq, "paused")) {
        shunt_request_pause(rq);
        test_service_hold(rq, resume, 0);
    }
}

/* ---- Chat ---- */

static void send_unsent(shunt_request *rq, void *arg)
{
    struct job *job = arg;

    CHECK(probe_Probe_Chat_write(rq, &job->unsent) != SHUNT_WOULD_BLOCK);
    pattern_free(job->unsent.data);
    job->unsent = (probe_Answer){0};
    shunt_request_resume(rq);
}

static void echo_message(shunt_request *rq, const probe_Order *message, void *arg)
{
    struct job *job = arg;

    if (!message || message->text.size) {
        shunt_request_finish(rq);
        return;
    }

    probe_Answer echo = {.number = message->number, .data = message->data};
    if (probe_Probe_Chat_write(rq, &echo) != SHUNT_WOULD_BLOCK)
        return;
    job->unsent =
        (probe_Answer){.number = echo.number, .data = pattern_new(echo.number, echo.data.size)};
    shunt_request_pause(rq);
}

static void *chat_on_thread(void *arg)
{
    shunt_request *rq = ((struct job *)arg)->rq;
    const probe_Order *message;
    shunt_status status;

    test_service_send_early_headers(rq);
    do {
        status = probe_Probe_Chat_read(rq, &message);
        if (status == SHUNT_OK)
            status = probe_Probe_Chat_write_wait(
                rq, &(probe_Answer){.number = message->number, .data = message->data});
    } while (status == SHUNT_OK);
    end_stream(rq, status);
    return NULL;
}

static void chat(shunt_request *rq, void *state)
{
    struct job *job = new_job(rq, NULL);

    (void)state;
    if (has_mode(rq, "thread")) {
        test_service_start_thread(chat_on_thread, job);
    } else {
        shunt_request_on_writable(rq, send_unsent, job);
        probe_Probe_Chat_on_message(rq, echo_message, job);
    }
}

void test_service_add_stream_handlers(probe_Probe_handlers *handlers)
{
    handlers->Generate = generate;
    handlers->Sum = sum;
    handlers->Chat = chat;
}
