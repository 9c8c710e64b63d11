/* The client's side of the bulk service. */
#include "support/services/bulk_service.h"

#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static void add_bulk_service(shunt_server *serving, shunt_delivery delivery)
{
    bulk_service_register(serving, delivery);
    CHECK_EQUAL(atexit(bulk_service_check_at_exit), 0);
}

static void add_bulk_service_for_bytes(shunt_server *serving)
{
    add_bulk_service(serving, SHUNT_DELIVER_BYTES);
}

static void add_bulk_service_for_sizes(shunt_server *serving)
{
    add_bulk_service(serving, SHUNT_DELIVER_SIZES);
}

struct server bulk_service_start(shunt_delivery delivery, const struct server_spec *spec)
{
    struct server_spec whole = spec ? *spec : (struct server_spec){0};

    shared_counts_open();
    whole.before_run =
        delivery == SHUNT_DELIVER_BYTES ? add_bulk_service_for_bytes : add_bulk_service_for_sizes;
    return server_start(&whole);
}

void bulk_service_begin_with(shunt_delivery delivery, const struct server_spec *spec,
                             const shunt_channel_options *options)
{
    server = bulk_service_start(delivery, spec);
    client = client_open(server.address, options);
    shunt_call_set_delivery(client.call, delivery);
}

void bulk_service_begin(shunt_delivery delivery)
{
    bulk_service_begin_with(delivery, NULL, NULL);
}

void prepare_for_echoes(shunt_call *call, shunt_delivery at_server)
{
    shunt_call_set_delivery(call, at_server == SHUNT_DELIVER_BYTES ? SHUNT_DELIVER_SIZES
                                                                   : SHUNT_DELIVER_BYTES);
}

bool is_lane_quick(void)
{
    const char *lane = test_variant();

    return strcmp(lane, "shm") == 0 || strcmp(lane, "tcp") == 0 || strcmp(lane, "unix") == 0;
}

size_t large_size(void)
{
    return (is_lane_quick() ? 2560 * KIB : 320 * KIB) + 13;
}

bool may_copy_across_processes(void)
{
    int status = -1;
    struct iovec word = {&status, sizeof status};
    pid_t pid = fork();

    if (pid == 0)
        _exit(process_vm_readv(getppid(), &word, 1, &word, 1, 0) < 0);
    CHECK(pid > 0 && waitpid(pid, &status, 0) == pid);
    return status == 0;
}

void set_stream_mode(shunt_call *call, const char *mode)
{
    CHECK_OK(shunt_metadata_set(shunt_call_metadata(call), "mode", shunt_str_of(mode)));
}

const bulk_Summary *check_inspect(shunt_call *call, const bulk_Load *load)
{
    const bulk_Summary *summary;

    CHECK_OK(bulk_Service_Inspect(call, load, &summary));
    CHECK_EQUAL(summary->digest, load_digest(load));
    return summary;
}

const bulk_Load *check_echo(shunt_call *call, const bulk_Load *load)
{
    const bulk_Load *echo;

    CHECK_OK(bulk_Service_Echo(call, load, &echo));
    CHECK_EQUAL(load_digest(echo), load_digest(load));
    return echo;
}

const bulk_Load *check_make(shunt_call *call, const bulk_Order *order)
{
    const bulk_Load *made;

    CHECK_OK(bulk_Service_Make(call, order, &made));
    CHECK_EQUAL(made->data.size, order->size);
    CHECK(made->data.segment_count == 0 && value_holds(&made->data, order->seed));
    return made;
}

static void on_async_end(shunt_call *call, shunt_status status, const bulk_Summary *summary,
                         void *arg)
{
    struct async_call *async_call = arg;

    (void)call;
    test_buffer_poison(&async_call->buffer);
    CHECK(status != SHUNT_OK || summary->digest == async_call->digest);
    async_call->status = status;
    async_call->ends++;
}

void async_call_start(struct async_call *async_call, shunt_channel *channel,
                      const shunt_method *method, const bulk_Order *order)
{
    *async_call = (struct async_call){
        .call = shunt_call_new(channel),
        .buffer = test_buffer_new(order->memory, order->size, order->segments, order->seed),
    };

    bulk_Load load = {.data = async_call->buffer.bulk, .seed = order->seed, .order = order};
    async_call->digest = load_digest(&load);
    CHECK_OK(shunt_stub_start(async_call->call, method, &load, NULL, (shunt_fn)on_async_end,
                              async_call));

    /* The list of segments is not borrowed. */
    free((void *)async_call->buffer.bulk.segments);
    async_call->buffer.bulk.segments = NULL;
}

void async_call_finish(struct async_call *async_call, shunt_status status)
{
    CHECK_STATUS(shunt_call_wait(async_call->call), status);
    CHECK(async_call->ends == 1 && async_call->status == status);
    shunt_call_free(async_call->call);
    test_buffer_free(&async_call->buffer);
}
