/* A job is one kind of work on one link: when its calls are due, and what they send and expect. */
#ifndef SOAK_PEERS_JOB_H
#define SOAK_PEERS_JOB_H

#include "soak/peers/peer.h"

struct job {
    enum link link;
    enum work work;
    bool is_running, is_used;
    unsigned round;
    shunt_time started_at, due_at;
    uint64_t random, seed, length, received;
};

enum turn {
    TURN_NOT_YET,
    TURN_TO_CALL,
    TURN_TO_REST, /* let go of the last reply, whose size is a matter of chance */
    TURN_TO_LEAVE
};

/* Call it once for each job. */
struct job *job_open(enum link link, enum work work);
size_t job_size_max(const struct job *job);

enum turn job_poll(struct job *job);
/* Blocks until the turn is another than TURN_NOT_YET. */
enum turn job_wait(struct job *job);

/* Draws the next call, and returns how many messages it has. */
uint64_t job_begin(struct job *job);
uint64_t job_seed(const struct job *job, uint64_t index);
size_t job_size(const struct job *job, uint64_t index);
/* Checks the call's next reply. */
void job_receive(struct job *job, uint64_t seed, const void *data, size_t size);
void job_end(struct job *job, shunt_status status, const char *error);

#endif
