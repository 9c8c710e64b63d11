/* Which of a connection's rails work, and when to try again those that do not. */
#include "rdma/bulk/bulk_qp.h"

#define FIRST_BACKOFF SHUNT_SECOND
#define MOST_BACKOFF (8 * SHUNT_SECOND)
/* A rail that has never worked may join two separate fabrics. */
#define MOST_BACKOFF_UNPROVEN (300 * SHUNT_SECOND)

struct rc_rail_state *rc_rail_state_find(const struct rc_bulk *bulk, const struct rc_rail *rail)
{
    for (size_t i = 0; i < bulk->rail_count; i++)
        if (rc_rail_equals(&bulk->rails[i]->rail, rail))
            return bulk->rails[i];
    return NULL;
}

static void set_state(struct rc_bulk *bulk, struct rc_rail_state *rail, shunt_rail_state state)
{
    if (rail->state == SHUNT_RAIL_DOWN || state == SHUNT_RAIL_DOWN)
        rc_rail_choices_drop(bulk);
    rail->state = state;
    rc_rail_count(bulk, rail, 0, 0);
    bulk->may_place = true;
    rc_bulk_wake(bulk);
}

/* A peer can name any number of rails. */
static size_t vacate_oldest(struct rc_bulk *bulk)
{
    size_t oldest = 0;

    for (size_t i = 1; i < bulk->rail_count; i++)
        if (bulk->rails[i]->used_at < bulk->rails[oldest]->used_at)
            oldest = i;
    rc_bulk_qps_retire(bulk, bulk->rails[oldest], "the connection has too many rails");
    set_state(bulk, bulk->rails[oldest], SHUNT_RAIL_DOWN);
    free(bulk->rails[oldest]);
    return oldest;
}

int rc_rail_state_place(struct rc_bulk *bulk, const struct rc_rail *rail,
                        const struct local_address *local)
{
    size_t at = 0;

    while (at < bulk->rail_count && !rc_rail_equals(&bulk->rails[at]->rail, rail))
        at++;
    if (at == bulk->rail_count) {
        struct rc_rail_state *state = malloc(sizeof *state);

        if (!state) {
            out_of_memory(bulk->host);
            return -1;
        }
        *state = (struct rc_rail_state){
            .rail = *rail, .peer = address_text(rail->peer), .state = SHUNT_RAIL_CONNECTING};
        at = at == RC_RAILS_MAX ? vacate_oldest(bulk) : bulk->rail_count++;
        bulk->rails[at] = state;
    }

    struct rc_rail_state *state = bulk->rails[at];
    state->local = *local;
    state->used_at = monotonic_time();
    snprintf(state->port, sizeof state->port, "%s:%u", local->device, local->port);
    rc_rail_count(bulk, state, 0, 0);
    return (int)at;
}

void rc_rail_count(struct rc_bulk *bulk, struct rc_rail_state *rail, size_t sent, size_t received)
{
    if (sent + received > 0 && rail->state == SHUNT_RAIL_UP) {
        rail->qp_failures = 0;
        rail->backoff = 0;
    }
    bulk->link->count_rail(bulk->link, rail->port, rail->peer.text, rail->state, sent, received);
}

void rc_rail_up(struct rc_bulk *bulk, struct rc_rail_state *rail)
{
    if (rail->state != SHUNT_RAIL_UP)
        bulk->link->tell(bulk->link, SHUNT_LOG_INFO, "rdma: a bulk QP joins %s (%s) to %s%s",
                         rail->local.device, address_text(rail->rail.own).text, rail->peer.text,
                         rail->was_up ? " again" : "");
    rail->was_up = true;
    set_state(bulk, rail, SHUNT_RAIL_UP);
}

void rc_rail_down(struct rc_bulk *bulk, struct rc_rail_state *rail, const char *why)
{
    shunt_time now = monotonic_time(), most = rail->was_up ? MOST_BACKOFF : MOST_BACKOFF_UNPROVEN;

    if (rail->state == SHUNT_RAIL_DOWN && now < rail->retry_at)
        return; /* each of its QPs, at each end, may bring the same news */
    snprintf(bulk->why_down, sizeof bulk->why_down, "no bulk QP from %s to %s: %.250s",
             address_text(rail->rail.own).text, rail->peer.text, why);
    bulk->link->tell(bulk->link, SHUNT_LOG_WARN, "rdma: %s", bulk->why_down);
    rail->backoff = rail->backoff == 0 ? FIRST_BACKOFF : 2 * rail->backoff;
    rail->backoff = rail->backoff < most ? rail->backoff : most;
    rail->retry_at = now + rail->backoff;
    rail->qp_failures = 0;
    set_state(bulk, rail, SHUNT_RAIL_DOWN);
    rc_bulk_qps_retire(bulk, rail, "its rail is down");
}
