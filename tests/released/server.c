/* server ADDRESS: serves pair.proto and prints its address. SIGTERM drains it. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include <shunt/bulk.h>

#include "support/harness.h"
#include "values.h"

/* A request that is served by the blocking functions, on a thread of its own. */
struct job {
    void (*run)(const struct job *job);
    shunt_request *rq;
    const void *message;
    shunt_arena *arena;
};

static shunt_server *server;
static uint32_t held, last_cancel;

static void *run_job(void *arg)
{
    struct job *job = arg;

    job->run(job);
    shunt_arena_free(job->arena);
    free(job);
    return NULL;
}

static void start_job(void (*run)(const struct job *job), shunt_request *rq, const void *message)
{
    struct job *job = malloc(sizeof *job);
    pthread_t thread;

    CHECK(job);
    *job = (struct job){run, rq, message, shunt_arena_new()};
    CHECK(job->arena);
    CHECK_EQUAL(pthread_create(&thread, NULL, run_job, job), 0);
    pthread_detach(thread);
}

static void fail_as_damaged(shunt_request *rq)
{
    shunt_request_fail(rq, SHUNT_DATA_LOSS, "the message is not what its shape says");
}

static void fail_as_ordered(shunt_request *rq, const pair_Order *order)
{
    shunt_request_fail(rq, (shunt_status)order->status, "%s", order->text.data);
}

/* ---- Unary calls ---- */

static void describe(shunt_request *rq, const pair_Order *order, void *state)
{
    shunt_time deadline = shunt_request_deadline(rq);
    pair_Facts facts = {
        .lane = shunt_str_of(shunt_request_lane(rq)),
        .proof = shunt_request_peer_proof(rq),
        .peer_name = shunt_str_of(shunt_request_peer_name(rq)),
        .time_left = deadline == SHUNT_FOREVER ? SHUNT_FOREVER : deadline - shunt_now(),
        .held = held,
        .last_cancel = last_cancel,
    };

    (void)order, (void)state;
    pair_Pair_Describe_reply(rq, &facts);
}

static void mirror_metadata(shunt_request *rq)
{
    const char *key;
    shunt_str value;

    for (size_t at = 0; shunt_metadata_next(shunt_request_metadata(rq), &at, &key, &value);) {
        CHECK_OK(shunt_metadata_add(shunt_request_headers(rq), key, value));
        CHECK_OK(shunt_metadata_add(shunt_request_trailers(rq), key, value));
    }
}

static void mirror(shunt_request *rq, const pair_Order *order, void *state)
{
    (void)state;
    mirror_metadata(rq);
    if (order->status)
        fail_as_ordered(rq, order);
    else
        pair_Pair_Mirror_reply(rq, &(pair_Receipt){0});
}

static void end_hold(shunt_request *rq, void *arg)
{
    (void)arg;
    held--;
    last_cancel = shunt_request_cancelled(rq);
    shunt_request_fail(rq, shunt_request_cancelled(rq), "held until now");
}

static void hold(shunt_request *rq, const pair_Order *order, void *state)
{
    (void)order, (void)state;
    held++;
    shunt_request_on_cancel(rq, end_hold, NULL);
}

static void get(shunt_request *rq, const pair_Order *order, void *arena)
{
    pair_Data data = data_new(order->shape, arena);

    pair_Pair_Get_reply(rq, &data);
    shunt_arena_reset(arena);
}

static void put(shunt_request *rq, const pair_Data *data, void *state)
{
    (void)state;
    if (is_intact(data))
        pair_Pair_Put_reply(rq, &(pair_Receipt){.way = shunt_str_of(way_of(data))});
    else
        fail_as_damaged(rq);
}

static void run_put_sizes(const struct job *job)
{
    const pair_Data *data = job->message;

    if (is_intact(data))
        pair_Pair_PutSizes_reply(job->rq, &(pair_Receipt){.way = shunt_str_of(way_of(data))});
    else
        fail_as_damaged(job->rq);
}

static void put_sizes(shunt_request *rq, const pair_Data *data, void *state)
{
    (void)state;
    start_job(run_put_sizes, rq, data);
}

