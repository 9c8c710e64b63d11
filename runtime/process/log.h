#ifndef PROCESS_LOG_H
#define PROCESS_LOG_H

#include <shunt/log.h>

/* Logs one line, escaped by text_escape(). Keeps errno and the last error. Any thread. */
void log_line(shunt_log_level level, const char *format, ...) SHUNT_PRINTF(2, 3);

/* Writes a line to stderr, whatever the level and the handler. Raises no signal. */
void log_to_stderr(shunt_log_level level, const char *text);

/* The level that holds. */
shunt_log_level log_level(void);

/* The level from SHUNT_LOG, which holds unless the program has set one. */
void log_set_default_level(shunt_log_level level);

#endif
