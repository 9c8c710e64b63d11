/* One echo stream for each client, with `depth` messages on their way. Each echo is checked. */
#include "bench/client/trial.h"
#include "bench/common/payload.h"

struct flow {
    struct streams *all;
    shunt_call *call;
    uint64_t sent, received;
    shunt_time *started_at; /* by number, masked */
    bool is_closed;
};

struct streams {
    struct flow *flows;
    size_t depth, running;
    size_t mask; /* one less than a power of two, since a division would show in the rate */
    struct payload payload;
    struct tally tally;
};

static void send_more(shunt_call *call, void *arg)
{
    struct flow *flow = arg;
    struct streams *all = flow->all;

    while (!all->tally.is_stopping && flow->sent - flow->received < all->depth) {
        shunt_bench_Payload message = payload_stamp(&all->payload, flow->sent);
        shunt_time now = tally_begin_call(&all->tally);
        shunt_status status = shunt_bench_Bench_EchoStream_send(call, &message);

        if (status == SHUNT_WOULD_BLOCK)
            return;
        if (status == SHUNT_OK)
            flow->started_at[flow->sent++ & all->mask] = now;
        else
            tally_add_error(&all->tally, status, shunt_last_error());
    }
    if (all->tally.is_stopping && !flow->is_closed) {
        flow->is_closed = true;
        shunt_call_close_send(call);
    }
}

static void on_echo(shunt_call *call, const shunt_bench_Payload *echo, void *arg)
{
    struct flow *flow = arg;
    struct streams *all = flow->all;

    tally_end_call(&all->tally, flow->started_at[flow->received & all->mask]);
    if (flow->received == flow->sent ||
        !payload_is_echoed(&all->payload, flow->received, echo->data))
        tally_add_error(&all->tally, SHUNT_DATA_LOSS, WRONG_ECHO);
    flow->received++;
    send_more(call, flow);
}

static void on_done(shunt_call *call, shunt_status status, void *arg)
{
    struct flow *flow = arg;

    flow->all->running--;
    if (status != SHUNT_OK)
        tally_add_error(&flow->all->tally, status, shunt_call_error(call));
    else if (!flow->is_closed || flow->received != flow->sent)
        tally_add_error(&flow->all->tally, SHUNT_DATA_LOSS, "a stream ended early");
}

static void start(struct flow *flow)
{
    flow->sent = flow->received = 0;
    flow->is_closed = false;
    flow->all->running++;

    shunt_status status = shunt_bench_Bench_EchoStream_start(flow->call, on_echo, on_done, flow);
    if (status == SHUNT_OK)
        send_more(flow->call, flow);
    else
        on_done(flow->call, status, flow);
}

static void run_streams(struct trial *trial, shunt_time duration)
{
    struct streams *all = trial->state;

    tally_start(&all->tally, duration);
    for (size_t i = 0; i < trial->workload->clients && !all->tally.is_stopping; i++)
        start(&all->flows[i]);
    while (all->running > 0)
        shunt_worker_wait(trial->worker, SHUNT_FOREVER);
    tally_stop(&all->tally);
}

static shunt_status open_streams(struct trial *trial)
{
    const struct workload *workload = trial->workload;
    struct streams *all = trial->state = or_exit(calloc(1, sizeof *all));

    all->flows = or_exit(calloc(workload->clients, sizeof *all->flows));
    all->depth = workload->depth;
    while (all->mask + 1 < all->depth)
        all->mask = 2 * all->mask + 1;
    all->payload = payload_new(workload->size);
    for (size_t i = 0; i < workload->clients; i++) {
        all->flows[i] =
            (struct flow){.all = all,
                          .call = trial_call_new(trial, trial->channels[i]),
                          .started_at = or_exit(calloc(all->mask + 1, sizeof(shunt_time)))};
        shunt_call_on_writable(all->flows[i].call, send_more, &all->flows[i]);
    }
    return SHUNT_OK;
}

static void close_streams(struct trial *trial)
{
    struct streams *all = trial->state;

    outcome_set_calls(&trial->outcome, &all->tally);
    for (size_t i = 0; i < trial->workload->clients; i++) {
        shunt_call_free(all->flows[i].call);
        free(all->flows[i].started_at);
    }
    free(all->flows);
    free(all->payload.bytes);
    free(all);
}

const struct driver stream_driver = {open_streams, run_streams, close_streams};
