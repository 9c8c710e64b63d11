/* The calling thread's last error. shunt_error() sets it. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <shunt/status.h>

enum {
    ERROR_TEXT_MAX = 1024 /* with the NUL */
};

shunt_status error_no_memory(void);

/* strerror(), safe on any thread. */
const char *errno_text(int number);

/* Sets the last error to the text and errno `number`'s meaning; returns the status that fits. */
shunt_status error_system(int number, const char *format, ...) SHUNT_PRINTF(2, 3);

#endif
