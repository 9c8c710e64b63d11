/* The SHUNT_* environment variables and the transports, for programs that show them. */
#ifndef SHUNT_SETTINGS_H
#define SHUNT_SETTINGS_H

#include <shunt/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Shunt owns it, and may add members at the end. */
typedef struct shunt_setting {
    const char *name;          /**< "SHUNT_LOG" */
    const char *default_value; /**< as it would be written in the environment */
    const char *description;
} shunt_setting;

/** The setting at `index`, or NULL past the last. Any thread. */
SHUNT_API const shunt_setting *shunt_setting_at(size_t index);

/**
 * Checks the environment as the creation of a worker, channel or server does: INVALID_ARGUMENT for
 * a bad value, or a setting for protection that is empty or misspelt; and one warning in the log
 * for each other unknown SHUNT_* name.
 */
SHUNT_API shunt_status shunt_settings_check(void);

/**
 * Stores what the environment, or else the default, gives the setting `name`: a count, bytes or
 * nanoseconds, or -1 for "auto". NOT_FOUND if no setting of that name is a number, and
 * INVALID_ARGUMENT for a bad value; `*value` is then unchanged. Any thread.
 */
SHUNT_API shunt_status shunt_setting_number(const char *name, int64_t *value);

/**
 * Shunt may add members. The texts last until the callback returns, and have no control characters.
 */
typedef struct shunt_fact {
    const char *transport;
    /**
     * A transport's last fact is "usable", or "unusable" with the reason. Others, such as "port",
     * are its own.
     */
    const char *topic;
    const char *subject; /**< such as "mlx5_0:1", or empty */
    const char *text;
} shunt_fact;

/**
 * Tries every transport and plugin, and passes what it learns to `fn`. It opens devices, and starts
 * the CUDA driver if there is one. Fails as shunt_worker_new() does, or at the end if a setting
 * or a credential would make every channel or server fail.
 */
SHUNT_API shunt_status shunt_inspect(void (*fn)(const shunt_fact *fact, void *arg), void *arg);

/** The library's version, such as "0.2.0". */
SHUNT_API const char *shunt_version(void);

#ifdef __cplusplus
}
#endif
#endif
