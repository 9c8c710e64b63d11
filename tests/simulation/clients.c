/* Clients: they start calls, feed and pause streams, read replies, cancel, reuse and free. */
#include "client/call_queue.h"
#include "simulation/heap.h"
#include "simulation/network.h"
#include "simulation/programs.h"

enum {
    OWN_CALLERS = 5,
    CALLER_COUNT = OWN_CALLERS + 4, /* the others forward */
};

/* A shunt_call, which is used for one story after another. */
struct caller {
    shunt_call *call;
    struct call_queue *queue;
    bool wants_sizes;
    struct party *party; /* the latest */
};

static struct caller callers[CALLER_COUNT];
static struct story *stories[STORIES_MAX];
static unsigned story_count;

void clients_begin(void)
{
    memset(callers, 0, sizeof callers);
    story_count = 0;
}

struct story *story_numbered(uint64_t number)
{
    REQUIRE(number < story_count, "there is no call %llu", (unsigned long long)number);
    return stories[number];
}

static bool is_running(const struct caller *caller)
{
    return caller->party && !caller->party->is_over;
}

/* NULL while its shunt_call is being freed. */
static struct caller *caller_of(const struct party *party)
{
    for (size_t i = 0; i < CALLER_COUNT; i++)
        if (callers[i].party == party)
            return &callers[i];
    return NULL;
}

static void let_go(struct caller *caller)
{
    if (caller->party) {
        caller->party->held = NULL;
        caller->party->has_let_go = true;
    }
    caller->party = NULL;
}

static void free_call(struct caller *caller)
{
    struct party *party = caller->party;
    shunt_call *call = caller->call;

    if (party)
        TRACE("call %u is freed", party->story->number);
    if (is_running(caller))
        party->story->is_cancelled = true;
    let_go(caller);
    *caller = (struct caller){0};
    shunt_call_free(call);
    REQUIRE(!party || party->is_over, "a call was freed without its callback");
}

/* ---- Callbacks ---- */

static void check_status(const struct party *party, shunt_status status, const char *error)
{
    const struct story *story = party->story;

    if (status == SHUNT_OK || status == HANDLERS_ERROR) {
        REQUIRE(status == SHUNT_OK ? story->good_answers : story->bad_answers,
                "call %u has an answer that no handler gave", story->number);
        REQUIRE(!server_streams(story) || party->received == story->server->sent,
                "call %u has lost messages of its stream", story->number);
        return;
    }
    REQUIRE(*error, "call %u failed without a text", story->number);
    REQUIRE(story_is_troubled(story), "call %u failed for no reason: %s", story->number, error);
    REQUIRE(status == SHUNT_CANCELLED || status == SHUNT_UNAVAILABLE || status == SHUNT_ABORTED ||
                status == SHUNT_RESOURCE_EXHAUSTED || status == SHUNT_DEADLINE_EXCEEDED,
            "call %u ended with %s: %s", story->number, shunt_status_name(status), error);
    REQUIRE(status != SHUNT_DEADLINE_EXCEEDED || story->parent ||
                story->deadline <= world.now + 2 * SCHEDULER_LAG,
            "call %u ended ahead of its deadline: %s", story->number, error);
    REQUIRE(!strstr(error, "broke the protocol"), "%s", error);
}

static void count_ending(shunt_status status)
{
    sights[SAW_SUCCESS] += status == SHUNT_OK;
    sights[SAW_CANCEL] += status == SHUNT_CANCELLED;
    sights[SAW_DEADLINE] += status == SHUNT_DEADLINE_EXCEEDED;
    sights[SAW_LOSS] += status == SHUNT_UNAVAILABLE;
    sights[SAW_REFUSAL] += status == SHUNT_RESOURCE_EXHAUSTED;
    world.digest = world.digest * 31 + status;
}

static void start_on(struct caller *caller);

