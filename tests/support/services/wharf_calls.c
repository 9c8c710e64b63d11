/* The client's side of the wharf. */
#include "support/services/wharf.h"

#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static void add_wharf(shunt_server *serving, shunt_delivery delivery)
{
    wharf_register(serving, delivery);
    CHECK_EQUAL(atexit(wharf_check_at_exit), 0);
}

static void add_wharf_for_bytes(shunt_server *serving)
{
    add_wharf(serving, SHUNT_DELIVER_BYTES);
}

static void add_wharf_for_sizes(shunt_server *serving)
{
    add_wharf(serving, SHUNT_DELIVER_SIZES);
}

struct server wharf_start(shunt_delivery delivery, const struct server_spec *spec)
{
    struct server_spec whole = spec ? *spec : (struct server_spec){0};

    ledger_open();
    whole.before_run = delivery == SHUNT_DELIVER_BYTES ? add_wharf_for_bytes : add_wharf_for_sizes;
    return server_start(&whole);
}

void wharf_begin_with(shunt_delivery delivery, const struct server_spec *spec,
                      const shunt_channel_options *options)
{
    server = wharf_start(delivery, spec);
    client = client_open(server.address, options);
    shunt_call_set_delivery(client.call, delivery);
}

void wharf_begin(shunt_delivery delivery)
{
    wharf_begin_with(delivery, NULL, NULL);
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

const wharf_Receipt *check_inspect(shunt_call *call, const wharf_Load *load)
{
    const wharf_Receipt *receipt;

    CHECK_OK(wharf_Wharf_Inspect(call, load, &receipt));
    CHECK_EQUAL(receipt->digest, load_digest(load));
    return receipt;
}

const wharf_Load *check_echo(shunt_call *call, const wharf_Load *load)
{
    const wharf_Load *echo;

    CHECK_OK(wharf_Wharf_Echo(call, load, &echo));
    CHECK_EQUAL(load_digest(echo), load_digest(load));
    return echo;
}

const wharf_Load *check_make(shunt_call *call, const wharf_Order *order)
{
    const wharf_Load *made;

    CHECK_OK(wharf_Wharf_Make(call, order, &made));
    CHECK_EQUAL(made->data.size, order->size);
    CHECK(made->data.segment_count == 0 && value_holds(&made->data, order->seed));
    return made;
}

static void on_shipped(shunt_call *call, shunt_status status, const wharf_Receipt *receipt,
                       void *arg)
{
    struct shipment *shipment = arg;

    (void)call;
    cargo_spoil(&shipment->cargo);
    CHECK(status != SHUNT_OK || receipt->digest == shipment->digest);
    shipment->status = status;
    shipment->ends++;
}

void shipment_start(struct shipment *shipment, shunt_channel *channel, const shunt_method *method,
                    const wharf_Order *order)
{
    *shipment = (struct shipment){
        .call = shunt_call_new(channel),
        .cargo = cargo_new(order->memory, order->size, order->segments, order->seed),
    };

    wharf_Load load = {.data = shipment->cargo.bulk, .seed = order->seed, .order = order};
    shipment->digest = load_digest(&load);
    CHECK_OK(shunt_stub_start(shipment->call, method, &load, NULL, (shunt_fn)on_shipped, shipment));

    /* The list of segments is not borrowed. */
    free((void *)shipment->cargo.bulk.segments);
    shipment->cargo.bulk.segments = NULL;
}

void shipment_finish(struct shipment *shipment, shunt_status status)
{
    CHECK_STATUS(shunt_call_wait(shipment->call), status);
    CHECK(shipment->ends == 1 && shipment->status == status);
    shunt_call_free(shipment->call);
    cargo_free(&shipment->cargo);
}
