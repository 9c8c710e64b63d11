/* Handlers: they answer at once or late, from the worker or from outside it, echo and forward. */
#include "client/call.h"
#include "server/server_conn.h"
#include "simulation/heap.h"
#include "simulation/programs.h"

enum {
    RUNS_MAX = CALL_ATTEMPTS_MAX * PLANS_MAX
};

struct handler_run {
    struct call_side side;
    shunt_request *rq;
    bool has_input_ended, has_forwarded, awaits_child;
    bool was_told_of_cancel, lends, awaits_done;
};

/* A handler's `state`. */
struct registration {
    struct node *node;
    bool wants_sizes, supplies_memory;
};

static struct handler_run *runs[RUNS_MAX];
static unsigned run_count, first_open;

void handlers_begin(void)
{
    run_count = first_open = 0;
}

static bool is_cancelled(const struct handler_run *run)
{
    return shunt_request_cancelled(run->rq) != SHUNT_OK;
}

/* ---- Answering ---- */

static void on_done(shunt_request *rq, void *arg)
{
    struct handler_run *run = arg;

    (void)rq;
    TRACE("call %u: the server is done", run->side.plan->number);
    REQUIRE(run->awaits_done && run->side.is_over, "call %u: on_done runs twice or too early",
            run->side.plan->number);
    run->awaits_done = false;
    call_side_take_back(&run->side, MESSAGES_MAX);
    reenter();
}

/* Without on_done a reply's bulk is copied, but a stream's earlier messages would stay borrowed. */
static void prepare_answer(struct handler_run *run, bool is_good)
{
    struct call_side *side = &run->side;

    TRACE("call %u: the server answers %s", side->plan->number, is_good ? "well" : "badly");
    coverage[SAW_LATE_ANSWER] += is_cancelled(run);
    side->plan->good_answers += is_good;
    side->plan->bad_answers += !is_good;
    side->is_over = side->has_let_go = true;
    side->held = NULL;
    run->awaits_done = run->lends =
        (side->plan->has_bulk && server_streams(side->plan)) || one_in(2);
    if (run->lends)
        shunt_request_on_done(run->rq, on_done, run);
}

static void after_answer(struct handler_run *run)
{
    if (!run->lends)
        call_side_take_back(&run->side, MESSAGES_MAX);
}

static void fail(struct handler_run *run)
{
    prepare_answer(run, false);
    shunt_request_fail(run->rq, HANDLERS_ERROR, "the handler would not");
    after_answer(run);
}

static void reply_with(struct handler_run *run, sim_Payload reply)
{
    struct call_plan *plan = run->side.plan;

    reply.plan = plan->number;
    prepare_answer(run, true);

    shunt_status status = shunt_stub_reply(run->rq, plan->method, &reply);
    REQUIRE(status == SHUNT_OK || call_plan_is_troubled(plan), "call %u cannot be answered: %s",
            plan->number, shunt_last_error());
    after_answer(run);
}

static void answer(struct handler_run *run)
{
    struct call_side *side = &run->side;

    if (one_in(10)) {
        fail(run);
    } else if (server_streams(side->plan)) {
        prepare_answer(run, true);
        shunt_request_finish(run->rq);
        after_answer(run);
    } else {
        reply_with(run,
                   side->plan->is_echoed && side->held ? *side->held : *call_side_compose(side));
    }
}

void handlers_pass_back(struct call_side *parent, const sim_Payload *reply)
{
    struct handler_run *run = container_of(parent, struct handler_run, side);

    run->awaits_child = false;
    if (!parent->is_over && reply)
        reply_with(run, *reply);
    else if (!parent->is_over)
        fail(run);
}

/* ---- Going on ---- */

static bool is_ready_to_answer(const struct handler_run *run)
{
    const struct call_side *side = &run->side;

    if (is_cancelled(run))
        return true;
    if (side->plan->is_ignored || run->awaits_child)
        return false;
    return (side->sent == side->quota && side->reads == 0 && run->has_input_ended) ||
           fault_fires(true, 30);
}

