#include "bench/server/serve.h"

#include <err.h>
#include <signal.h>
#include <stdlib.h>

#include "bench/common/cpus.h"
#include "bench/common/full.h"
#include "bench/common/meeting.h"
#include "bench/server/echo.h"
#include "bench/server/gather.h"
#include "bench/server/sink.h"

static shunt_server *server;
static void (*announcer)(const char *address);

/* Without the interceptor, the call would be measured as cheaper than it is. */
static void refuse_full(shunt_request *rq, const shunt_bench_Payload *request, void *state)
{
    (void)request, (void)state;
    shunt_request_fail(rq, SHUNT_FAILED_PRECONDITION,
                       "the server checks no token; give --full to both ends or to neither");
}

static shunt_status register_handlers(struct sink *sink, const struct arguments *arguments)
{
    bool is_full = arguments->is_full;
    const shunt_bench_Bench_handlers handlers = {.Echo = echo_call,
                                                 .EchoStream = echo_stream,
                                                 .EchoBulk = echo_bulk,
                                                 .Reserve = sink_reserve,
                                                 .Write = sink_write,
                                                 .Map = sink_map,
                                                 .Gather = gather,
                                                 .EchoFull = is_full ? echo_full : refuse_full,
                                                 .Work = echo_after_work,
                                                 .Sleep = echo_after_sleep};
    shunt_status status = shunt_bench_Bench_register(server, &handlers, sink);

    if (status == SHUNT_OK)
        status = shunt_server_set_delivery(server, "shunt.bench.Bench/Write", SHUNT_DELIVER_SIZES);
    if (status == SHUNT_OK)
        status = shunt_server_set_delivery(server, "shunt.bench.Bench/Map", SHUNT_DELIVER_SIZES);
    if (status == SHUNT_OK && arguments->handler_threads > 0)
        status = shunt_server_set_threads(server, "shunt.bench.Bench/Work,shunt.bench.Bench/Sleep",
                                          arguments->handler_threads);
    if (status == SHUNT_OK && is_full)
        status = shunt_server_intercept(server, full_check_token, NULL, NULL);
    return status;
}

static void stop(int signal_number)
{
    (void)signal_number;
    shunt_server_stop(server); /* NOLINT(bugprone-signal-handler): it is safe there */
}

/* The last worker announces, so that means that all of them are pinned and running. */
static shunt_status prepare_worker(shunt_worker *worker, unsigned index, void *arg)
{
    const struct arguments *arguments = arg;

    (void)worker;
    if (arguments->cpu >= 0)
        pin_to_cpu(cpu_after(arguments->cpu, index));
    if (index + 1 == arguments->workers)
        announcer(shunt_server_address(server, 0));
    return SHUNT_OK;
}

void serve_no_more(void)
{
    shunt_server_drain(server, SHUNT_SECOND);
}

int serve(const struct arguments *arguments, void (*announce)(const char *address))
{
    bool is_meeting = arguments->role == ROLE_MEET;
    const shunt_server_options *options =
        SHUNT_SERVER_OPTIONS(.wait = arguments->wait, .workers = arguments->workers,
                             .worker_init = prepare_worker, .hook_arg = (void *)arguments,
                             .lanes = is_meeting ? MEETING_LANES : NULL,
                             .credentials = is_meeting ? meeting_credentials() : NULL);
    struct sink sink = {.gpu = arguments->gpu, .max_memory = arguments->max_memory};
    shunt_status status = shunt_server_new(options, &server);

    announcer = announce;
    if (status == SHUNT_OK)
        status = is_meeting ? shunt_bench_Bench_register(
                                  server, &(shunt_bench_Bench_handlers){.Gather = gather}, NULL)
                            : register_handlers(&sink, arguments);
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
