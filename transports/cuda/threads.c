#include "cuda/threads.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    PAUSE_US = 1000,
    EXIT_PAUSES = 1000,
};

static atomic_uint in_driver;
static atomic_bool is_stopping;

static void forget_threads(void)
{
    in_driver = 0;
}

/* This polls, since exit() may come with any lock held. */
static void stop(void)
{
    is_stopping = true;
    for (int i = 0; in_driver > 0 && i < EXIT_PAUSES; i++)
        usleep(PAUSE_US);
}

void threads_stop_at_exit(void)
{
    pthread_atfork(NULL, NULL, forget_threads);
    atexit(stop);
}

bool threads_are_stopping(void)
{
    return is_stopping;
}

int thread_start_detached(void *(*run)(void *))
{
    sigset_t all, previous;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);

    int error = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error)
        pthread_detach(thread);
    return error;
}

bool thread_enter_driver(void)
{
    in_driver++;
    if (!is_stopping)
        return true;
    in_driver--;
    return false;
}

void thread_leave_driver(void)
{
    in_driver--;
}
