#include "bench/server/gather.h"

#include <pthread.h>
#include <stdlib.h>

#include "bench/common/outcome.h"

struct waiter {
    struct waiter *next;
    shunt_request *rq;
    const shunt_bench_Arrival *arrival;
};

/* Parties arrive on any worker. Whoever takes a waiter off the list answers it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct waiter *waiters;
static void (*on_complete)(bool was_last);

void gather_on_complete(void (*fn)(bool was_last))
{
    on_complete = fn;
}

static bool is_of_team(const struct waiter *waiter, const char *team)
{
    return strcmp(waiter->arrival->team.data, team) == 0;
}

static struct waiter *take_team(const char *team)
{
    struct waiter *taken = NULL;

    for (struct waiter **link = &waiters, *waiter; (waiter = *link);) {
        if (is_of_team(waiter, team)) {
            *link = waiter->next;
            waiter->next = taken;
            taken = waiter;
        } else {
            link = &waiter->next;
        }
    }
    return taken;
}

/* Without a sum, they fail. */
static void answer(struct waiter *team, const shunt_bench_Outcome *sum)
{
    for (struct waiter *next; team; team = next) {
        next = team->next;
        if (sum)
            shunt_bench_Bench_Gather_reply(team->rq, sum);
        else
            shunt_request_fail(team->rq, SHUNT_ABORTED, "another party has gone, or is late");
        free(team);
    }
}

static void on_cancel(shunt_request *rq, void *arg)
{
    struct waiter *team;

    (void)arg;
    pthread_mutex_lock(&lock);
    for (team = waiters; team && team->rq != rq;)
        team = team->next;
    team = team ? take_team(team->arrival->team.data) : NULL;
    pthread_mutex_unlock(&lock);
    answer(team, NULL);
}

static void complete(struct waiter *team)
{
    struct outcome sum = {0};
    struct outcome_parts parts;
    bool was_last = team->arrival->is_last;

    for (const struct waiter *waiter = team; waiter; waiter = waiter->next)
        if (waiter->arrival->outcome)
            outcome_add(&sum, waiter->arrival->outcome);

    shunt_bench_Outcome message = outcome_message(&sum, &parts);
    answer(team, &message);
    if (on_complete)
        on_complete(was_last || sum.errors > 0);
}

void gather(shunt_request *rq, const shunt_bench_Arrival *arrival, void *state)
{
    struct waiter *newcomer = malloc(sizeof *newcomer);
    size_t count = 0;

    (void)state;
    if (!newcomer) {
        shunt_request_fail(rq, SHUNT_RESOURCE_EXHAUSTED, "the server is out of memory");
        return;
    }
    shunt_request_on_cancel(rq, on_cancel, NULL);
    pthread_mutex_lock(&lock);
    *newcomer = (struct waiter){waiters, rq, arrival};
    waiters = newcomer;
    for (const struct waiter *waiter = waiters; waiter; waiter = waiter->next)
        count += is_of_team(waiter, arrival->team.data);

    struct waiter *team = count >= arrival->parties ? take_team(arrival->team.data) : NULL;
    pthread_mutex_unlock(&lock);
    if (team)
        complete(team);
}