static void put_unmarked(shunt_request *rq, const pair_UnmarkedData *data, void *state)
{
    uint32_t count = 0;

    (void)state;
    while (count < data->values.count &&
           data->values.items[count].size == data->shape->value_size &&
           has_pattern(data->values.items[count], data->shape->seed + count))
        count++;
    pair_Pair_PutUnmarked_reply(rq, &(pair_Receipt){.count = count});
}

/* ---- Streams ---- */

/* It waits only when it must, so that it runs as far ahead as the two ends allow. */
static void run_download(const struct job *job)
{
    const pair_Order *order = job->message;
    pair_Shape shape = *order->shape;
    shunt_status status = SHUNT_OK;

    for (shape.seed = 0; shape.seed < order->count && status == SHUNT_OK; shape.seed++) {
        pair_Data data = data_new(&shape, job->arena);

        status = pair_Pair_Download_write(job->rq, &data);
        if (status == SHUNT_WOULD_BLOCK)
            status = pair_Pair_Download_write_wait(job->rq, &data);
    }
    if (status != SHUNT_OK)
        shunt_request_fail(job->rq, status, "%s", shunt_last_error());
    else if (order->status)
        fail_as_ordered(job->rq, order);
    else
        shunt_request_finish(job->rq);
}

static void download(shunt_request *rq, const pair_Order *order, void *state)
{
    (void)state;
    mirror_metadata(rq);
    start_job(run_download, rq, order);
}

static void run_upload(const struct job *job)
{
    const pair_Data *data;
    shunt_status status;
    uint32_t count = 0;

    while ((status = pair_Pair_Upload_read(job->rq, &data)) == SHUNT_OK && is_intact(data) &&
           data->shape->seed == count)
        count++;
    if (status == SHUNT_END_OF_STREAM)
        pair_Pair_Upload_reply(job->rq, &(pair_Receipt){.count = count});
    else if (status == SHUNT_OK)
        fail_as_damaged(job->rq);
    else
        shunt_request_fail(job->rq, status, "%s", shunt_last_error());
}

static void upload(shunt_request *rq, void *state)
{
    (void)state;
    start_job(run_upload, rq, NULL);
}

static void run_exchange(const struct job *job)
{
    const pair_Data *data;
    shunt_status status;

    while ((status = pair_Pair_Exchange_read(job->rq, &data)) == SHUNT_OK && is_intact(data)) {
        pair_Shape shape = *data->shape;

        shape.seed++;

        pair_Data answer = data_new(&shape, job->arena);
        status = pair_Pair_Exchange_write_wait(job->rq, &answer);
        if (status != SHUNT_OK)
            break;
    }
    if (status == SHUNT_END_OF_STREAM)
        shunt_request_finish(job->rq);
    else if (status == SHUNT_OK)
        fail_as_damaged(job->rq);
    else
        shunt_request_fail(job->rq, status, "%s", shunt_last_error());
}

static void exchange(shunt_request *rq, void *state)
{
    (void)state;
    start_job(run_exchange, rq, NULL);
}

static void drain(int number)
{
    (void)number;
    shunt_server_drain(server, SHUNT_FOREVER); /* NOLINT(bugprone-signal-handler): it is safe */
}

int main(int argc, char **argv)
{
    static const pair_Pair_handlers handlers = {
        .Describe = describe,
        .Mirror = mirror,
        .Hold = hold,
        .Get = get,
        .Put = put,
        .PutSizes = put_sizes,
        .PutUnmarked = put_unmarked,
        .Download = download,
        .Upload = upload,
        .Exchange = exchange,
    };
    shunt_arena *arena = shunt_arena_new();

    CHECK(argc == 2 && arena);
    CHECK_OK(shunt_server_new(NULL, &server));
    CHECK_OK(pair_Pair_register(server, &handlers, arena));
    CHECK_OK(shunt_server_set_delivery(server, "pair.Pair/PutSizes", SHUNT_DELIVER_SIZES));
    CHECK_OK(shunt_server_listen(server, argv[1]));
    signal(SIGTERM, drain);
    puts(shunt_server_address(server, 0));
    fflush(stdout);
    CHECK_OK(shunt_server_run(server));
    signal(SIGTERM, SIG_IGN);
    shunt_server_free(server);
    shunt_arena_free(arena);
    return 0;
}
