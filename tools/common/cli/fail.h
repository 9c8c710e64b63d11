/*
 * How the verbs that call a server end when something goes wrong: in words, and in JSON if asked.
 */
#ifndef SHUNT_TOOL_FAIL_H
#define SHUNT_TOOL_FAIL_H

#include "common/cli/exits.h"
#include "common/cli/output.h"

void fail_with_json_too(void);

/* The error will be a member of this object, beside what it has by then. */
void fail_within(json_object *document);

/* For a failure that has a status of its own. */
_Noreturn void fail_with_status(int exit_status, shunt_status status, const char *why);

/*
 * For a call that has failed. In JSON the server is apart, so that a handler's text is unchanged.
 */
_Noreturn void fail_with_call(const shunt_call *call, shunt_status status);

/*
 * Like fail_with_status(), but it waits for no other thread, and leaves out what a full pipe would
 * hold up.
 */
_Noreturn void fail_at_once(int exit_status, shunt_status status, const char *why);

/* The command's result is out, so fail_at_once() says nothing and ends with this status. */
void settle_exit_status(int exit_status);

/* Like errx() and err(). In JSON, EXIT_USAGE is INVALID_ARGUMENT and the rest is UNKNOWN. */
_Noreturn void fail(int exit_status, const char *format, ...) SHUNT_PRINTF(2, 3);
_Noreturn void fail_with_errno(int exit_status, const char *what, const char *path);

#endif