static void on_reply(shunt_call *call, shunt_status status, const sim_Parcel *reply, void *arg)
{
    struct party *party = arg;
    struct story *story = party->story;
    struct caller *caller = caller_of(party);

    TRACE("call %u ends with %s %s", story->number, shunt_status_name(status),
          shunt_call_error(call));
    REQUIRE(party->has_begun && !party->is_over, "call %u ends twice, or inside its start",
            story->number);
    REQUIRE(!reply == (status != SHUNT_OK || server_streams(story)),
            "call %u has a reply that does not go with its status", story->number);
    check_status(party, status, shunt_call_error(call));
    count_ending(status);
    party->held = NULL;
    party->is_paused = false;
    if (reply)
        party_receive(party, reply);
    party->is_over = true;
    party_take_back(party, MESSAGES_MAX);
    if (story->parent)
        handlers_pass_back(story->parent, reply);
    else
        party_read(party);
    if (caller && caller->party == party && !world.is_calm && one_in(3)) {
        if (one_in(2) || story->parent)
            free_call(caller);
        else
            start_on(caller);
    }
    meddle();
}

static void on_stream_end(shunt_call *call, shunt_status status, void *arg)
{
    on_reply(call, status, NULL, arg);
}

static void on_message(shunt_call *call, const sim_Parcel *parcel, void *arg)
{
    struct party *party = arg;

    party_receive(party, parcel);
    party_read(party);
    party->is_paused = one_in(4);
    if (party->is_paused)
        shunt_call_pause(call);
    else
        party->held = NULL;
    meddle();
}

static void on_writable(shunt_call *call, void *arg)
{
    (void)call;
    party_note_room(arg);
    meddle();
}

static void on_released(shunt_call *call, uint64_t count, void *arg)
{
    (void)call;
    party_note_released(arg, count);
    meddle();
}

/* ---- Starting ---- */

static struct story *story_new(const shunt_method *method)
{
    struct story *story = scratch_take(sizeof *story);

    *story = (struct story){story_count, method, .deadline = SHUNT_FOREVER};
    story->client = scratch_take(sizeof *story->client);
    *story->client = (struct party){.story = story};
    return stories[story_count++] = story;
}

/* False if there can be no call. Freeing an idle one runs no callback. */
static bool equip(struct caller *caller, unsigned channel)
{
    struct call_queue *queue = network_call_queue(channel);

    if (story_count == STORIES_MAX || !queue)
        return false;
    if (caller->queue != queue)
        free_call(caller);
    if (!caller->call)
        caller->call = call_new(queue);
    caller->queue = caller->call ? queue : NULL;
    if (caller->call && one_in(3)) {
        caller->wants_sizes = !caller->wants_sizes;
        shunt_call_set_delivery(caller->call,
                                caller->wants_sizes ? SHUNT_DELIVER_SIZES : SHUNT_DELIVER_BYTES);
    }
    return caller->call != NULL;
}

static bool launch(struct caller *caller, struct story *story, const sim_Parcel *request)
{
    struct party *party = story->client;
    bool gets_stream = server_streams(story);

    let_go(caller);
    party->node = container_of(caller->queue->scheduler, struct node, scheduler);
    party->wants_sizes = caller->wants_sizes;
    shunt_call_on_writable(caller->call, on_writable, party);
    shunt_call_on_released(caller->call, client_streams(story) ? on_released : NULL, party);

    shunt_status status = shunt_stub_start(
        caller->call, story->method, request, gets_stream ? (shunt_fn)on_message : NULL,
        gets_stream ? (shunt_fn)on_stream_end : (shunt_fn)on_reply, party);
    TRACE("call %u of %s starts (sizes only %d, echoed %d, forwarded %d, ignored %d): %s",
          story->number, story->method->name, party->wants_sizes, story->is_echoed,
          story->is_forwarded, story->is_ignored, shunt_status_name(status));
    if (status != SHUNT_OK) {
        REQUIRE(story_is_troubled(story), "a call cannot start: %s", shunt_last_error());
        party->is_over = true;
        party_take_back(party, MESSAGES_MAX);
        return false;
    }
    party->has_begun = true;
    caller->party = party;
    return true;
}

static void set_metadata(shunt_call *call, const struct story *story)
{
    char number = (char)story->number;

    shunt_metadata_clear(shunt_call_metadata(call));
    if (!client_streams(story) && !one_in(8))
        return;
    the_heap.is_exempt = true;
    REQUIRE(shunt_metadata_add(shunt_call_metadata(call), STORY_KEY, (shunt_str){&number, 1}) ==
                SHUNT_OK,
            "%s", shunt_last_error());
    the_heap.is_exempt = false;
}

