/* The calling thread's last error. shunt_error() sets it. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <shunt/status.h>

enum { ERROR_TEXT_MAX = 1024 }; /* with the NUL */

shunt_status error_no_memory(void);

/* strerror(), safe on any thread. */
const char *errno_text(int number);

/* The status that describes a failed system call best. */
shunt_status errno_status(int number);

#endif
