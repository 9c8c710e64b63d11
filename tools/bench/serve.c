#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "sink.h"

static shunt_server *server;

static void echo(shunt_request *rq, const shunt_bench_Payload *request, void *state)
{
    (void)state;
    shunt_bench_Bench_Echo_reply(rq, request);
}

static void echo_bulk(shunt_request *rq, const shunt_bench_Transfer *request, void *state)
{
    (void)state;
    shunt_bench_Bench_EchoBulk_reply(rq, request);
}

static shunt_status register_handlers(struct sink *sink)
{
    static const shunt_bench_Bench_handlers handlers = {.Echo = echo,
                                                        .EchoBulk = echo_bulk,
                                                        .Reserve = sink_reserve,
                                                        .Write = sink_write,
                                                        .Map = sink_map};
    shunt_status status = shunt_bench_Bench_register(server, &handlers, sink);

    if (status == SHUNT_OK)
        status = shunt_server_set_delivery(server, "shunt.bench.Bench/Write", SHUNT_DELIVER_SIZES);
    if (status == SHUNT_OK)
        status = shunt_server_set_delivery(server, "shunt.bench.Bench/Map", SHUNT_DELIVER_SIZES);
    return status;
}

static void stop(int signal_number)
{
    (void)signal_number;
    shunt_server_stop(server); /* NOLINT(bugprone-signal-handler): it is safe there */
}

/* The last worker announces, so the line means that all of them are pinned and running. */
static shunt_status prepare_worker(shunt_worker *worker, unsigned index, void *arg)
{
    const struct arguments *arguments = arg;

    (void)worker;
    if (arguments->cpu >= 0)
        pin_to_cpu(index == 0 ? arguments->cpu
                              : (arguments->cpu + (int)index) % (int)sysconf(_SC_NPROCESSORS_ONLN));
    if (index + 1 == arguments->workers) {
        printf("listening on %s\n", shunt_server_address(server, 0));
        fflush(stdout);
    }
    return SHUNT_OK;
}

int serve(const struct arguments *arguments)
{
    const shunt_server_options *options =
        SHUNT_SERVER_OPTIONS(.wait = arguments->wait, .workers = arguments->workers,
                             .worker_init = prepare_worker, .hook_arg = (void *)arguments);
    struct sink sink = {.gpu = arguments->gpu, .max_memory = arguments->max_memory};
    shunt_status status = shunt_server_new(options, &server);

    if (status == SHUNT_OK)
        status = register_handlers(&sink);
    if (status == SHUNT_OK)
        status = shunt_server_listen(server, arguments->address);
    if (status == SHUNT_OK) {
        signal(SIGINT, stop);
        signal(SIGTERM, stop);
        status = shunt_server_run(server);
        signal(SIGINT, SIG_IGN);
        signal(SIGTERM, SIG_IGN);
    }
    if (status != SHUNT_OK)
        warnx("%s", shunt_last_error());
    shunt_server_free(server);
    return status == SHUNT_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
