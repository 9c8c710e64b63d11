/*
 * Polls many daemons from one thread, in a libuv loop. All the channels share one worker, and so
 * one descriptor. A daemon that is down fails fast while its channel reconnects, and one that hangs
 * costs a round no more than the timeout.
 */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <uv.h>

#include "aggregator.shunt.h"
#include "common/common.h"

static const char usage[] =
    "usage: aggregator [-n ROUNDS] [-i INTERVAL_MS] [-t TIMEOUT_MS] ADDRESS...\n"
    "Without -n it runs until SIGINT or SIGTERM.\n";

struct node {
    struct aggregator *aggregator;
    const char *address;
    shunt_channel *channel;
    shunt_call *call;
    shunt_channel_state reported;
};

struct aggregator {
    unsigned rounds, interval_ms, timeout_ms;
    struct node *nodes;
    size_t node_count;

    unsigned round;
    size_t pending, answered;
    double load;
    bool is_closing;

    shunt_worker *worker;
    uv_loop_t loop;
    uv_prepare_t before_sleep;
    uv_poll_t readable;
    uv_idle_t busy;
    uv_timer_t next_round;
    uv_signal_t interrupt, terminate;
};

static void check_uv(int result)
{
    if (result < 0)
        errx(1, "libuv: %s", uv_strerror(result));
}

/* These three callbacks are all that it takes to drive a worker from libuv. */

static void on_readable(uv_poll_t *handle, int status, int events)
{
    struct aggregator *aggregator = handle->loop->data;

    (void)events;
    check_uv(status);
    shunt_worker_progress(aggregator->worker);
}

static void on_busy(uv_idle_t *handle)
{
    struct aggregator *aggregator = handle->loop->data;

    shunt_worker_progress(aggregator->worker);
}

/* An active idle handle keeps the loop awake without starving its other handles. */
static void on_before_sleep(uv_prepare_t *handle)
{
    struct aggregator *aggregator = handle->loop->data;

    if (shunt_worker_arm(aggregator->worker))
        uv_idle_stop(&aggregator->busy);
    else
        uv_idle_start(&aggregator->busy, on_busy);
}

/* A round asks every node once. The next starts an interval after its last answer. */

static void start_round(uv_timer_t *timer);

static void end_round(struct aggregator *aggregator)
{
    printf("round %u: %zu of %zu answered, total load %.2f\n", aggregator->round,
           aggregator->answered, aggregator->node_count, aggregator->load);
    if (aggregator->round == aggregator->rounds)
        uv_stop(&aggregator->loop);
    else
        uv_timer_start(&aggregator->next_round, start_round, aggregator->interval_ms, 0);
}

static void on_sample(shunt_call *call, shunt_status status, const monitor_SampleReply *reply,
                      void *arg)
{
    struct node *node = arg;
    struct aggregator *aggregator = node->aggregator;

    if (aggregator->is_closing)
        return;
    if (status == SHUNT_OK) {
        printf("  %s: pid %d, load %.2f\n", node->address, reply->pid, reply->load);
        aggregator->answered++;
        aggregator->load += reply->load;
    } else {
        printf("  %s: %s: %s\n", node->address, shunt_status_name(status), shunt_call_error(call));
    }
    if (--aggregator->pending == 0)
        end_round(aggregator);
}

static void start_round(uv_timer_t *timer)
{
    struct aggregator *aggregator = timer->loop->data;
    const monitor_SampleRequest request = {0};

    aggregator->round++;
    aggregator->pending = aggregator->node_count;
    aggregator->answered = 0;
    aggregator->load = 0;
    for (size_t i = 0; i < aggregator->node_count; i++) {
        struct node *node = &aggregator->nodes[i];
        shunt_status status = monitor_Node_Sample_start(node->call, &request, on_sample, node);

        if (status != SHUNT_OK) /* a failed start never calls back */
            on_sample(node->call, status, NULL, node);
    }
}

/* Each attempt to reconnect changes the state twice, so only the news is reported. */
static void on_state(shunt_channel *channel, shunt_channel_state state, const char *why, void *arg)
{
    struct node *node = arg;

    if (state == SHUNT_CHANNEL_CONNECTING || state == node->reported)
        return;
    node->reported = state;
    if (state == SHUNT_CHANNEL_READY)
        printf("%s is up, over %s\n", node->address, shunt_channel_lane(channel));
    else
        printf("%s is down: %s\n", node->address, why);
}

