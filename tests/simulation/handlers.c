/* Handlers: they answer at once or late, from the worker or from outside it, echo and forward. */
#include "client/call.h"
#include "simulation/heap.h"
#include "simulation/programs.h"

enum {
    RUNS_MAX = CALL_ATTEMPTS_MAX * STORIES_MAX
};

struct handler_run {
    struct party party;
    shunt_request *rq;
    bool has_input_ended, has_forwarded, awaits_child;
    bool was_told_of_cancel, lends, awaits_done;
};

/* A handler's `state`. */
struct registration {
    struct node *node;
    bool wants_sizes;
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
    TRACE("call %u: the server is done", run->party.story->number);
    REQUIRE(run->awaits_done && run->party.is_over, "call %u: on_done runs twice or too early",
            run->party.story->number);
    run->awaits_done = false;
    party_take_back(&run->party, MESSAGES_MAX);
    meddle();
}

/* Without on_done a reply's bulk is copied, but a stream's earlier messages would stay borrowed. */
static void prepare_answer(struct handler_run *run, bool is_good)
{
    struct party *party = &run->party;

    TRACE("call %u: the server answers %s", party->story->number, is_good ? "well" : "badly");
    sights[SAW_LATE_ANSWER] += is_cancelled(run);
    party->story->good_answers += is_good;
    party->story->bad_answers += !is_good;
    party->is_over = party->has_let_go = true;
    party->held = NULL;
    run->awaits_done = run->lends =
        (party->story->has_cargo && server_streams(party->story)) || one_in(2);
    if (run->lends)
        shunt_request_on_done(run->rq, on_done, run);
}

static void after_answer(struct handler_run *run)
{
    if (!run->lends)
        party_take_back(&run->party, MESSAGES_MAX);
}

static void fail(struct handler_run *run)
{
    prepare_answer(run, false);
    shunt_request_fail(run->rq, HANDLERS_ERROR, "the handler would not");
    after_answer(run);
}

static void reply_with(struct handler_run *run, sim_Parcel reply)
{
    struct story *story = run->party.story;

    reply.story = story->number;
    prepare_answer(run, true);

    shunt_status status = shunt_stub_reply(run->rq, story->method, &reply);
    REQUIRE(status == SHUNT_OK || story_is_troubled(story), "call %u cannot be answered: %s",
            story->number, shunt_last_error());
    after_answer(run);
}

static void answer(struct handler_run *run)
{
    struct party *party = &run->party;

    if (one_in(10)) {
        fail(run);
    } else if (server_streams(party->story)) {
        prepare_answer(run, true);
        shunt_request_finish(run->rq);
        after_answer(run);
    } else {
        reply_with(run,
                   party->story->is_echoed && party->held ? *party->held : *party_compose(party));
    }
}

void handlers_pass_back(struct party *parent, const sim_Parcel *reply)
{
    struct handler_run *run = container_of(parent, struct handler_run, party);

    run->awaits_child = false;
    if (!parent->is_over && reply)
        reply_with(run, *reply);
    else if (!parent->is_over)
        fail(run);
}

/* ---- Going on ---- */

static bool is_ready_to_answer(const struct handler_run *run)
{
    const struct party *party = &run->party;

    if (is_cancelled(run))
        return true;
    if (party->story->is_ignored || run->awaits_child)
        return false;
    return (party->sent == party->quota && party->reads == 0 && run->has_input_ended) ||
           strikes(true, 30);
}

static bool step(struct handler_run *run)
{
    struct party *party = &run->party;
    struct story *story = party->story;

    if (party->is_over)
        return false;
    if (story->is_forwarded && party->node == &world.nodes[FRONT_NODE] && !run->has_forwarded &&
        !story->is_ignored) {
        run->has_forwarded = true;
        run->awaits_child = clients_forward(party, run->rq);
    } else if (party->is_paused && one_in(2)) {
        party_read(party);
        party->held = NULL;
        party->is_paused = false;
        shunt_request_resume(run->rq);
    } else if (is_ready_to_answer(run)) {
        answer(run);
    } else if (party->sent < party->quota && !party->is_blocked) {
        party_note_send(party,
                        shunt_stub_write(run->rq, story->method, party_compose(party), false));
    } else {
        return party->is_paused;
    }
    return true;
}

/* Outside its worker's callbacks, a request is handled as on any other thread. */
static bool step_anywhere(struct handler_run *run)
{
    struct scheduler *scheduler = &run->party.node->scheduler;

    if (run->party.is_over || scheduler->retired || one_in(2))
        return step(run);

    uintptr_t outer = scheduler_enter(scheduler);
    bool has_worked = step(run);
    scheduler_leave(scheduler, outer);
    return has_worked;
}

bool handlers_step(bool all)
{
    bool has_worked = false;

    while (first_open < run_count && runs[first_open]->party.is_over)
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
    meddle();
}

