/* The rig's client. Each call that starts must end exactly once. */
#include "bulk_service.shunt.h"
#include "fuzz/calls/call_rig.h"

enum {
    WITH_TIMEOUT = 1,
    WITH_METADATA = 2,
    READS_REPLIES = 4,
    MAPS_REPLIES = 8,
    WAITS_FOR_READY = 16,
    UP = SHUNT_METHOD_CLIENT_STREAMS,
    DOWN = SHUNT_METHOD_SERVER_STREAMS,
};

static struct caller {
    shunt_call *call;
    const shunt_method *method; /* NULL unless it is running */
    unsigned options;
    bool must_succeed;
} callers[CALL_RIG_CALLS];

static shunt_channel *channel;

static void take_reply(shunt_fn fn, shunt_call *call, const void *reply, void *arg)
{
    const struct caller *caller = arg;

    (void)fn;
    REQUIRE(caller->method);
    metadata_inspect(shunt_call_headers(call));
    load_inspect(caller->method->reply, reply);
    if (caller->method->reply == &bulk_Load_type &&
        caller->options & (READS_REPLIES | MAPS_REPLIES))
        load_fetch(reply, caller->options & MAPS_REPLIES, NULL, NULL);
}

static void end_call(shunt_fn fn, shunt_call *call, shunt_status status, const void *reply,
                     void *arg)
{
    struct caller *caller = arg;

    REQUIRE(caller->method);
    if (getenv("FUZZ_VERBOSE"))
        fprintf(stderr, "%s: %d %s\n", caller->method->name, status, shunt_call_error(call));
    REQUIRE(status == SHUNT_OK || !caller->must_succeed);
    REQUIRE(status <= SHUNT_UNAUTHENTICATED);
    REQUIRE((reply != NULL) == (status == SHUNT_OK && !(caller->method->flags & DOWN)));
    require_harmless(shunt_call_error(call));
    metadata_inspect(shunt_call_trailers(call));
    if (reply)
        take_reply(fn, call, reply, arg);
    caller->method = NULL;
}

#define METHOD(name, flags, reply) \
    { \
        sizeof(shunt_method), flags, "f.F/" name, &bulk_Load_type, &(reply), \
            .run_done = end_call, .run_reply_message = (flags)&DOWN ? take_reply : NULL \
    }

const shunt_method client_methods[METHOD_COUNT] = {
    [METHOD_ECHO] = METHOD("Echo", SHUNT_METHOD_IDEMPOTENT, bulk_Load_type),
    [METHOD_PLAIN] = METHOD("Plain", 0, bulk_Load_type),
    [METHOD_PARTIAL] = METHOD("Partial", 0, bulk_Plain_type),
    [METHOD_RELAY] = METHOD("Relay", 0, bulk_Load_type),
    [METHOD_READ] = METHOD("Read", 0, bulk_Load_type),
    [METHOD_MAP] = METHOD("Map", 0, bulk_Load_type),
    [METHOD_HOLD] = METHOD("Hold", 0, bulk_Load_type),
    [METHOD_POUR] = METHOD("Pour", DOWN, bulk_Load_type),
    [METHOD_GATHER] = METHOD("Gather", UP, bulk_Load_type),
    [METHOD_BOUNCE] = METHOD("Bounce", UP | DOWN, bulk_Load_type),
    [METHOD_UNSERVED] = METHOD("Unserved", 0, bulk_Load_type),
};

void client_open(shunt_channel *opened)
{
    channel = opened;
    for (size_t i = 0; i < CALL_RIG_CALLS; i++) {
        callers[i] = (struct caller){.call = shunt_call_new(channel)};
        REQUIRE(callers[i].call);
    }
}

/* The methods' own functions do the work, so any pointer stands for a callback. */
static void start(struct caller *caller, const shunt_method *method, unsigned shape)
{
    const void *request = method->flags & UP ? NULL : load_make(shape);

    if (shunt_stub_start(caller->call, method, request, method->flags & DOWN ? abort : NULL, abort,
                         caller) == SHUNT_OK)
        caller->method = method;
}

void client_start(shunt_bytes *script)
{
    struct caller *caller = &callers[take_byte(script) % CALL_RIG_CALLS];
    const shunt_method *method = &client_methods[take_byte(script) % METHOD_COUNT];
    unsigned options = take_byte(script), shape = take_byte(script);
    shunt_call *call = caller->call;

    if (caller->method)
        return;
    caller->options = options;
    shunt_call_set_timeout(call, options & WITH_TIMEOUT ? SHUNT_SECOND : SHUNT_FOREVER);
    shunt_call_set_wait_for_ready(call, options & WAITS_FOR_READY);
    shunt_call_set_delivery(call, options & (READS_REPLIES | MAPS_REPLIES) ? SHUNT_DELIVER_SIZES
                                                                           : SHUNT_DELIVER_BYTES);
    shunt_metadata_clear(shunt_call_metadata(call));
    if (options & WITH_METADATA) {
        shunt_metadata_add(shunt_call_metadata(call), "key", shunt_str_of("value"));
        shunt_metadata_add(shunt_call_metadata(call), "key-bin", shunt_str_of("\n"));
    }
    start(caller, method, shape);
}

void client_step(shunt_bytes *script)
{
    struct caller *caller = &callers[take_byte(script) % CALL_RIG_CALLS];
    enum call_action action = take_byte(script) % ACTION_COUNT;
    unsigned shape = action == ACTION_SEND ? take_byte(script) : 0;

    if (!caller->method)
        return;
    if (action == ACTION_SEND && caller->method->flags & UP)
        for (unsigned count = shape & 128 ? 16 : 1; count > 0; count--)
            shunt_stub_send(caller->call, caller->method, load_make(shape), false);
    else if (action == ACTION_FINISH)
        shunt_call_close_send(caller->call);
    else if (action == ACTION_GIVE_UP)
        shunt_call_cancel(caller->call);
    else if (action == ACTION_PAUSE)
        shunt_call_pause(caller->call);
    else if (action == ACTION_RESUME)
        shunt_call_resume(caller->call);
}

void client_start_proof(void)
{
    callers[0].must_succeed = true;
    start(&callers[0], &client_methods[METHOD_ECHO], 5);
    REQUIRE(callers[0].method);
}

void client_close(void)
{
    char explanation[SHUNT_EXPLAIN_MAX];

    REQUIRE(shunt_channel_explain(channel, explanation, sizeof explanation) < sizeof explanation);
    shunt_channel_close(channel);
    for (size_t i = 0; i < CALL_RIG_CALLS; i++) {
        REQUIRE(!callers[i].method);
        shunt_call_free(callers[i].call);
    }
}
