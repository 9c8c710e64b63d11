#include "soak/peers/client.h"
#include "soak/peers/programs.h"
#include "support/harness.h"

struct client_link {
    enum link link;
    shunt_channel *channel;
    shunt_call *watch_call;
    bool is_watching;
    struct caller callers[WORKS];
};

static void take_turn(struct caller *caller);

static void receive(shunt_call *call, const soak_Payload *reply, void *caller)
{
    (void)call;
    caller_receive(caller, reply);
}

static void end(shunt_call *call, shunt_status status, void *arg)
{
    struct caller *caller = arg;

    job_end(caller->job, status, shunt_call_error(call));
    take_turn(caller);
}

static void end_echo(shunt_call *call, shunt_status status, const soak_Payload *reply, void *caller)
{
    if (status == SHUNT_OK)
        caller_receive(caller, reply);
    end(call, status, caller);
}

static void send_more(shunt_call *call, void *arg)
{
    struct caller *caller = arg;

    for (; caller->sent < caller->job->length; caller->sent++) {
        soak_Payload payload = caller_payload(caller);

        if (soak_Soak_EchoStream_send(call, &payload) != SHUNT_OK)
            return; /* there will be room, or the call's end will say why not */
    }
    shunt_call_close_send(call);
}

static void start(struct caller *caller)
{
    job_begin(caller->job);
    caller->sent = 0;
    if (caller->job->work == STREAM) {
        shunt_call_on_writable(caller->call, send_more, caller);
        CHECK_OK(soak_Soak_EchoStream_start(caller->call, receive, end, caller));
        send_more(caller->call, caller);
    } else {
        soak_Payload payload = caller_payload(caller);

        CHECK_OK(soak_Soak_Echo_start(caller->call, &payload, end_echo, caller));
    }
}

static void take_turn(struct caller *caller)
{
    enum turn turn = job_poll(caller->job);

    if (turn == TURN_TO_CALL)
        start(caller);
    else if (turn == TURN_TO_REST)
        caller_renew_call(caller);
}

static void end_watch(shunt_call *call, shunt_status status, const soak_Watcher *reply, void *arg)
{
    struct client_link *own = arg;

    (void)reply;
    own->is_watching = false;
    peer_client_watch_ended(own->link, status, shunt_call_error(call));
}

static void start_what_is_due(struct client_link *own)
{
    if (own->link < WATCHED_LINKS && !own->is_watching) {
        own->is_watching = true;
        peer_client_watch_began(own->link);
        CHECK_OK(soak_Soak_Watch_start(own->watch_call, &(soak_Watcher){.link = own->link},
                                       end_watch, own));
    }
    for (enum work work = 0; work < WORKS; work++)
        take_turn(&own->callers[work]);
}

static void open_link(struct client_link *own, enum link link, shunt_worker *worker)
{
    *own = (struct client_link){.link = link, .channel = client_open_channel(link, worker)};
    own->watch_call = client_new_call(own->channel);
    for (enum work work = 0; work < WORKS; work++)
        caller_open(&own->callers[work], own->channel, link, work);
}

static void close_link(struct client_link *own)
{
    shunt_channel_close(own->channel);
    shunt_call_free(own->watch_call);
    for (enum work work = 0; work < WORKS; work++)
        caller_close(&own->callers[work]);
    CHECK_EQUAL(shared->links[own->link].open_calls, 0);
}

void run_callback_client(void)
{
    struct client_link links[LINKS];
    size_t count = 0;
    shunt_worker *worker;

    CHECK_OK(shunt_worker_new(NULL, &worker));
    for (enum link link = 0; link < LINKS; link++)
        if (peer_target(link))
            open_link(&links[count++], link, worker);
    client_leave_at_sigterm();
    peer_set_up();
    while (!peer_is_leaving()) {
        for (size_t i = 0; i < count; i++)
            start_what_is_due(&links[i]);
        if (peer_wants_usage())
            peer_give_usage();
        shunt_worker_wait(worker, 2 * TICK);
    }
    for (size_t i = 0; i < count; i++)
        close_link(&links[i]);
    shunt_worker_free(worker);
}
