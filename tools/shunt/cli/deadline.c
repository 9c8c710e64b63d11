#include "shunt/cli/deadline.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/cli/fail.h"
#include "shunt/cli/options.h"

/* Time for a call to report the deadline itself, and to tell the server. */
#define GRACE (200 * SHUNT_MS)

static shunt_time limit, deadline = SHUNT_FOREVER;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct expiry {
    int exit_status;
    char why[1000];
} expiry;

void deadline_set(const char *seconds)
{
    limit = parse_seconds("--timeout", seconds);
    deadline = shunt_now() + limit;
}

shunt_time deadline_get(void)
{
    return deadline;
}

static void *watch(void *arg)
{
    (void)arg;
    for (shunt_time left; (left = deadline + GRACE - shunt_now()) > 0;)
        nanosleep(&(struct timespec){left / SHUNT_SECOND, left % SHUNT_SECOND}, NULL);
    pthread_mutex_lock(&lock);
    fail_at_once(expiry.exit_status, SHUNT_DEADLINE_EXCEEDED, expiry.why);
}

void deadline_watch(int exit_status, const char *doing, const char *what)
{
    static bool is_watched;
    pthread_t thread;

    if (deadline == SHUNT_FOREVER)
        return;
    pthread_mutex_lock(&lock);
    expiry.exit_status = exit_status;
    snprintf(expiry.why, sizeof expiry.why, "the --timeout of %s passed while %s %.800s",
             duration((double)limit), doing, what);
    pthread_mutex_unlock(&lock);
    if (!is_watched &&
        (pthread_create(&thread, NULL, watch, NULL) != 0 || pthread_detach(thread) != 0))
        fail(EXIT_FAILURE, "cannot start a thread");
    is_watched = true;
}

void deadline_check(void)
{
    if (shunt_now() >= deadline)
        fail_with_status(expiry.exit_status, SHUNT_DEADLINE_EXCEEDED, expiry.why);
}
