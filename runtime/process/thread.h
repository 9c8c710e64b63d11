/* Threads of Shunt's own, and sleeping on a word of memory. */
#ifndef PROCESS_THREAD_H
#define PROCESS_THREAD_H

#include <pthread.h>
#include <stdatomic.h>

#include <shunt/status.h>

/*
 * The thread blocks all signals but faults, so that the program's own threads get them. An exit
 * pauses it in a worker's loop.
 */
shunt_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg);

/* Pins the calling thread. */
shunt_status thread_pin(int cpu);

/* Sleeps while `*word` is `value`, for at most `timeout`. May return early. */
void futex_wait(_Atomic uint32_t *word, uint32_t value, shunt_time timeout);

/* Wakes up to `count` threads. It does not touch the word, which may have been freed by now. */
void futex_wake(_Atomic uint32_t *word, int count);

#endif
