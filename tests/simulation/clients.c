/* Clients: they start calls, feed and pause streams, read replies, cancel, reuse and free. */
#include "client/call_queue.h"
#include "simulation/heap.h"
#include "simulation/network.h"
#include "simulation/programs.h"

enum {
    OWN_CALLERS = 5,
    CALLER_COUNT = OWN_CALLERS + 4, /* the others forward */
};

/* A shunt_call, which is used for one call plan after another. */
struct caller {
    shunt_call *call;
    struct call_queue *queue;
    bool wants_sizes;
    struct call_side *side; /* the latest */
};

static struct caller callers[CALLER_COUNT];
static struct call_plan *plans[PLANS_MAX];
static unsigned plan_count;

void clients_begin(void)
{
    memset(callers, 0, sizeof callers);
    plan_count = 0;
}

struct call_plan *call_plan_numbered(uint64_t number)
{
    REQUIRE(number < plan_count, "there is no call %llu", (unsigned long long)number);
    return plans[number];
}

static bool is_running(const struct caller *caller)
{
    return caller->side && !caller->side->is_over;
}

/* NULL while its shunt_call is being freed. */
static struct caller *caller_of(const struct call_side *side)
{
    for (size_t i = 0; i < CALLER_COUNT; i++)
        if (callers[i].side == side)
            return &callers[i];
    return NULL;
}

static void let_go(struct caller *caller)
{
    if (caller->side) {
        caller->side->held = NULL;
        caller->side->has_let_go = true;
    }
    caller->side = NULL;
}

static void free_call(struct caller *caller)
{
    struct call_side *side = caller->side;
    shunt_call *call = caller->call;

    if (side)
        TRACE("call %u is freed", side->plan->number);
    if (is_running(caller))
        side->plan->is_cancelled = true;
    let_go(caller);
    *caller = (struct caller){0};
    shunt_call_free(call);
    REQUIRE(!side || side->is_over, "a call was freed without its callback");
}

/* ---- Callbacks ---- */

static void check_status(const struct call_side *side, shunt_status status, const char *error)
{
    const struct call_plan *plan = side->plan;

    if (status == SHUNT_OK || status == HANDLERS_ERROR) {
        REQUIRE(status == SHUNT_OK ? plan->good_answers : plan->bad_answers,
                "call %u has an answer that no handler gave", plan->number);
        REQUIRE(!server_streams(plan) || side->received == plan->server->sent,
                "call %u has lost messages of its stream", plan->number);
        return;
    }
    REQUIRE(*error, "call %u failed without a text", plan->number);
    if (strstr(error, "too loaded to answer in time") &&
        (plan->parent ? plan->parent->plan : plan)->deadline != SHUNT_FOREVER)
        return; /* a server may see that a deadline will pass */
    REQUIRE(call_plan_is_troubled(plan), "call %u failed for no reason: %s", plan->number, error);
    REQUIRE(status == SHUNT_CANCELLED || status == SHUNT_UNAVAILABLE || status == SHUNT_ABORTED ||
                status == SHUNT_RESOURCE_EXHAUSTED || status == SHUNT_DEADLINE_EXCEEDED,
            "call %u ended with %s: %s", plan->number, shunt_status_name(status), error);
    REQUIRE(status != SHUNT_DEADLINE_EXCEEDED || plan->parent ||
                plan->deadline <= world.now + 2 * SCHEDULER_LAG,
            "call %u ended ahead of its deadline: %s", plan->number, error);
    REQUIRE(!strstr(error, "broke the protocol"), "%s", error);
}

/* An idempotent call may have run before the attempt that its error speaks of. */
static void check_not_run(struct call_plan *plan, const char *error)
{
    if ((plan->method->flags & SHUNT_METHOD_IDEMPOTENT) ||
        !(strstr(error, "did not run") || strstr(error, "the server refused") ||
          strstr(error, "no server answers")))
        return;
    REQUIRE(plan->runs == 0, "call %u has run, but: %s", plan->number, error);
    plan->is_reported_not_run = true;
    coverage[SAW_CALL_NOT_RUN]++;
}

static void count_ending(shunt_status status)
{
    coverage[SAW_SUCCESS] += status == SHUNT_OK;
    coverage[SAW_CANCEL] += status == SHUNT_CANCELLED;
    coverage[SAW_DEADLINE] += status == SHUNT_DEADLINE_EXCEEDED;
    coverage[SAW_LOSS] += status == SHUNT_UNAVAILABLE;
    coverage[SAW_REFUSAL] += status == SHUNT_RESOURCE_EXHAUSTED;
    world.digest = world.digest * 31 + status;
}