static bool step(struct handler_run *run)
{
    struct call_side *side = &run->side;
    struct call_plan *plan = side->plan;

    if (side->is_over)
        return false;
    if (plan->is_forwarded && side->node == &world.nodes[FRONT_NODE] && !run->has_forwarded &&
        !plan->is_ignored) {
        run->has_forwarded = true;
        run->awaits_child = clients_forward(side, run->rq);
    } else if (side->is_paused && one_in(2)) {
        call_side_read(side);
        side->held = NULL;
        side->is_paused = false;
        shunt_request_resume(run->rq);
    } else if (is_ready_to_answer(run)) {
        answer(run);
    } else if (side->sent < side->quota && !side->is_blocked) {
        call_side_note_send(
            side, shunt_stub_write(run->rq, plan->method, call_side_compose(side), false));
    } else {
        return side->is_paused;
    }
    return true;
}

/* Outside its worker's callbacks, a request is handled as on any other thread. */
static bool step_anywhere(struct handler_run *run)
{
    struct scheduler *scheduler = &run->side.node->scheduler;

    if (run->side.is_over || scheduler->retired || one_in(2))
        return step(run);

    uintptr_t outer = scheduler_enter(scheduler);
    bool has_worked = step(run);
    scheduler_leave(scheduler, outer);
    return has_worked;
}

bool handlers_step(bool all)
{
    bool has_worked = false;

    while (first_open < run_count && runs[first_open]->side.is_over)
        first_open++;
    if (!all && first_open < run_count)
        return step_anywhere(runs[first_open + roll(run_count - first_open)]);
    for (unsigned i = first_open; i < run_count; i++)
        has_worked |= step_anywhere(runs[i]);
    return has_worked;
}

/* How each callback ends. */
static void carry_on(struct handler_run *run)
{
    for (size_t count = roll(4); count > 0; count--)
        step(run);
    reenter();
}

/* ---- Callbacks ---- */

static void on_cancel(shunt_request *rq, void *arg)
{
    struct handler_run *run = arg;
    const struct call_plan *plan = run->side.plan;

    TRACE("call %u: the server is told of %s", plan->number,
          shunt_status_name(shunt_request_cancelled(rq)));
    REQUIRE(!run->was_told_of_cancel && !run->side.is_over && is_cancelled(run),
            "call %u: on_cancel runs twice, after the answer or without a status", plan->number);
    REQUIRE(call_plan_is_troubled(plan), "call %u is cancelled for no reason", plan->number);
    run->was_told_of_cancel = true;
    carry_on(run);
}

static void on_input_ended(struct handler_run *run)
{
    const struct call_plan *plan = run->side.plan;

    REQUIRE(!run->side.is_over, "call %u: its stream ends after the answer", plan->number);
    REQUIRE(is_cancelled(run) ||
                (plan->client->has_closed && run->side.received == plan->client->sent),
            "call %u: its stream ends after %u of %u messages", plan->number, run->side.received,
            plan->client->sent);
    run->has_input_ended = true;
}

static void on_message(shunt_request *rq, const sim_Payload *payload, void *arg)
{
    struct handler_run *run = arg;
    struct call_side *side = &run->side;

    REQUIRE(!run->has_input_ended, "call %u: its stream goes on after its end", side->plan->number);
    if (payload) {
        call_side_receive(side, payload);
        keeping_offer(side, NULL, rq);
        call_side_read(side);
        side->is_paused = one_in(4);
    } else {
        on_input_ended(run);
    }
    if (side->is_paused)
        shunt_request_pause(rq);
    else
        side->held = NULL;
    carry_on(run);
}

static void on_writable(shunt_request *rq, void *arg)
{
    struct handler_run *run = arg;

    (void)rq;
    call_side_note_room(&run->side);
    carry_on(run);
}

static void on_released(shunt_request *rq, uint64_t count, void *arg)
{
    struct handler_run *run = arg;

    (void)rq;
    call_side_note_released(&run->side, count);
    carry_on(run);
}

/* A client's stream has no first message to name its call plan, so metadata does. */
static struct call_plan *plan_of(const shunt_request *rq, const sim_Payload *request)
{
    if (request)
        return call_plan_numbered(request->plan);

    shunt_str number = shunt_metadata_get(shunt_request_metadata(rq), CALL_PLAN_KEY);
    REQUIRE(number.size == 1, "a call's metadata is damaged");
    return call_plan_numbered((uint8_t)number.data[0]);
}

