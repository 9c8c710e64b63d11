#include "bare.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

void pin(const char *cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(strtoul(cpu, NULL, 10), &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        err(EXIT_FAILURE, "cannot pin to CPU %s", cpu);
}

double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void connect_over_loopback(int *server, int *client)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), yes = 1;

    *client = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, length) != 0 || listen(listener, 1) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &length) != 0 ||
        connect(*client, (struct sockaddr *)&address, length) != 0)
        err(EXIT_FAILURE, "cannot connect over loopback");
    *server = accept(listener, NULL, NULL);
    setsockopt(*server, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    setsockopt(*client, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
}
