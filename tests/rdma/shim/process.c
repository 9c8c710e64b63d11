/* The shim's state in one process: its counts, its records and its lock. */
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "internal.h"

enum {
    PROCESSES = 4096, /* those whose ids are this far apart share a place */
    BUCKETS = 1021
};

struct shim *self;

static struct shim *processes;
static void *verbs_library, *cm_library;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, record) records[BUCKETS];

void breach(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("verbs shim: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    va_end(arguments);
    abort();
}

void *refuse(int error)
{
    errno = error;
    return NULL;
}

void *zeroed(size_t size)
{
    void *memory = calloc(1, size);

    if (!memory)
        breach("out of memory");
    return memory;
}

void lock(void)
{
    pthread_mutex_lock(&mutex);
}

void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

void *record_new(const void *key, size_t size)
{
    struct record *record = zeroed(size);

    record->key = key;
    lock();
    LIST_INSERT_HEAD(&records[(uintptr_t)key % BUCKETS], record, link);
    unlock();
    return record;
}

void *record_find(const void *key)
{
    struct record *record;

    lock();
    LIST_FOREACH (record, &records[(uintptr_t)key % BUCKETS], link)
        if (record->key == key)
            break;
    unlock();
    return record;
}

void record_unlist(struct record *record)
{
    lock();
    LIST_REMOVE(record, link);
    unlock();
}

void *real_function(const char *name)
{
    void *function = dlsym(strncmp(name, "rdma_", 5) == 0 ? cm_library : verbs_library, name);

    if (!function)
        breach("%s", dlerror());
    return function;
}

struct shim *shim_of(pid_t pid)
{
    return pid ? &processes[pid % PROCESSES] : self;
}

static void begin_child(void)
{
    struct shim fresh = {.settings = self->settings};

    self = shim_of(getpid());
    memcpy(self, &fresh, sizeof fresh);
    unlock();
}

__attribute__((constructor)) static void begin(void)
{
    const char *name = getenv("VERBS_SHIM");

    verbs_library = dlopen("libibverbs.so.1", RTLD_NOW);
    cm_library = dlopen("librdmacm.so.1", RTLD_NOW);
    processes = mmap(NULL, PROCESSES * sizeof *processes, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!verbs_library || !cm_library || processes == MAP_FAILED)
        breach("cannot load libibverbs and librdmacm, or map its counts");
    self = shim_of(getpid());
    self->settings.ece_options = SHIM_ECE_OPTIONS;
    shim_use(name ? name : "rxe");
    pthread_atfork(lock, unlock, begin_child);
}

EXPORTED int sched_yield(void)
{
    if (self)
        self->counts.yields++;
    return (int)syscall(SYS_sched_yield);
}
