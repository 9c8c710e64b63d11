/*
 * Pauses the threads that run workers for Shunt while the process exits, so that they use nothing
 * that exit handlers and destructors tear down.
 *
 * A handler may still need them: to close a channel, make a last call or stop a server. So they
 * resume when the exiting thread turns to them, or when the exit has taken so long that it probably
 * waits for them, and pause again once that handler has returned.
 */
#ifndef PROCESS_EXIT_H
#define PROCESS_EXIT_H

#include <stdbool.h>
#include <stdint.h>

/* Comes before a pausable thread starts, on the thread that starts it. */
void exit_prepare(void);

/* Runs `run(arg)` on the calling thread, which an exit pauses at its calls of exit_checkpoint(). */
void *exit_run_pausable(void *(*run)(void *arg), void *arg);

/* Says that a library was loaded, whose exit handlers must come after the pause too. */
void exit_note_library(void);

/* An exit waits for a pausable thread from its exit_checkpoint() to its next exit_note_idle(). */
void exit_note_idle(void);

/* Pauses if it must. True on a pausable thread once the process is exiting. */
bool exit_checkpoint(void);

/*
 * On the exiting thread, resumes the one with this cpu_thread(), or with 0 all of them. On others
 * it does nothing, and is safe in a signal handler.
 */
void exit_resume(uintptr_t thread);

#endif