static void start_on(struct caller *caller)
{
    if (!equip(caller, (caller - callers) % 2 ? CHANNEL_TO_EITHER : CHANNEL_TO_FRONT))
        return;

    struct story *story = story_new(methods[one_in(4) ? 0 : roll(METHOD_COUNT)]);
    bool is_unary = !client_streams(story) && !server_streams(story);
    shunt_time timeout =
        strikes(world.climate.has_deadlines, 2) ? (shunt_time)roll(30 * SHUNT_MS) : SHUNT_FOREVER;

    story->key = roll(UINT32_MAX);
    story->has_cargo = !one_in(3);
    story->is_echoed = is_unary && one_in(5);
    story->is_forwarded = is_unary && !story->is_echoed && one_in(2);
    story->is_ignored = strikes(world.climate.cancels, 8);
    story->deadline = time_add(world.now, timeout);
    story->client->quota = client_streams(story) ? (unsigned)roll(MESSAGES_MAX + 1) : 0;
    shunt_call_set_timeout(caller->call, timeout);
    set_metadata(caller->call, story);
    launch(caller, story, client_streams(story) ? NULL : party_compose(story->client));
}

void clients_start_call(void)
{
    struct caller *caller = &callers[roll(OWN_CALLERS)];

    if (!is_running(caller))
        start_on(caller);
}

bool clients_forward(struct party *parent, shunt_request *rq)
{
    struct caller *caller = &callers[OWN_CALLERS];

    while (caller < callers + CALLER_COUNT && is_running(caller))
        caller++;
    if (caller == callers + CALLER_COUNT || !equip(caller, CHANNEL_OF_FRONT))
        return false;

    struct story *story = story_new(methods[roll(2)]);
    sim_Parcel request = *parent->held;

    story->key = parent->story->key;
    story->has_cargo = parent->story->has_cargo;
    story->parent = parent;
    parent->story->child = story;
    request.story = story->number;
    sights[SAW_UNREAD_FORWARD] += request.cargo.count > 0 && !request.cargo.items[0].data;
    TRACE("call %u is forwarded", parent->story->number);
    shunt_call_set_parent(caller->call, rq);
    return launch(caller, story, &request);
}

/* ---- Going on ---- */

static void cancel(struct caller *caller)
{
    TRACE("call %u is cancelled", caller->party->story->number);
    caller->party->story->is_cancelled = true;
    shunt_call_cancel(caller->call);
}

static bool step_running(struct caller *caller)
{
    struct party *party = caller->party;
    struct story *story = party->story;

    REQUIRE(party->node->timers_ran_at - 2 * SCHEDULER_LAG <= story->deadline,
            "call %u outlasts its deadline", story->number);
    if (strikes(world.climate.cancels, 40)) {
        free_call(caller);
    } else if (strikes(world.climate.cancels, 20) ||
               (story->is_ignored && !story->is_cancelled && world.is_calm)) {
        cancel(caller);
    } else if (party->is_paused) {
        party_read(party);
        party->held = NULL;
        party->is_paused = false;
        shunt_call_resume(caller->call);
    } else if (party->sent < party->quota && !party->is_blocked) {
        party_note_send(party,
                        shunt_stub_send(caller->call, story->method, party_compose(party), false));
    } else if (client_streams(story) && party->sent == party->quota && !party->has_closed) {
        TRACE("call %u: the client closes its stream", story->number);
        party->has_closed = true;
        shunt_call_close_send(caller->call);
    } else {
        return false;
    }
    return true;
}

static bool step(struct caller *caller)
{
    struct party *party = caller->party;

    if (is_running(caller))
        return step_running(caller);
    if (!party || (party->reads > 0 && !strikes(true, 4)))
        return false;
    if (party->held && !party->story->parent && one_in(2))
        party_read(party);
    else if (party->held && one_in(2))
        party_release(party);
    else if (world.is_calm || one_in(4))
        free_call(caller);
    return true;
}

bool clients_step(bool all)
{
    bool has_worked = false;

    if (!all)
        return step(&callers[roll(CALLER_COUNT)]);
    for (size_t i = 0; i < CALLER_COUNT; i++)
        has_worked |= step(&callers[i]);
    return has_worked;
}

void clients_check_ended(void)
{
    for (unsigned i = 0; i < story_count; i++)
        REQUIRE(stories[i]->client->is_over, "call %u hangs", i);
}

void clients_free_calls(void)
{
    for (size_t i = 0; i < CALLER_COUNT; i++)
        free_call(&callers[i]);
}
