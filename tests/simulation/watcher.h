/* Runs numbered trials in another process, so that a crash or a hang names its trial too. */
#ifndef TESTS_SIMULATION_WATCHER_H
#define TESTS_SIMULATION_WATCHER_H

#include <stdbool.h>
#include <stdint.h>

/* False if `run` failed, with the last trial that it began. */
bool watch_trials(void (*run)(void), uint64_t *last_trial);

/* Each trial gets its own time limit. */
void begin_trial(uint64_t number);

#endif