static void open_node(struct aggregator *aggregator, struct node *node, const char *address)
{
    const shunt_channel_options *options =
        SHUNT_CHANNEL_OPTIONS(.worker = aggregator->worker, .on_state = on_state,
                              .on_state_arg = node);

    *node = (struct node){.aggregator = aggregator, .address = address};
    check(shunt_channel_new(address, options, &node->channel)); /* it never blocks the loop */
    node->call = shunt_call_new(node->channel);
    if (!node->call)
        errx(1, "out of memory");
    shunt_call_set_timeout(node->call, aggregator->timeout_ms * SHUNT_MS);
}

static void open_nodes(struct aggregator *aggregator, char **addresses, size_t count)
{
    aggregator->node_count = count;
    aggregator->nodes = calloc(count, sizeof *aggregator->nodes);
    if (!aggregator->nodes)
        errx(1, "out of memory");
    for (size_t i = 0; i < count; i++)
        open_node(aggregator, &aggregator->nodes[i], addresses[i]);
}

static void close_nodes(struct aggregator *aggregator)
{
    aggregator->is_closing = true; /* freeing a running call runs its callback */
    for (size_t i = 0; i < aggregator->node_count; i++) {
        shunt_call_free(aggregator->nodes[i].call);
        shunt_channel_close(aggregator->nodes[i].channel);
    }
    free(aggregator->nodes);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    uv_stop(handle->loop);
}

static void open_loop(struct aggregator *aggregator)
{
    uv_loop_t *loop = &aggregator->loop;

    check_uv(uv_loop_init(loop));
    loop->data = aggregator;
    check_uv(uv_poll_init(loop, &aggregator->readable, shunt_worker_fd(aggregator->worker)));
    check_uv(uv_poll_start(&aggregator->readable, UV_READABLE, on_readable));
    check_uv(uv_prepare_init(loop, &aggregator->before_sleep));
    check_uv(uv_prepare_start(&aggregator->before_sleep, on_before_sleep));
    check_uv(uv_idle_init(loop, &aggregator->busy));
    check_uv(uv_timer_init(loop, &aggregator->next_round));
    check_uv(uv_timer_start(&aggregator->next_round, start_round, 0, 0));
    check_uv(uv_signal_init(loop, &aggregator->interrupt));
    check_uv(uv_signal_start(&aggregator->interrupt, on_signal, SIGINT));
    check_uv(uv_signal_init(loop, &aggregator->terminate));
    check_uv(uv_signal_start(&aggregator->terminate, on_signal, SIGTERM));
}

static void close_handle(uv_handle_t *handle, void *arg)
{
    (void)arg;
    uv_close(handle, NULL);
}

static void close_loop(uv_loop_t *loop)
{
    uv_walk(loop, close_handle, NULL);
    uv_run(loop, UV_RUN_DEFAULT);
    check_uv(uv_loop_close(loop));
}

static bool parse_options(struct aggregator *aggregator, int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "n:i:t:")) != -1;) {
        if (option == 'n')
            aggregator->rounds = (unsigned)parse_number(optarg, 1, UINT32_MAX);
        else if (option == 'i')
            aggregator->interval_ms = (unsigned)parse_number(optarg, 1, UINT32_MAX);
        else if (option == 't')
            aggregator->timeout_ms = (unsigned)parse_number(optarg, 1, UINT32_MAX);
        else
            return false;
    }
    return optind < argc;
}

int main(int argc, char **argv)
{
    struct aggregator aggregator = {.interval_ms = 1000, .timeout_ms = 500};

    if (!parse_options(&aggregator, argc, argv)) {
        fputs(usage, stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    check(shunt_worker_new(NULL, &aggregator.worker));
    open_nodes(&aggregator, argv + optind, (size_t)(argc - optind));
    open_loop(&aggregator);

    uv_run(&aggregator.loop, UV_RUN_DEFAULT);

    close_loop(&aggregator.loop); /* first, since it watches the worker's descriptor */
    close_nodes(&aggregator);
    shunt_worker_free(aggregator.worker);
    return 0;
}
