/* Starts the examples as a user would, and reads what they print. */
#ifndef TESTS_PROCESSES_H
#define TESTS_PROCESSES_H

#include <stdio.h>
#include <sys/types.h>

#include "support/harness.h"

#define ARGUMENTS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define START(...) start("/dev/null", ARGUMENTS(__VA_ARGS__))
#define RUN(status, ...) finish(START(__VA_ARGS__), status)

struct process {
    pid_t pid;
    FILE *output; /* stdout and stderr together */
};

struct server {
    struct process process;
    const char *listening; /* as it printed it */
    const char *address;   /* demands the variant's lane */
};

/* The text lasts as long as the test. */
const char *text(const char *format, ...) SHUNT_PRINTF(1, 2);

/* `input` is the path of its stdin, and the first argument names an example's program. */
struct process start(const char *input, const char *const *arguments);

/* Checks the exit status, or 128 plus the signal, and gives the rest of the output. */
const char *finish(struct process process, int want);

/*
 * Reads on to a line that holds `part`, and gives what follows that. The harness bounds the wait.
 */
const char *await(struct process process, const char *part);

const char *on_lane(const char *address);

struct server await_listening(struct process process);
struct server serve_at(const char *program, const char *address);
struct server serve(const char *program);
void stop(struct server server, int signal);

#endif
