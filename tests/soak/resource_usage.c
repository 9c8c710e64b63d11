#include "soak/resource_usage.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/harness.h"

static long count_descriptors(pid_t pid)
{
    char path[64];
    long count = 0;

    snprintf(path, sizeof path, "/proc/%d/fd", (int)pid);

    DIR *folder = opendir(path);
    CHECK(folder);
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

static void count_mappings(pid_t pid, struct resource_usage *usage)
{
    char path[64], line[512];

    snprintf(path, sizeof path, "/proc/%d/smaps", (int)pid);

    FILE *file = fopen(path, "re");
    CHECK(file);
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, "Rss:", 4) != 0)
            continue;
        usage->of[MAPPINGS]++;
        usage->of[RESIDENT_KIB] += strtol(line + 4, NULL, 10);
    }
    fclose(file);
}

struct resource_usage resource_usage_read(pid_t pid, const struct process_state *process)
{
    struct resource_usage usage = {0};

    usage.of[DESCRIPTORS] = count_descriptors(pid);
    usage.of[HEAP_KIB] = (long)(process->heap >> 10);
    count_mappings(pid, &usage);
    return usage;
}
