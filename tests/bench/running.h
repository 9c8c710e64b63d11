/* Runs shunt-bench as a user does, and reads its JSON. */
#ifndef TESTS_BENCH_RUNNING_H
#define TESTS_BENCH_RUNNING_H

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/harness.h"
#include "support/namespaces.h"
#include "support/text.h"

#define BENCH "'" BUILD_FOLDER "/bin/shunt-bench'"

static char output[16000], address[100];

static inline FILE *start_command(const char *server_command, pid_t *pid)
{
    char command[600], line[100];

    snprintf(command, sizeof command, "echo $$; exec %s", server_command);

    FILE *pipe = popen(command, "re");
    CHECK(pipe && fgets(line, sizeof line, pipe));
    *pid = (pid_t)strtol(line, NULL, 10);
    CHECK_EQUAL(fscanf(pipe, "listening on %99s", address), 1);
    return pipe;
}

static inline FILE *start_serving(const char *options, pid_t *pid)
{
    char command[500];

    snprintf(command, sizeof command, BENCH " serve 127.0.0.1:0 %s", options);
    return start_command(command, pid);
}

static inline void stop_serving(FILE *serving, pid_t pid)
{
    kill(pid, SIGTERM);
    CHECK_EQUAL(pclose(serving), 0);
}

static inline size_t count_of(const char *text)
{
    return count_in(output, text);
}

static inline double member_in_row(size_t row, const char *name)
{
    const char *at = output;
    char key[40];

    snprintf(key, sizeof key, "\"%s\": ", name);
    for (size_t i = 0; i <= row; i++) {
        CHECK_CONTAINS(at, key);
        at = strstr(at, key) + strlen(key);
    }
    return strtod(at, NULL);
}

static inline double member(const char *name)
{
    return member_in_row(0, name);
}

#endif
