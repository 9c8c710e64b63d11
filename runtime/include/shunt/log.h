/* The log: what Shunt chose, what it fell back from, and which peers it dropped. */
#ifndef SHUNT_LOG_H
#define SHUNT_LOG_H

#include <shunt/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum shunt_log_level {
    SHUNT_LOG_OFF = 0,
    SHUNT_LOG_ERROR = 1,
    SHUNT_LOG_WARN = 2,
    SHUNT_LOG_INFO = 3,
    SHUNT_LOG_DEBUG = 4,
} shunt_log_level;

/**
 * Receives one line, on whichever thread logged it. `text` is valid UTF-8 without control
 * characters, whatever a peer sent, and lives until the function returns. It runs amid Shunt's own
 * work, so it must not use the worker, channel or server that is logging. A line that it causes
 * itself goes to stderr.
 */
typedef void (*shunt_log_fn)(shunt_log_level level, const char *text, void *arg);

/** Lines up to `level` are logged. Overrides SHUNT_LOG, whose default is `warn`. Any thread. */
SHUNT_API void shunt_log_set_level(shunt_log_level level);

/**
 * Sends the log to `fn`, or with NULL to stderr, which is the default. Calls of `fn` never overlap,
 * and the previous function is not called once this has returned. Any thread.
 */
SHUNT_API void shunt_log_set_handler(shunt_log_fn fn, void *arg);

#ifdef __cplusplus
}
#endif
#endif
