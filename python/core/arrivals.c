/*
 * Handing each request to an executor would cost more than the call. So an executor's thread stays
 * a moment for the next request, and a further thread is asked for only when one finds none.
 */
#include "rpc.h"

struct arrivals *arrivals_new(struct hub *hub, size_t open_max)
{
    struct arrivals *arrivals = malloc(sizeof *arrivals);

    if (!arrivals)
        return NULL;
    *arrivals = (struct arrivals){hub_hold(hub), 1, .end = &arrivals->first, .open_max = open_max};
    condition_init(&arrivals->has_request);
    condition_init(&arrivals->has_demand);
    return arrivals;
}

static void let_go(struct arrivals *arrivals, bool is_request)
{
    struct hub *hub = arrivals->hub;

    pthread_mutex_lock(&hub->lock);
    arrivals->open -= is_request;

    bool is_last = --arrivals->holders == 0;
    pthread_mutex_unlock(&hub->lock);
    if (!is_last)
        return;
    pthread_cond_destroy(&arrivals->has_request);
    pthread_cond_destroy(&arrivals->has_demand);
    free(arrivals);
    hub_release(hub);
}

void arrivals_release(struct arrivals *arrivals)
{
    let_go(arrivals, false);
}

bool arrivals_admit(struct arrivals *arrivals)
{
    pthread_mutex_lock(&arrivals->hub->lock);

    bool has_room = arrivals->open < arrivals->open_max;
    arrivals->open += has_room;
    arrivals->holders += has_room;
    pthread_mutex_unlock(&arrivals->hub->lock);
    return has_room;
}

void arrivals_dismiss(struct arrivals *arrivals)
{
    let_go(arrivals, true);
}

static bool has_demand_locked(const struct arrivals *arrivals)
{
    return arrivals->waiting > arrivals->idle_threads + arrivals->promised_threads;
}

void arrivals_add(struct operation *op)
{
    struct arrivals *arrivals = op->arrivals;

    pthread_mutex_lock(&op->hub->lock);
    op->is_waiting = true;
    op->holders++; /* the queue's, which passes to the Python object */
    *arrivals->end = op;
    arrivals->end = &op->next_arrival;
    arrivals->waiting++;

    bool has_demand = has_demand_locked(arrivals);
    pthread_mutex_unlock(&op->hub->lock);
    pthread_cond_signal(&arrivals->has_request);
    if (has_demand)
        pthread_cond_signal(&arrivals->has_demand);
}

static void unlink_locked(struct arrivals *arrivals, struct operation **place)
{
    struct operation *op = *place;

    if (!(*place = op->next_arrival))
        arrivals->end = place;
    op->is_waiting = false;
    arrivals->waiting--;
}

/* Deadlines and lost connections take the oldest first, so the search is mostly short. */
bool arrivals_withdraw(struct operation *op)
{
    struct operation **place = &op->arrivals->first;

    pthread_mutex_lock(&op->hub->lock);

    bool was_waiting = op->is_waiting;
    while (was_waiting && *place != op)
        place = &(*place)->next_arrival;
    if (was_waiting)
        unlink_locked(op->arrivals, place);
    op->holders -= was_waiting;
    pthread_mutex_unlock(&op->hub->lock);
    return was_waiting;
}

struct operation *arrivals_take(struct arrivals *arrivals, shunt_time timeout, bool was_promised)
{
    pthread_mutex_t *lock = &arrivals->hub->lock;
    shunt_time until = timeout > 0 ? shunt_now() + timeout : 0;

    pthread_mutex_lock(lock);
    arrivals->promised_threads -= was_promised && arrivals->promised_threads > 0;
    arrivals->idle_threads++;
    while (until && !arrivals->first && !arrivals->is_closed &&
           condition_wait_until(&arrivals->has_request, lock, until))
        continue;
    arrivals->idle_threads--;

    struct operation *op = arrivals->first;
    if (op)
        unlink_locked(arrivals, &arrivals->first);
    pthread_mutex_unlock(lock);
    return op;
}

bool arrivals_await_demand(struct arrivals *arrivals)
{
    pthread_mutex_lock(&arrivals->hub->lock);
    while (!has_demand_locked(arrivals) && !arrivals->is_closed)
        pthread_cond_wait(&arrivals->has_demand, &arrivals->hub->lock);

    bool is_open = !arrivals->is_closed;
    arrivals->promised_threads += is_open;
    pthread_mutex_unlock(&arrivals->hub->lock);
    return is_open;
}

void arrivals_close(struct arrivals *arrivals)
{
    pthread_mutex_lock(&arrivals->hub->lock);
    arrivals->is_closed = true;
    pthread_cond_broadcast(&arrivals->has_request);
    pthread_cond_broadcast(&arrivals->has_demand);
    pthread_mutex_unlock(&arrivals->hub->lock);
}
