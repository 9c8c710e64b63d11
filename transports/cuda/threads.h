/* The plugin's own threads, which must be out of the driver before exit() tears that down. */
#ifndef CUDA_THREADS_H
#define CUDA_THREADS_H

#include <stdbool.h>

/* Call it once the driver has been started, so that the driver's exit handlers run later. */
void threads_stop_at_exit(void);
/* Whether the process is exiting, and waits for the threads to leave the driver. */
bool threads_are_stopping(void);

/* It is detached, and takes none of the program's signals. Returns 0, or an errno. */
int thread_start_detached(void *(*run)(void *));

/* These go round a thread's use of the driver. False if it must keep out. */
bool thread_enter_driver(void);
void thread_leave_driver(void);

#endif