/* The server's estimate of the client's clock may be a millisecond off, and bulk takes its time. */
static void check_admission(const shunt_request *rq, const struct call_plan *plan)
{
    const struct server_conn_set *conns = rq->conn->conns;
    size_t open = 0;

    for (unsigned i = first_open; i < run_count; i++)
        open += !runs[i]->side.is_over && runs[i]->rq->conn->conns == conns;
    REQUIRE(open < conns->max_calls, "call %u runs past the server's limit", plan->number);
    REQUIRE(!plan->is_reported_not_run, "call %u runs, but was reported as not run", plan->number);
    REQUIRE(plan->has_bulk || plan->deadline > world.now - 2 * SHUNT_MS,
            "call %u runs after its deadline", plan->number);
    coverage[SAW_DRAINED_BACKLOG] += conns->is_draining;
}

static struct handler_run *run_new(shunt_request *rq, struct call_plan *plan,
                                   const struct registration *where)
{
    unsigned most = plan->method->flags & SHUNT_METHOD_IDEMPOTENT ? CALL_ATTEMPTS_MAX : 1;
    struct handler_run *run = scratch_take(sizeof *run);

    TRACE("call %u reaches its handler (sizes only %d)", plan->number, where->wants_sizes);
    REQUIRE(plan->runs < most, "call %u reaches a handler once too often", plan->number);
    REQUIRE(plan->client->has_begun && strcmp(shunt_request_method(rq), plan->method->name) == 0,
            "call %u was never started, or is of another method", plan->number);
    check_admission(rq, plan);
    coverage[SAW_SECOND_RUN] += plan->runs++ > 0;
    *run = (struct handler_run){
        .side = {plan, where->node, .is_server = true, .wants_sizes = where->wants_sizes,
                 .supplies_memory = where->supplies_memory},
        .rq = rq,
        .has_input_ended = !client_streams(plan),
    };
    plan->server = &run->side;
    return runs[run_count++] = run;
}

static void handle(shunt_request *rq, const sim_Payload *request, void *state)
{
    struct call_plan *plan = plan_of(rq, request);
    struct handler_run *run = run_new(rq, plan, state);

    if (one_in(2))
        shunt_request_on_cancel(rq, on_cancel, run);
    if (server_streams(plan)) {
        run->side.quota = (unsigned)roll(MESSAGES_MAX + 1);
        shunt_request_on_writable(rq, on_writable, run);
        shunt_request_on_released(rq, on_released, run);
    }
    if (request) {
        call_side_receive(&run->side, request);
        keeping_offer(&run->side, NULL, rq);
        call_side_read(&run->side);
    } else {
        shunt_stub_on_message(rq, (shunt_fn)on_message, run);
    }
    carry_on(run);
}

static void handle_stream(shunt_request *rq, void *state)
{
    handle(rq, NULL, state);
}

void handlers_register(struct method_table *table, struct node *node)
{
    for (size_t i = 0; i < METHOD_COUNT; i++) {
        struct registration *where = scratch_take(sizeof *where);
        shunt_fn handler = methods[i]->flags & SHUNT_METHOD_CLIENT_STREAMS ? (shunt_fn)handle_stream
                                                                           : (shunt_fn)handle;

        *where = (struct registration){node, .wants_sizes = one_in(2)};
        where->supplies_memory = one_in(3);
        REQUIRE(
            method_table_add(table, &methods[i], &handler, 1, where) == SHUNT_OK &&
                method_table_set_delivery(table, methods[i]->name,
                                          where->wants_sizes ? SHUNT_DELIVER_SIZES
                                                             : SHUNT_DELIVER_BYTES) == SHUNT_OK &&
                method_table_set_allocator(table, methods[i]->name,
                                           where->supplies_memory ? &keeping_allocator : NULL) ==
                    SHUNT_OK,
            "%s", shunt_last_error());
    }
}

void handlers_check_ended(void)
{
    for (unsigned i = 0; i < run_count; i++) {
        unsigned number = runs[i]->side.plan->number;

        REQUIRE(runs[i]->side.is_over, "the handler of call %u hangs", number);
        REQUIRE(!runs[i]->awaits_done, "on_done of call %u does not run", number);
    }
}
