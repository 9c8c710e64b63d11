/*
 * --timeout. Calls end at the deadline by themselves. Whatever else the command waits for, such as
 * a name server or standard input, a thread ends the program a moment later.
 */
#ifndef SHUNT_TOOL_DEADLINE_H
#define SHUNT_TOOL_DEADLINE_H

#include <shunt/shunt.h>

/* Takes the option's value. The time runs from here. */
void deadline_set(const char *seconds);

/* An instant of shunt_now(), or SHUNT_FOREVER without the option. */
shunt_time deadline_get(void);

/*
 * Watches the deadline, if there is one. Should it pass before the next call, the error says that
 * the command was `doing` something to `what`. Both last as long as the program.
 */
void deadline_watch(int exit_status, const char *doing, const char *what);

/* Ends the program with that error, if the deadline has passed. */
void deadline_check(void);

#endif
