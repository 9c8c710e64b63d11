#include "server/waits/long_waits.h"

#include <inttypes.h>

#include "process/log.h"
#include "server/server_conn.h"

#define NOTICEABLE (50 * SHUNT_MS) /* a shorter wait is a limit doing its job */
#define BREAK_MAX (2 * SHUNT_SECOND)
#define WARN_AFTER (5 * SHUNT_SECOND)
#define WARN_AGAIN_AFTER (60 * SHUNT_SECOND)

struct finding {
    struct wait_state oldest; /* of those that wait for a limit */
    bool must_watch;
};

static void consider(const struct wait_state *state, void *arg)
{
    struct finding *finding = arg;
    const shunt_method *method = state->entry ? state->entry->method : NULL;
    bool is_for_limit = wait_words[state->wait].remedy != NULL;

    finding->must_watch |= is_for_limit || (method && long_waits_concern_stream(method));
    if (is_for_limit && state->arrived_at < finding->oldest.arrived_at)
        finding->oldest = *state;
}

static void note_wait(struct server_conn *conn, const struct wait_state *state, shunt_time now)
{
    struct long_wait *wait = &conn->long_wait;
    const struct wait_words *words = &wait_words[state->wait];

    if (now - wait->seen_at > BREAK_MAX) /* a stream is older than its wait */
        wait->since = now - time_min(now - state->arrived_at, LONG_WAITS_INTERVAL);
    wait->seen_at = now;
    if (now - wait->since < WARN_AFTER || now < wait->quiet_until)
        return;
    wait->quiet_until = now + WARN_AGAIN_AFTER;
    log_line(warning_level(conn->conns->scheduler),
             "calls of the client at %s (connection %" PRIu64 ") have been held back for %" PRId64
             " s%s%s%s; they wait for %s; %s",
             conn->base.params.peer, conn->id, (now - wait->since) / SHUNT_SECOND,
             state->entry ? " (the oldest is " : "", state->entry ? state->entry->method->name : "",
             state->entry ? ")" : "", words->text, words->remedy);
}

static void look(struct timer *timer)
{
    struct server_conn_set *conns = container_of(timer, struct server_conn_set, long_waits);
    shunt_time now = scheduler_now(conns->scheduler);
    struct finding finding = {.must_watch = conns->pooled_count > 0};

    list_for_each (link, &conns->open) {
        struct server_conn *conn = container_of(link, struct server_conn, link);

        finding.oldest.arrived_at = SHUNT_FOREVER;
        waits_visit(conn, consider, &finding);
        if (finding.oldest.arrived_at <= now - NOTICEABLE)
            note_wait(conn, &finding.oldest, now);
    }
    if (finding.must_watch)
        long_waits_watch(conns);
}

void long_waits_init(struct server_conn_set *conns)
{
    conns->long_waits.fire = look;
}
