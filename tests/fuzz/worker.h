/* The one worker of a rig. Its clock is fake, so the real time decides nothing. */
#ifndef TESTS_FUZZ_WORKER_H
#define TESTS_FUZZ_WORKER_H

#include <shunt/shunt.h>

#include "fuzz/fuzz.h"

/* Sets the clock back, and has every line of the log checked. FUZZ_VERBOSE=1 shows them. */
shunt_worker *fuzz_worker_open(void);
void fuzz_worker_close(void);

/* Polls descriptors, timers and pollers once. False if none had work. */
bool fuzz_worker_run_round(void);

/* The worker takes the first for a stall of its own, and the second for time that peers have had.
 */
void fuzz_worker_add_time(shunt_time duration);
void fuzz_worker_sleep(shunt_time duration);

/* Fails unless as many are open as before fuzz_worker_open(). */
void fuzz_worker_check_descriptors(void);

#endif
