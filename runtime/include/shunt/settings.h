/* The SHUNT_* environment variables, for programs that show them. */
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
 * a bad value, and one warning in the log for each unknown SHUNT_* name.
 */
SHUNT_API shunt_status shunt_settings_check(void);

/** The library's version, such as "0.1.0". */
SHUNT_API const char *shunt_version(void);

#ifdef __cplusplus
}
#endif
#endif
