#include "simulation/watcher.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/harness.h"

enum {
    SECONDS_PER_TRIAL = 30
};

static uint64_t *trial; /* shared */

void begin_trial(uint64_t number)
{
    *trial = number;
    alarm(SECONDS_PER_TRIAL);
}

bool watch_trials(void (*run)(void), uint64_t *last_trial)
{
    int status = 0;

    trial = mmap(NULL, sizeof *trial, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(trial != MAP_FAILED);
    alarm(0);

    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        begin_trial(0);
        run();
        exit(EXIT_SUCCESS);
    }
    CHECK(pid > 0 && waitpid(pid, &status, 0) == pid);
    if (WIFSIGNALED(status))
        printf("      %s\n", WTERMSIG(status) == SIGALRM ? "hung" : strsignal(WTERMSIG(status)));
    *last_trial = *trial;
    return status == 0;
}
