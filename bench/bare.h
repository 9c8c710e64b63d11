/* What the floors share: pinning, the clock and a loopback connection. These exit on failure. */
#ifndef BENCH_BARE_H
#define BENCH_BARE_H

void pin(const char *cpu);

/* In seconds. */
double now(void);

void connect_over_loopback(int *server, int *client);

#endif