static void start_on(struct caller *caller);

static void on_reply(shunt_call *call, shunt_status status, const sim_Payload *reply, void *arg)
{
    struct call_side *side = arg;
    struct call_plan *plan = side->plan;
    struct caller *caller = caller_of(side);

    TRACE("call %u ends with %s %s", plan->number, shunt_status_name(status),
          shunt_call_error(call));
    REQUIRE(side->has_begun && !side->is_over, "call %u ends twice, or inside its start",
            plan->number);
    REQUIRE(!reply == (status != SHUNT_OK || server_streams(plan)),
            "call %u has a reply that does not go with its status", plan->number);
    check_status(side, status, shunt_call_error(call));
    check_not_run(plan, shunt_call_error(call));
    count_ending(status);
    side->held = NULL;
    side->is_paused = false;
    if (reply) {
        call_side_receive(side, reply);
        keeping_offer(side, call, NULL);
    }
    side->is_over = true;
    call_side_take_back(side, MESSAGES_MAX);
    if (plan->parent)
        handlers_pass_back(plan->parent, reply);
    else
        call_side_read(side);
    if (caller && caller->side == side && !world.is_draining && one_in(3)) {
        if (one_in(2) || plan->parent)
            free_call(caller);
        else
            start_on(caller);
    }
    reenter();
}

static void on_stream_end(shunt_call *call, shunt_status status, void *arg)
{
    on_reply(call, status, NULL, arg);
}

static void on_message(shunt_call *call, const sim_Payload *payload, void *arg)
{
    struct call_side *side = arg;

    call_side_receive(side, payload);
    keeping_offer(side, call, NULL);
    call_side_read(side);
    side->is_paused = one_in(4);
    if (side->is_paused)
        shunt_call_pause(call);
    else
        side->held = NULL;
    reenter();
}

static void on_writable(shunt_call *call, void *arg)
{
    (void)call;
    call_side_note_room(arg);
    reenter();
}

static void on_released(shunt_call *call, uint64_t count, void *arg)
{
    (void)call;
    call_side_note_released(arg, count);
    reenter();
}

/* ---- Starting ---- */

static struct call_plan *call_plan_new(const shunt_method *method)
{
    struct call_plan *plan = scratch_take(sizeof *plan);

    *plan = (struct call_plan){plan_count, method, .deadline = SHUNT_FOREVER};
    plan->client = scratch_take(sizeof *plan->client);
    *plan->client = (struct call_side){.plan = plan};
    return plans[plan_count++] = plan;
}

