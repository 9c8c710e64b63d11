/* All that depends on the processor. */
#ifndef BASE_CPU_H
#define BASE_CPU_H

#include <pthread.h>
#include <stdatomic.h>

#include <shunt/types.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Shunt copies its little-endian frames straight from and to structs"
#endif

/*
 * cpu_relax()        a polite pause in a spin loop
 * cpu_ticks()        a counter that is far cheaper to read than the clock
 * cpu_ticks_per_us() its rough rate: within a factor of CPU_TICK_ERROR
 * cpu_thread()       a value that no other live thread has
 * cpu_add()          adds to a number that no other thread writes, though they may read it
 */
enum {
    CPU_TICK_ERROR = 2
};

#if defined(__x86_64__)

static inline void cpu_relax(void)
{
    __builtin_ia32_pause();
}

static inline uint64_t cpu_ticks(void)
{
    return __builtin_ia32_rdtsc();
}

static inline uint64_t cpu_ticks_per_us(void)
{
    return 2048;
}

static inline uintptr_t cpu_thread(void)
{
    uintptr_t self;
    __asm__("mov %%fs:0, %0" : "=r"(self));
    return self;
}

#elif defined(__aarch64__)

static inline void cpu_relax(void)
{
    __asm__ volatile("yield");
}

static inline uint64_t cpu_ticks(void)
{
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
}

static inline uint64_t cpu_ticks_per_us(void)
{
    uint64_t hertz;
    __asm__("mrs %0, cntfrq_el0" : "=r"(hertz));
    return (hertz >> 20) | 1;
}

static inline uintptr_t cpu_thread(void)
{
    return (uintptr_t)__builtin_thread_pointer();
}

#else

static inline void cpu_relax(void)
{
}

static inline uint64_t cpu_ticks(void)
{
    return (uint64_t)shunt_now();
}

static inline uint64_t cpu_ticks_per_us(void)
{
    return 1000;
}

static inline uintptr_t cpu_thread(void)
{
    return (uintptr_t)pthread_self();
}

#endif

static inline void cpu_add(_Atomic uint64_t *number, uint64_t more)
{
#if defined(__x86_64__) /* compilers make three instructions of the other form */
    __asm__("addq %1, %0" : "+m"(*number) : "er"(more) : "cc");
#else
    atomic_store_explicit(number, atomic_load_explicit(number, memory_order_relaxed) + more,
                          memory_order_relaxed);
#endif
}

#endif
