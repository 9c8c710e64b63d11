/* The streaming handlers of bulk_service.proto, each in a callback form and a blocking form. */
#include "support/services/bulk_service.h"

static bool has_mode(const shunt_request *rq, const char *mode)
{
    shunt_str value = shunt_metadata_get(shunt_request_metadata(rq), "mode");

    return value.data && strcmp(value.data, mode) == 0;
}

static void end_stream(struct bulk_service_job *job, shunt_status status)
{
    job->is_answered = true;
    if (status == SHUNT_OK || status == SHUNT_END_OF_STREAM)
        shunt_request_finish(job->rq);
    else
        shunt_request_fail(job->rq, status, "%s", shunt_last_error());
}

/* ---- Download ---- */

static shunt_status write_now(void *rq, const bulk_Load *message)
{
    return bulk_Service_Download_write(rq, message);
}

static shunt_status write_waiting(void *rq, const bulk_Load *message)
{
    return bulk_Service_Download_write_wait(rq, message);
}

static void download_more(shunt_request *rq, void *arg)
{
    struct bulk_service_job *job = arg;

    if (job->is_answered)
        return;

    shunt_status status = shunt_request_cancelled(rq);
    if (status == SHUNT_OK)
        status = stream_sender_push(&job->sender, write_now, rq);
    if (status != SHUNT_WOULD_BLOCK)
        end_stream(job, status);
}

static void on_downloaded(shunt_request *rq, uint64_t count, void *arg)
{
    struct bulk_service_job *job = arg;

    stream_sender_release(&job->sender, count);
    download_more(rq, job);
}

static void *download_on_thread(void *arg)
{
    struct bulk_service_job *job = arg;

    end_stream(job, stream_sender_push_waiting(&job->sender, write_waiting, job->rq));
    return NULL;
}

static void download(shunt_request *rq, const bulk_Order *order, void *state)
{
    struct bulk_service_job *job = bulk_service_job_new(rq);

    (void)state;
    job->sender = stream_sender_new(order);
    if (has_mode(rq, "thread")) {
        test_service_start_thread(download_on_thread, job);
        return;
    }
    shunt_request_on_released(rq, on_downloaded, job);
    shunt_request_on_writable(rq, download_more, job);
    shunt_request_on_cancel(rq, download_more, job);
    download_more(rq, job);
}

/* ---- Upload ---- */

static void answer_if_uploaded(void *arg)
{
    struct bulk_service_job *job = arg;

    if (!job->has_no_more || job->sink.reading > 0)
        return;
    if (job->sink.status == SHUNT_OK)
        bulk_Service_Upload_reply(job->rq, &(bulk_Summary){.count = job->sink.count});
    else
        shunt_request_fail(job->rq, job->sink.status, "a read failed");
}

static void upload_message(shunt_request *rq, const bulk_Load *message, void *arg)
{
    struct bulk_service_job *job = arg;

    if (message) {
        sink_take(&job->sink, message);
        return;
    }
    test_service_unhold(rq);
    job->has_no_more = true;
    answer_if_uploaded(job);
}

static void *upload_on_thread(void *arg)
{
    struct bulk_service_job *job = arg;
    const bulk_Load *message;

    while (bulk_Service_Upload_read(job->rq, &message) == SHUNT_OK)
        sink_take_waiting(&job->sink, message);
    upload_message(job->rq, NULL, job);
    return NULL;
}

static void resume(shunt_request *rq, uint64_t number)
{
    (void)number;
    shunt_request_resume(rq);
}

static void upload(shunt_request *rq, void *state)
{
    struct bulk_service_job *job = bulk_service_job_new(rq);

    (void)state;
    job->sink = (struct sink){.on_read = answer_if_uploaded, .arg = job};
    if (has_mode(rq, "thread")) {
        test_service_start_thread(upload_on_thread, job);
        return;
    }
    bulk_Service_Upload_on_message(rq, upload_message, job);
    if (has_mode(rq, "paused")) {
        shunt_request_pause(rq);
        test_service_hold(rq, resume, 0);
    }
}

/* ---- EchoStream ---- */

static void send_unsent(shunt_request *rq, void *arg)
{
    struct bulk_service_job *job = arg;

    CHECK(bulk_Service_EchoStream_write(rq, &job->unsent) != SHUNT_WOULD_BLOCK);
    shunt_request_resume(rq);
}

static void echo_stream_message(shunt_request *rq, const bulk_Load *message, void *arg)
{
    struct bulk_service_job *job = arg;

    if (!message) {
        shunt_request_finish(rq);
    } else if (bulk_Service_EchoStream_write(rq, message) == SHUNT_WOULD_BLOCK) {
        /* The pause keeps the bulk, but not the rest of the message. */
        job->sender.order.size = message->order->size;
        job->unsent =
            (bulk_Load){.data = message->data, .seed = message->seed, .order = &job->sender.order};
        shunt_request_pause(rq);
    }
}

static void *echo_stream_on_thread(void *arg)
{
    struct bulk_service_job *job = arg;
    const bulk_Load *message;
    shunt_status status;

    do {
        status = bulk_Service_EchoStream_read(job->rq, &message);
        if (status == SHUNT_OK)
            status = bulk_Service_EchoStream_write_wait(job->rq, message);
    } while (status == SHUNT_OK);
    end_stream(job, status);
    return NULL;
}

static void echo_stream(shunt_request *rq, void *state)
{
    struct bulk_service_job *job = bulk_service_job_new(rq);

    (void)state;
    if (has_mode(rq, "thread")) {
        test_service_start_thread(echo_stream_on_thread, job);
    } else {
        shunt_request_on_writable(rq, send_unsent, job);
        bulk_Service_EchoStream_on_message(rq, echo_stream_message, job);
    }
}

void bulk_service_add_stream_handlers(bulk_Service_handlers *handlers)
{
    handlers->Download = download;
    handlers->Upload = upload;
    handlers->EchoStream = echo_stream;
}
