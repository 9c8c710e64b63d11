/* The random programs at both ends, which use only the public API and check what it promises. */
#ifndef TESTS_SIMULATION_PROGRAMS_H
#define TESTS_SIMULATION_PROGRAMS_H

#include "server/method_table.h"
#include "sim.shunt.h"
#include "simulation/buffers.h"
#include "simulation/world.h"

enum {
    PLANS_MAX = 128,
    MESSAGES_MAX = 8, /* of a stream */
    BULK_VALUES_MAX = 3,
    SEGMENTS_MAX = 300,
    METHOD_COUNT = 5,
    SUPPLIED_ALIGNMENT = 128,
};

#define HANDLERS_ERROR SHUNT_NOT_FOUND /* Shunt never makes this one up */
#define CALL_PLAN_KEY "plans-bin"

extern const shunt_method *const methods[METHOD_COUNT];

/* One call's plan, and what its two ends know of it. */
struct call_plan {
    unsigned number;
    const shunt_method *method;
    uint64_t key; /* decides what its messages hold */
    bool has_bulk;
    bool is_echoed, is_forwarded, is_ignored; /* the last until it is cancelled */
    shunt_time deadline;
    bool is_cancelled;
    bool is_reported_not_run;
    bool follows_a_close; /* a callback began it before its worker had read of a drain's end */
    struct call_side *client;
    struct call_side *server; /* the latest run of its handler */
    struct call_side *parent; /* the run that it is forwarded by */
    struct call_plan *child;  /* the latest call that forwards it */
    unsigned runs, good_answers, bad_answers;
};

/* One end of a call: the client's, or a run of its handler. */
struct call_side {
    struct call_plan *plan;
    struct node *node;
    bool is_server, wants_sizes, supplies_memory;
    unsigned quota; /* of messages to send */
    unsigned sent, received;
    struct buffer *lent[MESSAGES_MAX];
    uint64_t released;
    const sim_Payload *held; /* a received message that is still valid */
    unsigned reads;
    bool has_begun, is_blocked, is_paused, has_closed;
    bool is_over;    /* the call has ended, or the request is answered */
    bool has_let_go; /* so its reads may be cancelled */
};

static inline bool client_streams(const struct call_plan *plan)
{
    return plan->method->flags & SHUNT_METHOD_CLIENT_STREAMS;
}

static inline bool server_streams(const struct call_plan *plan)
{
    return plan->method->flags & SHUNT_METHOD_SERVER_STREAMS;
}

/* ---- call_sides.c ---- */

/* Whether anything has happened that excuses a failure of the call, or of a read of its bulk. */
bool call_plan_is_troubled(const struct call_plan *plan);

/* Makes the side's next message, and lends its memory. It lasts until the next is made. */
const sim_Payload *call_side_compose(struct call_side *side);

/* Takes the result of sending that on a stream. */
void call_side_note_send(struct call_side *side, shunt_status status);

/* Takes back the memory of its first `count` messages. */
void call_side_take_back(struct call_side *side, uint64_t count);

/* What a stream's callbacks for room and for released memory do. */
void call_side_note_room(struct call_side *side);
void call_side_note_released(struct call_side *side, uint64_t count);

/* Checks the place and contents of the side's message with that index. */
void call_side_check(const struct call_side *side, const sim_Payload *payload, unsigned index);

/* Checks the next message, and holds it. */
void call_side_receive(struct call_side *side, const sim_Payload *payload);

/* Perhaps starts reads of the message that it holds. */
void call_side_read(struct call_side *side);

/* Gives up that message, and tells its sender. */
void call_side_release(struct call_side *side);

/* ---- keeping.c ---- */

extern const shunt_allocator keeping_allocator;

/* Perhaps retains the message that the side has just received, by its call or else its request. */
void keeping_offer(const struct call_side *side, shunt_call *call, shunt_request *rq);

/* Checks a retained message and lets it go. False if there was none that has to go. */
bool keeping_step(void);

/* The same for all that are left. */
void keeping_end(void);

/* ---- clients.c ---- */

void clients_begin(void);
struct call_plan *call_plan_numbered(uint64_t number);

/* Starts a call on some shunt_call that is idle. */
void clients_start_call(void);

/* Passes the request that `parent` holds to the back server. False if that cannot be started. */
bool clients_forward(struct call_side *parent, shunt_request *rq);

/* One or each client does the next thing that it can. False if there was none. */
bool clients_step(bool all);

void clients_check_ended(void);
void clients_free_calls(void);

/* ---- handlers.c ---- */

void handlers_begin(void);
void handlers_register(struct method_table *table, struct node *node);
bool handlers_step(bool all);

/* The end of a forwarded call. `reply` is NULL on failure. */
void handlers_pass_back(struct call_side *parent, const sim_Payload *reply);

void handlers_check_ended(void);

#endif
