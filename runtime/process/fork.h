/* Keeps a forked child out of its parent's connections, and free of its parent's locks. */
#ifndef PROCESS_FORK_H
#define PROCESS_FORK_H

#include <pthread.h>

#include <shunt/status.h>

/* Grows in each child. An object that remembers another value was inherited. */
extern unsigned fork_generation __attribute__((visibility("hidden")));

/* Has a forked child close `fd`. False when out of memory. Any thread. */
bool fork_closes(int fd);

/* Undoes that, and must come before the descriptor is closed. */
void fork_forgets(int fd);

/* Holds `lock` across every fork, so that no child inherits it locked. It must be a leaf lock. */
void fork_guards(pthread_mutex_t *lock);

/*
 * A fork on another thread waits while any thread is between these two. They go around calls into
 * the loader and other libraries, whose locks a child would inherit. They nest. Hold no guarded
 * lock.
 */
void fork_block(void);
void fork_unblock(void);

shunt_status error_inherited(void);

#endif