/* False if there can be no call. Freeing an idle one runs no callback. */
static bool equip(struct caller *caller, unsigned channel)
{
    struct call_queue *queue = network_call_queue(channel);

    if (plan_count == PLANS_MAX || !queue)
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

static bool launch(struct caller *caller, struct call_plan *plan, const sim_Payload *request)
{
    struct call_side *side = plan->client;
    bool gets_stream = server_streams(plan);

    let_go(caller);
    side->node = container_of(caller->queue->scheduler, struct node, scheduler);
    side->wants_sizes = caller->wants_sizes;
    side->supplies_memory = one_in(3);
    REQUIRE(shunt_call_set_allocator(caller->call,
                                     side->supplies_memory ? &keeping_allocator : NULL) == SHUNT_OK,
            "%s", shunt_last_error());
    plan->follows_a_close = world.has_unseen_close && side->node->scheduler.in_round;
    shunt_call_on_writable(caller->call, on_writable, side);
    shunt_call_on_released(caller->call, client_streams(plan) ? on_released : NULL, side);

    shunt_status status = shunt_stub_start(
        caller->call, plan->method, request, gets_stream ? (shunt_fn)on_message : NULL,
        gets_stream ? (shunt_fn)on_stream_end : (shunt_fn)on_reply, side);
    TRACE("call %u of %s starts (sizes only %d, echoed %d, forwarded %d, ignored %d): %s",
          plan->number, plan->method->name, side->wants_sizes, plan->is_echoed, plan->is_forwarded,
          plan->is_ignored, shunt_status_name(status));
    if (status != SHUNT_OK) {
        REQUIRE(call_plan_is_troubled(plan), "a call cannot start: %s", shunt_last_error());
        side->is_over = true;
        call_side_take_back(side, MESSAGES_MAX);
        return false;
    }
    side->has_begun = true;
    caller->side = side;
    return true;
}

static void set_metadata(shunt_call *call, const struct call_plan *plan)
{
    char number = (char)plan->number;

    shunt_metadata_clear(shunt_call_metadata(call));
    if (!client_streams(plan) && !one_in(8))
        return;
    the_heap.is_exempt = true;
    REQUIRE(shunt_metadata_add(shunt_call_metadata(call), CALL_PLAN_KEY, (shunt_str){&number, 1}) ==
                SHUNT_OK,
            "%s", shunt_last_error());
    the_heap.is_exempt = false;
}

static void start_on(struct caller *caller)
{
    if (!equip(caller, (caller - callers) % 2 ? CHANNEL_TO_EITHER : CHANNEL_TO_FRONT))
        return;

    struct call_plan *plan = call_plan_new(methods[one_in(4) ? 0 : roll(METHOD_COUNT)]);
    bool is_unary = !client_streams(plan) && !server_streams(plan);
    shunt_time timeout = fault_fires(world.profile.has_deadlines, 2)
                             ? (shunt_time)roll(30 * SHUNT_MS)
                             : SHUNT_FOREVER;

    plan->key = roll(UINT32_MAX);
    plan->has_bulk = !one_in(3);
    plan->is_echoed = is_unary && one_in(5);
    plan->is_forwarded = is_unary && !plan->is_echoed && one_in(2);
    plan->is_ignored = fault_fires(world.profile.cancels, 8);
    plan->deadline = time_add(world.now, timeout);
    plan->client->quota = client_streams(plan) ? (unsigned)roll(MESSAGES_MAX + 1) : 0;
    shunt_call_set_timeout(caller->call, timeout);
    set_metadata(caller->call, plan);
    launch(caller, plan, client_streams(plan) ? NULL : call_side_compose(plan->client));
}

void clients_start_call(void)
{
    struct caller *caller = &callers[roll(OWN_CALLERS)];

    if (!is_running(caller))
        start_on(caller);
}

bool clients_forward(struct call_side *parent, shunt_request *rq)
{
    struct caller *caller = &callers[OWN_CALLERS];

    while (caller < callers + CALLER_COUNT && is_running(caller))
        caller++;
    if (caller == callers + CALLER_COUNT || !equip(caller, CHANNEL_OF_FRONT))
        return false;

    struct call_plan *plan = call_plan_new(methods[roll(2)]);
    sim_Payload request = *parent->held;

    plan->key = parent->plan->key;
    plan->has_bulk = parent->plan->has_bulk;
    plan->parent = parent;
    parent->plan->child = plan;
    request.plan = plan->number;
    coverage[SAW_UNREAD_FORWARD] += request.bulk.count > 0 && !request.bulk.items[0].data;
    TRACE("call %u is forwarded", parent->plan->number);
    shunt_call_set_parent(caller->call, rq);
    return launch(caller, plan, &request);
}

/* ---- Going on ---- */

static void cancel(struct caller *caller)
{
    TRACE("call %u is cancelled", caller->side->plan->number);
    caller->side->plan->is_cancelled = true;
    shunt_call_cancel(caller->call);
}

static bool step_running(struct caller *caller)
{
    struct call_side *side = caller->side;
    struct call_plan *plan = side->plan;

    REQUIRE(side->node->timers_ran_at - 2 * SCHEDULER_LAG <= plan->deadline,
            "call %u outlasts its deadline", plan->number);
    if (fault_fires(world.profile.cancels, 40)) {
        free_call(caller);
    } else if (fault_fires(world.profile.cancels, 20) ||
               (plan->is_ignored && !plan->is_cancelled && world.is_draining)) {
        cancel(caller);
    } else if (side->is_paused) {
        call_side_read(side);
        side->held = NULL;
        side->is_paused = false;
        shunt_call_resume(caller->call);
    } else if (side->sent < side->quota && !side->is_blocked) {
        call_side_note_send(
            side, shunt_stub_send(caller->call, plan->method, call_side_compose(side), false));
    } else if (client_streams(plan) && side->sent == side->quota && !side->has_closed) {
        TRACE("call %u: the client closes its stream", plan->number);
        side->has_closed = true;
        shunt_call_close_send(caller->call);
    } else {
        return false;
    }
    return true;
}

static bool step(struct caller *caller)
{
    struct call_side *side = caller->side;

    if (is_running(caller))
        return step_running(caller);
    if (!side || (side->reads > 0 && !fault_fires(true, 4)))
        return false;
    if (side->held && !side->plan->parent && one_in(2))
        call_side_read(side);
    else if (side->held && one_in(2))
        call_side_release(side);
    else if (world.is_draining || one_in(4))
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
    for (unsigned i = 0; i < plan_count; i++)
        REQUIRE(plans[i]->client->is_over, "call %u hangs", i);
}

void clients_free_calls(void)
{
    for (size_t i = 0; i < CALLER_COUNT; i++)
        free_call(&callers[i]);
}
