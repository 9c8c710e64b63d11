#include "wireup/pid_namespace.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* How many namespaces number the process, from that of /proc down to its own. 0 if unknown. */
static unsigned read_depth(const char *path)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t capacity = 0;
    unsigned depth = 0;

    if (!file)
        return 0;
    while (depth == 0 && getline(&line, &capacity, file) > 0)
        if (strncmp(line, "NSpid:", 6) == 0)
            for (char *at = line + 6; strtol(at, &at, 10) > 0;)
                depth++;
    free(line);
    fclose(file);
    return depth;
}

static unsigned depth_by_pid(pid_t pid)
{
    char path[48];

    snprintf(path, sizeof path, "/proc/%d/status", (int)pid);
    return read_depth(path);
}

/* For when /proc is an outer namespace's, where the same number is another process. */
static unsigned depth_by_pidfd(pid_t pid)
{
    int fd = (int)syscall(SYS_pidfd_open, pid, 0);
    char path[48];

    if (fd < 0)
        return 0;
    snprintf(path, sizeof path, "/proc/thread-self/fdinfo/%d", fd);

    unsigned depth = read_depth(path);
    close(fd);
    return depth;
}

/* A process sees the pids of its own namespace and of those below it, so equal depth settles it. */
static shunt_match match(pid_t pid)
{
    if (pid == 0)
        return SHUNT_MATCH_DIFFERENT;
    if (pid == getpid())
        return SHUNT_MATCH_SAME;

    unsigned own = read_depth("/proc/thread-self/status");
    unsigned theirs = own == 1 ? depth_by_pid(pid) : depth_by_pidfd(pid);
    if (own == 0 || theirs == 0)
        return SHUNT_MATCH_UNKNOWN;
    return theirs == own ? SHUNT_MATCH_SAME : SHUNT_MATCH_DIFFERENT;
}

void pid_namespace_verify(shunt_peer *peer, const shunt_lane *lane)
{
    if (lane->has_peer_uid && peer->pid_namespace != SHUNT_MATCH_DIFFERENT)
        peer->pid_namespace = match((pid_t)lane->peer_pid);
}
