#ifndef BASE_LOG_H
#define BASE_LOG_H

#include <shunt/log.h>

/* Logs one line, escaped by text_escape(). Keeps errno and the last error. Any thread. */
void log_line(shunt_log_level level, const char *format, ...) SHUNT_PRINTF(2, 3);

/* The level from SHUNT_LOG, which holds unless the program has set one. */
void log_set_default_level(shunt_log_level level);

#endif
