#include "soak/peers/server.h"

#include <signal.h>
#include <stdlib.h>

#include "soak/peers/payload.h"

static shunt_server *server;
static shunt_timer *ticker;

static void close_request(shunt_request *rq, void *state)
{
    (void)rq;
    free(state);
    peer_close_request();
}

void server_open_request(shunt_request *rq, void *state)
{
    CHECK_EQUAL(shunt_request_peer_proof(rq), shared->proof);
    peer_open_request();
    shunt_request_on_done(rq, close_request, state);
}

void server_check(shunt_request *rq, const soak_Payload *payload)
{
    shunt_bytes bytes = payload_bytes(payload);

    CHECK(payload->link < LINKS);
    peer_check_bytes(payload->seed, payload->size, bytes.data, bytes.size);
    if (shared->proof == SHUNT_PROOF_CERTIFICATE) /* its name begins with its generation */
        shared->links[payload->link].client_generation =
            (unsigned)strtoul(shunt_request_peer_name(rq), NULL, 10);
    peer_note_served(payload->link, shunt_request_lane(rq));
}

void server_end_stream(shunt_request *rq, shunt_status status)
{
    if (status == SHUNT_OK)
        shunt_request_finish(rq);
    else
        shunt_request_fail(rq, status, "the stream was cut short");
}

static void end_watch(shunt_request *rq, void *watcher)
{
    peer_server_watch_ended(((const soak_Watcher *)watcher)->link);
    shunt_request_fail(rq, SHUNT_UNAVAILABLE, "the watch is over");
}

static void begin_watch(shunt_request *rq, const soak_Watcher *watcher, void *state)
{
    (void)state;
    peer_server_watch_began(watcher->link);
    shunt_request_on_cancel(rq, end_watch, (void *)watcher);
}

static void tick(void *arg)
{
    (void)arg;
    if (peer_wants_usage())
        peer_give_usage();
    if (own_role == STEADY_SERVER)
        shunt_timer_start(ticker, 10 * TICK);
}

static void drain(int number)
{
    (void)number;
    shunt_server_drain(server, peer_drain_time()); /* NOLINT(bugprone-signal-handler): it is safe */
}

void server_run(soak_Soak_handlers handlers, unsigned threads)
{
    shunt_worker *worker;

    handlers.Watch = begin_watch;
    CHECK_OK(shunt_worker_new(NULL, &worker));
    CHECK_OK(shunt_server_new(SHUNT_SERVER_OPTIONS(.worker = worker), &server));
    CHECK_OK(soak_Soak_register(server, &handlers, NULL));
    CHECK_OK(shunt_server_set_threads(server, "soak.Soak/Echo,soak.Soak/EchoStream", threads));
    for (unsigned i = 0; peer_address(i); i++)
        CHECK_OK(shunt_server_listen(server, peer_address(i)));
    ticker = shunt_timer_new(worker, tick, NULL);
    CHECK(ticker);
    tick(NULL);
    signal(SIGTERM, drain);
    peer_set_up();
    CHECK_OK(shunt_server_run(server));
    signal(SIGTERM, SIG_IGN);
    shunt_timer_free(ticker);
    shunt_server_free(server);
    shunt_worker_free(worker);
    CHECK_EQUAL(shared->processes[own_role].open_requests, 0);
}
