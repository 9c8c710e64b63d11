/* The scene's client. Each call that starts must end exactly once. */
#include "fuzz/scene.h"
#include "wharf.shunt.h"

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
} callers[SCENE_CALLS];

static shunt_channel *channel;

static void take_reply(shunt_fn fn, shunt_call *call, const void *reply, void *arg)
{
    const struct caller *caller = arg;

    (void)fn;
    REQUIRE(caller->method);
    metadata_inspect(shunt_call_headers(call));
    load_inspect(caller->method->reply, reply);
    if (caller->method->reply == &wharf_Load_type &&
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
        sizeof(shunt_method), flags, "f.F/" name, &wharf_Load_type, &(reply), \
            .run_done = end_call, .run_reply_message = (flags)&DOWN ? take_reply : NULL \
    }

const shunt_method client_methods[METHOD_COUNT] = {
    [METHOD_ECHO] = METHOD("Echo", SHUNT_METHOD_IDEMPOTENT, wharf_Load_type),
    [METHOD_PLAIN] = METHOD("Plain", 0, wharf_Load_type),
    [METHOD_PARTIAL] = METHOD("Partial", 0, wharf_Plain_type),
    [METHOD_RELAY] = METHOD("Relay", 0, wharf_Load_type),
    [METHOD_READ] = METHOD("Read", 0, wharf_Load_type),
    [METHOD_MAP] = METHOD("Map", 0, wharf_Load_type),
    [METHOD_HOLD] = METHOD("Hold", 0, wharf_Load_type),
    [METHOD_POUR] = METHOD("Pour", DOWN, wharf_Load_type),
    [METHOD_GATHER] = METHOD("Gather", UP, wharf_Load_type),
    [METHOD_BOUNCE] = METHOD("Bounce", UP | DOWN, wharf_Load_type),
    [METHOD_UNSERVED] = METHOD("Unserved", 0, wharf_Load_type),
};

void client_open(shunt_channel *opened)
{
    channel = opened;
    for (size_t i = 0; i < SCENE_CALLS; i++) {
        callers[i] = (struct caller){.call = shunt_call_new(channel)};
        REQUIRE(callers[i].call);
    }
}

/* The methods' own functions do the work, so any pointer stands for a callback. */
static void start(struct caller *caller, const shunt_method *method, unsigned cargo)
{
    const void *request = method->flags & UP ? NULL : load_make(cargo);

    if (shunt_stub_start(caller->call, method, request, method->flags & DOWN ? abort : NULL, abort,
                         caller) == SHUNT_OK)
        caller->method = method;
}

void client_start(shunt_bytes *script)
{
    struct caller *caller = &callers[take_byte(script) % SCENE_CALLS];
    const shunt_method *method = &client_methods[take_byte(script) % METHOD_COUNT];
    unsigned options = take_byte(script), cargo = take_byte(script);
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
    start(caller, method, cargo);
}

void client_act(shunt_bytes *script)
{
    struct caller *caller = &callers[take_byte(script) % SCENE_CALLS];
    enum act act = take_byte(script) % ACT_COUNT;
    unsigned cargo = act == ACT_SEND ? take_byte(script) : 0;

    if (!caller->method)
        return;
    if (act == ACT_SEND && caller->method->flags & UP)
        for (unsigned count = cargo & 128 ? 16 : 1; count > 0; count--)
            shunt_stub_send(caller->call, caller->method, load_make(cargo), false);
    else if (act == ACT_FINISH)
        shunt_call_close_send(caller->call);
    else if (act == ACT_GIVE_UP)
        shunt_call_cancel(caller->call);
    else if (act == ACT_PAUSE)
        shunt_call_pause(caller->call);
    else if (act == ACT_RESUME)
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
    char story[SHUNT_EXPLAIN_MAX];

    REQUIRE(shunt_channel_explain(channel, story, sizeof story) < sizeof story);
    shunt_channel_close(channel);
    for (size_t i = 0; i < SCENE_CALLS; i++) {
        REQUIRE(!callers[i].method);
        shunt_call_free(callers[i].call);
    }
}