/* ---- Callbacks ---- */

static void on_cancel(shunt_request *rq, void *arg)
{
    struct handler_run *run = arg;
    const struct story *story = run->party.story;

    TRACE("call %u: the server is told of %s", story->number,
          shunt_status_name(shunt_request_cancelled(rq)));
    REQUIRE(!run->was_told_of_cancel && !run->party.is_over && is_cancelled(run),
            "call %u: on_cancel runs twice, after the answer or without a status", story->number);
    REQUIRE(story_is_troubled(story), "call %u is cancelled for no reason", story->number);
    run->was_told_of_cancel = true;
    carry_on(run);
}

static void on_input_ended(struct handler_run *run)
{
    const struct story *story = run->party.story;

    REQUIRE(!run->party.is_over, "call %u: its stream ends after the answer", story->number);
    REQUIRE(is_cancelled(run) ||
                (story->client->has_closed && run->party.received == story->client->sent),
            "call %u: its stream ends after %u of %u messages", story->number, run->party.received,
            story->client->sent);
    run->has_input_ended = true;
}

static void on_message(shunt_request *rq, const sim_Parcel *parcel, void *arg)
{
    struct handler_run *run = arg;
    struct party *party = &run->party;

    REQUIRE(!run->has_input_ended, "call %u: its stream goes on after its end",
            party->story->number);
    if (parcel) {
        party_receive(party, parcel);
        party_read(party);
        party->is_paused = one_in(4);
    } else {
        on_input_ended(run);
    }
    if (party->is_paused)
        shunt_request_pause(rq);
    else
        party->held = NULL;
    carry_on(run);
}

static void on_writable(shunt_request *rq, void *arg)
{
    struct handler_run *run = arg;

    (void)rq;
    party_note_room(&run->party);
    carry_on(run);
}

static void on_released(shunt_request *rq, uint64_t count, void *arg)
{
    struct handler_run *run = arg;

    (void)rq;
    party_note_released(&run->party, count);
    carry_on(run);
}

/* A client's stream has no first message to name its story, so metadata does. */
static struct story *story_of(const shunt_request *rq, const sim_Parcel *request)
{
    if (request)
        return story_numbered(request->story);

    shunt_str number = shunt_metadata_get(shunt_request_metadata(rq), STORY_KEY);
    REQUIRE(number.size == 1, "a call's metadata is damaged");
    return story_numbered((uint8_t)number.data[0]);
}

static struct handler_run *run_new(shunt_request *rq, struct story *story,
                                   const struct registration *where)
{
    unsigned most = story->method->flags & SHUNT_METHOD_IDEMPOTENT ? CALL_ATTEMPTS_MAX : 1;
    struct handler_run *run = scratch_take(sizeof *run);

    TRACE("call %u reaches its handler (sizes only %d)", story->number, where->wants_sizes);
    REQUIRE(story->runs < most, "call %u reaches a handler once too often", story->number);
    REQUIRE(story->client->has_begun && strcmp(shunt_request_method(rq), story->method->name) == 0,
            "call %u was never started, or is of another method", story->number);
    sights[SAW_SECOND_RUN] += story->runs++ > 0;
    *run = (struct handler_run){
        .party = {story, where->node, .is_server = true, .wants_sizes = where->wants_sizes},
        .rq = rq,
        .has_input_ended = !client_streams(story),
    };
    story->server = &run->party;
    return runs[run_count++] = run;
}

static void handle(shunt_request *rq, const sim_Parcel *request, void *state)
{
    struct story *story = story_of(rq, request);
    struct handler_run *run = run_new(rq, story, state);

    if (one_in(2))
        shunt_request_on_cancel(rq, on_cancel, run);
    if (server_streams(story)) {
        run->party.quota = (unsigned)roll(MESSAGES_MAX + 1);
        shunt_request_on_writable(rq, on_writable, run);
        shunt_request_on_released(rq, on_released, run);
    }
    if (request) {
        party_receive(&run->party, request);
        party_read(&run->party);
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

        *where = (struct registration){node, one_in(2)};
        REQUIRE(method_table_add(table, &methods[i], &handler, 1, where) == SHUNT_OK &&
                    method_table_set_delivery(table, methods[i]->name,
                                              where->wants_sizes ? SHUNT_DELIVER_SIZES
                                                                 : SHUNT_DELIVER_BYTES) == SHUNT_OK,
                "%s", shunt_last_error());
    }
}

void handlers_check_ended(void)
{
    for (unsigned i = 0; i < run_count; i++) {
        unsigned number = runs[i]->party.story->number;

        REQUIRE(runs[i]->party.is_over, "the handler of call %u hangs", number);
        REQUIRE(!runs[i]->awaits_done, "on_done of call %u does not run", number);
    }
}
