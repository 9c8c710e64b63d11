/* Exit statuses, beside EXIT_SUCCESS and EXIT_FAILURE. */
#ifndef SHUNT_TOOL_EXITS_H
#define SHUNT_TOOL_EXITS_H

enum {
    EXIT_USAGE = 2,
    EXIT_UNREACHABLE = 3,
    EXIT_STATUS_BASE = 64, /* plus the status of a call that failed */
};

#endif
