#include <pthread.h>
#include <unistd.h>

#include "soak/peers/client.h"
#include "soak/peers/programs.h"
#include "support/harness.h"

struct client_link {
    enum link link;
    shunt_channel *channel;
    shunt_call *watch_call;
    struct caller callers[WORKS];
    pthread_t threads[WORKS], watcher;
};

static shunt_status echo(struct caller *caller)
{
    soak_Payload payload = caller_payload(caller);
    const soak_Payload *reply;
    shunt_status status = soak_Soak_Echo(caller->call, &payload, &reply);

    if (status == SHUNT_OK)
        caller_receive(caller, reply);
    return status;
}

/* One message at a time. If a send fails, the reading says why. */
static shunt_status echo_stream(struct caller *caller)
{
    shunt_status status = soak_Soak_EchoStream_open(caller->call);

    for (; status == SHUNT_OK; caller->sent++) {
        const soak_Payload *reply;

        if (caller->sent < caller->job->length) {
            soak_Payload payload = caller_payload(caller);

            (void)soak_Soak_EchoStream_send_wait(caller->call, &payload);
        } else {
            shunt_call_close_send(caller->call);
        }
        status = soak_Soak_EchoStream_recv(caller->call, &reply);
        if (status == SHUNT_OK)
            caller_receive(caller, reply);
    }
    return status == SHUNT_END_OF_STREAM ? SHUNT_OK : status;
}

static void *keep_calling(void *arg)
{
    struct caller *caller = arg;

    for (enum turn turn; (turn = job_wait(caller->job)) != TURN_TO_LEAVE;) {
        if (turn == TURN_TO_REST) {
            caller_renew_call(caller);
            continue;
        }
        job_begin(caller->job);
        caller->sent = 0;

        shunt_status status = caller->job->work == STREAM ? echo_stream(caller) : echo(caller);
        job_end(caller->job, status, shunt_call_error(caller->call));
    }
    return NULL;
}

static void *keep_watching(void *arg)
{
    struct client_link *own = arg;

    while (own->link < WATCHED_LINKS && !peer_is_leaving()) {
        const soak_Watcher *reply;

        peer_client_watch_began(own->link);

        shunt_status status =
            soak_Soak_Watch(own->watch_call, &(soak_Watcher){.link = own->link}, &reply);
        peer_client_watch_ended(own->link, status, shunt_call_error(own->watch_call));
    }
    return NULL;
}

static void open_link(struct client_link *own, enum link link)
{
    *own = (struct client_link){.link = link, .channel = client_open_channel(link, NULL)};
    own->watch_call = client_new_call(own->channel);
    CHECK_EQUAL(pthread_create(&own->watcher, NULL, keep_watching, own), 0);
    for (enum work work = 0; work < WORKS; work++) {
        caller_open(&own->callers[work], own->channel, link, work);
        CHECK_EQUAL(pthread_create(&own->threads[work], NULL, keep_calling, &own->callers[work]),
                    0);
    }
}

/* The threads are inside their calls when the channel closes. */
static void close_link(struct client_link *own)
{
    shunt_channel_close(own->channel);
    CHECK_EQUAL(pthread_join(own->watcher, NULL), 0);
    shunt_call_free(own->watch_call);
    for (enum work work = 0; work < WORKS; work++) {
        CHECK_EQUAL(pthread_join(own->threads[work], NULL), 0);
        caller_close(&own->callers[work]);
    }
}

void run_threaded_client(void)
{
    struct client_link links[LINKS];
    size_t count = 0;

    for (enum link link = 0; link < LINKS; link++)
        if (peer_target(link))
            open_link(&links[count++], link);
    client_leave_at_sigterm();
    peer_set_up();
    while (!peer_is_leaving()) {
        if (peer_wants_usage())
            peer_give_usage();
        usleep(10 * TICK / SHUNT_US);
    }
    for (size_t i = 0; i < count; i++)
        close_link(&links[i]);
}
