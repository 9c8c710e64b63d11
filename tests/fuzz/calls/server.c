/* The rig's server. Each request that reaches a handler must be done exactly once. */
#include "bulk_service.shunt.h"
#include "fuzz/calls/call_rig.h"

enum {
    HELD_MAX = 8
};

static shunt_method methods[METHOD_UNSERVED];

/* Requests that wait for the script, or for the end of their stream. */
static struct held {
    shunt_request *rq;
    const shunt_method *method;
} held[HELD_MAX];

static unsigned undone_count;

static void answer(shunt_request *rq, const shunt_method *method, unsigned shape)
{
    if (method->flags & SHUNT_METHOD_SERVER_STREAMS)
        shunt_request_finish(rq);
    else
        shunt_stub_reply(rq, method, load_make(shape));
}

static shunt_request *let_go(struct held *place)
{
    shunt_request *rq = place->rq;

    place->rq = NULL;
    return rq;
}

static void take_message(shunt_fn fn, shunt_request *rq, const void *message, void *arg)
{
    struct held *place = arg;

    (void)fn;
    REQUIRE(place->rq == rq);
    if (!message) {
        answer(let_go(place), place->method, 1);
        return;
    }
    load_inspect(place->method->request, message);
    if (place->method == &methods[METHOD_BOUNCE])
        shunt_stub_write(rq, place->method, message, false);
    else
        load_fetch(message, false, NULL, NULL);
}

static void hold(shunt_request *rq, const shunt_method *method)
{
    struct held *place = held;

    while (place < held + HELD_MAX && place->rq)
        place++;
    if (place == held + HELD_MAX) {
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "too many are held");
        return;
    }
    *place = (struct held){rq, method};
    if (method->flags & SHUNT_METHOD_CLIENT_STREAMS)
        shunt_stub_on_message(rq, abort, place);
}

static void answer_after_fetch(void *rq)
{
    answer(rq, &methods[METHOD_READ], 1);
}

static void note_done(shunt_request *rq, void *mark)
{
    (void)rq;
    free(mark); /* for ASan to see it twice */
    REQUIRE(undone_count-- > 0);
}

static void handle(shunt_fn fn, shunt_request *rq, const void *request, void *state)
{
    const shunt_method *method = state;
    enum method which = (enum method)(method - methods);

    (void)fn;
    undone_count++;
    shunt_request_on_done(rq, note_done, malloc(1));
    metadata_inspect(shunt_request_metadata(rq));
    if (shunt_metadata_get(shunt_request_metadata(rq), "key").data) {
        shunt_metadata_add(shunt_request_headers(rq), "head", shunt_str_of("first"));
        shunt_metadata_add(shunt_request_trailers(rq), "tail", shunt_str_of("last"));
    }
    if (request)
        load_inspect(method->request, request);
    if (which <= METHOD_RELAY)
        shunt_stub_reply(rq, method, request);
    else if (which <= METHOD_MAP)
        load_fetch(request, which == METHOD_MAP, answer_after_fetch, rq);
    else
        hold(rq, method);
}

void server_register(shunt_server *server)
{
    for (enum method i = 0; i < METHOD_UNSERVED; i++) {
        const shunt_method *method = &methods[i];

        methods[i] = client_methods[i];
        methods[i].request = methods[i].reply = i == METHOD_PLAIN     ? &bulk_Plain_type
                                                : i == METHOD_PARTIAL ? &bulk_Partial_type
                                                                      : &bulk_Load_type;
        methods[i].run_handler = handle;
        if (method->flags & SHUNT_METHOD_CLIENT_STREAMS)
            methods[i].run_request_message = take_message;
        REQUIRE(shunt_stub_register(server, &method, &(shunt_fn){abort}, 1, &methods[i]) ==
                SHUNT_OK);
        if ((i >= METHOD_RELAY && i <= METHOD_MAP) || i == METHOD_GATHER)
            REQUIRE(shunt_server_set_delivery(server, method->name, SHUNT_DELIVER_SIZES) ==
                    SHUNT_OK);
    }
}

void server_step(shunt_bytes *script)
{
    struct held *place = &held[take_byte(script) % HELD_MAX];
    enum call_action action = take_byte(script) % ACTION_COUNT;
    unsigned shape = action <= ACTION_FINISH ? take_byte(script) : 0;

    if (!place->rq)
        return;
    if (action == ACTION_SEND && place->method->flags & SHUNT_METHOD_SERVER_STREAMS)
        for (unsigned count = shape & 128 ? 16 : 1; count > 0; count--)
            shunt_stub_write(place->rq, place->method, load_make(shape), false);
    else if (action == ACTION_FINISH)
        answer(let_go(place), place->method, shape);
    else if (action == ACTION_GIVE_UP)
        shunt_request_fail(let_go(place), SHUNT_ABORTED, "the script says so");
    else if (action == ACTION_PAUSE)
        shunt_request_pause(place->rq);
    else if (action == ACTION_RESUME)
        shunt_request_resume(place->rq);
}

void server_answer_all(void)
{
    for (struct held *place = held; place < held + HELD_MAX; place++)
        if (place->rq)
            shunt_request_fail(let_go(place), SHUNT_ABORTED, "the script is over");
}

void server_check_done(void)
{
    REQUIRE(undone_count == 0);
}
