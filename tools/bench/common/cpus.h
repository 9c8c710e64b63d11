/* The CPUs that the process was started with. */
#ifndef BENCH_CPUS_H
#define BENCH_CPUS_H

/* Before any thread is pinned. Returns how many there are. */
unsigned cpus_note(void);

/* The one that comes `steps` places after `cpu`, going round. The first comes after -1. */
int cpu_after(int cpu, unsigned steps);

/* Pins this thread, or exits. */
void pin_to_cpu(int cpu);

#endif
