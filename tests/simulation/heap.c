#include "simulation/heap.h"

#include <errno.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

/* mk/simulation.mk has the linker send calls of NAME to __wrap_NAME. */
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__wrap_realloc(void *memory, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);
void *__wrap_aligned_alloc(size_t alignment, size_t size);
char *__real_strdup(const char *text);
char *__wrap_strdup(const char *text);
int __wrap_asprintf(char **text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void __real_free(void *memory);
void __wrap_free(void *memory);
void *__real_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset);
void *__wrap_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset);
int __real_munmap(void *at, size_t size);
int __wrap_munmap(void *at, size_t size);

/* What _FORTIFY_SOURCE makes of asprintf(). */
int __wrap___asprintf_chk(char **text, int level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

struct heap the_heap;

static bool fails(void)
{
    if (the_heap.is_exempt || the_heap.countdown == 0 || --the_heap.countdown > 0)
        return false;
    the_heap.countdown = the_heap.stays_empty;
    the_heap.failures++;
    errno = ENOMEM;
    return true;
}

static void *counted(void *memory)
{
    the_heap.blocks += memory != NULL;
    return memory;
}

/* A misaligned bulk value is copied, so a block's alignment must not vary from run to run. */
void *__wrap_malloc(size_t size)
{
    return fails() ? NULL : counted(memalign(64, size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    void *memory = __wrap_malloc(count * size);

    return memory ? memset(memory, 0, count * size) : NULL;
}

void *__wrap_realloc(void *memory, size_t size)
{
    if (!memory)
        return __wrap_malloc(size);
    return fails() ? NULL : __real_realloc(memory, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    return fails() ? NULL : counted(__real_aligned_alloc(alignment, size));
}

char *__wrap_strdup(const char *text)
{
    return fails() ? NULL : counted(__real_strdup(text));
}

__attribute__((format(printf, 2, 0))) static int print(char **text, const char *format,
                                                       va_list args)
{
    int length = fails() ? -1 : vasprintf(text, format, args);

    the_heap.blocks += length >= 0;
    return length;
}

int __wrap_asprintf(char **text, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int length = print(text, format, args);
    va_end(args);
    return length;
}

int __wrap___asprintf_chk(char **text, int level, const char *format, ...)
{
    va_list args;

    (void)level;
    va_start(args, format);
    int length = print(text, format, args);
    va_end(args);
    return length;
}

void __wrap_free(void *memory)
{
    the_heap.blocks -= memory != NULL;
    __real_free(memory);
}

void *__wrap_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    void *pages = fails() ? MAP_FAILED : __real_mmap(at, size, protection, flags, fd, offset);

    the_heap.mappings += pages != MAP_FAILED;
    return pages;
}

int __wrap_munmap(void *at, size_t size)
{
    int result = __real_munmap(at, size);

    the_heap.mappings -= result == 0;
    return result;
}
