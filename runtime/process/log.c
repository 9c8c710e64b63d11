#include "process/log.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/text.h"
#include "process/fork.h"
#include "process/unwind.h"

enum {
    LEVEL_UNSET = -1,
    LOG_LINE_MAX = 2048
};

static atomic_int chosen_level = LEVEL_UNSET;
static atomic_int default_level = SHUNT_LOG_WARN;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static shunt_log_fn handler;
static void *handler_arg;

static void reset_lock(void)
{
    pthread_mutex_init(&lock, NULL);
}

/* A fork does not wait for ever for a handler, or for a stderr that nobody drains. */
__attribute__((constructor(101))) static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, reset_lock);
}

static void lock_log(void)
{
    fork_block();
    pthread_mutex_lock(&lock);
}

static void unlock_log(void)
{
    pthread_mutex_unlock(&lock);
    fork_unblock();
}

void shunt_log_set_level(shunt_log_level level)
{
    chosen_level = (int)level;
}

void log_set_default_level(shunt_log_level level)
{
    default_level = (int)level;
}

shunt_log_level log_level(void)
{
    int chosen = chosen_level, level = chosen == LEVEL_UNSET ? default_level : chosen;

    return level < SHUNT_LOG_OFF     ? SHUNT_LOG_OFF
           : level > SHUNT_LOG_DEBUG ? SHUNT_LOG_DEBUG
                                     : (shunt_log_level)level;
}

void shunt_log_set_handler(shunt_log_fn fn, void *arg)
{
    lock_log();
    handler = fn;
    handler_arg = arg;
    unlock_log();
}

/*
 * stderr may be a pipe that nobody reads any more, or a file at its size limit. The signal that the
 * write then raises is taken back, unless the program had one pending already.
 */
void log_to_stderr(shunt_log_level level, const char *text)
{
    static const char *const names[] = {"", "error", "warning", "info", "debug"};
    sigset_t signals, previous, pending;

    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, &previous);
    sigpending(&pending);
    if (fprintf(stderr, "shunt: %s: %s\n", names[level], text) < 0) {
        if (sigismember(&pending, SIGPIPE))
            sigdelset(&signals, SIGPIPE);
        if (sigismember(&pending, SIGXFSZ))
            sigdelset(&signals, SIGXFSZ);
        sigtimedwait(&signals, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

/* A line that the handler itself causes goes to stderr, since the lock is held. */
static void write_line(shunt_log_level level, const char *text)
{
    static _Thread_local bool is_in_handler;

    if (is_in_handler) {
        log_to_stderr(level, text);
        return;
    }
    lock_log();
    is_in_handler = true;
    if (handler)
        handler(level, text, handler_arg);
    else
        log_to_stderr(level, text);
    exception_barrier();
    is_in_handler = false;
    unlock_log();
}

void log_line(shunt_log_level level, const char *format, ...)
{
    int saved_errno = errno, cancel_state;
    char raw[LOG_LINE_MAX], text[LOG_LINE_MAX];
    va_list args;

    if (level < SHUNT_LOG_ERROR || level > log_level())
        return;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    text_escape(text, sizeof text, raw, strlen(raw));

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state); /* or the lock would stay held */
    write_line(level, text);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}
