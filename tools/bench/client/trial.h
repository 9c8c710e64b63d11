/* One thread's measurement of one workload, and the ways of doing each kind of work. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "bench/client/thread_group.h"
#include "bench/common/outcome.h"

struct trial {
    const struct arguments *arguments;
    const struct workload *workload;
    struct thread_group *group;
    bool is_first_thread;
    unsigned party, parties;  /* among the threads of all processes */
    shunt_worker *worker;     /* NULL if only blocking calls may be made */
    shunt_channel **channels; /* one for each client */
    void *state;              /* the driver's */
    struct outcome outcome;
};

struct driver {
    /* On failure shunt_last_error() says why, and only `close` follows. */
    shunt_status (*open)(struct trial *trial);
    /*
     * Works for `duration`, or until a call fails. It is called to warm up, and again to measure.
     */
    void (*run)(struct trial *trial, shunt_time duration);
    /* Writes the last run's figures into the outcome, and frees the state. */
    void (*close)(struct trial *trial);
};

extern const struct driver calls_driver, paced_driver, stream_driver, connect_driver, bulk_driver,
    beside_driver, overlap_driver, load_driver;

/* A call with the timeout and the token that were asked for. Exits if out of memory. */
shunt_call *trial_call_new(const struct trial *trial, shunt_channel *channel);

/* The options of every channel that is measured. They borrow from the trial. */
shunt_channel_options trial_channel_options(const struct trial *trial);

/*
 * Connects, warms up, calls `when_ready` even after a failure, and measures. Every failure ends up
 * among the outcome's errors.
 */
void trial_run(struct trial *trial, void (*when_ready)(void *arg), void *arg);

#endif
