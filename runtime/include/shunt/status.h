/* How Shunt reports failure: a status code, and a sentence that names the cause. */
#ifndef SHUNT_STATUS_H
#define SHUNT_STATUS_H

#include <shunt/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/** 0 to 16 are gRPC's codes, with gRPC's numbers. Only those end a call or cross the wire. */
typedef enum shunt_status {
    SHUNT_OK = 0,
    SHUNT_CANCELLED = 1,
    SHUNT_UNKNOWN = 2,
    SHUNT_INVALID_ARGUMENT = 3,
    SHUNT_DEADLINE_EXCEEDED = 4,
    SHUNT_NOT_FOUND = 5,
    SHUNT_ALREADY_EXISTS = 6,
    SHUNT_PERMISSION_DENIED = 7,
    SHUNT_RESOURCE_EXHAUSTED = 8,
    SHUNT_FAILED_PRECONDITION = 9,
    SHUNT_ABORTED = 10,
    SHUNT_OUT_OF_RANGE = 11,
    SHUNT_UNIMPLEMENTED = 12,
    SHUNT_INTERNAL = 13,
    SHUNT_UNAVAILABLE = 14,
    SHUNT_DATA_LOSS = 15,
    SHUNT_UNAUTHENTICATED = 16,

    /** A stream's message was not taken, because the reader is behind; or a wait has timed out. */
    SHUNT_WOULD_BLOCK = 64,
    /** A stream is over, or no call is left to wait for, and nothing went wrong. */
    SHUNT_END_OF_STREAM = 65,
} shunt_status;

/** The code's name without its prefix, such as "UNAVAILABLE". Static, never NULL. */
SHUNT_API const char *shunt_status_name(shunt_status status);

/**
 * The reason for the last failure of a Shunt function on this thread. Never NULL. The text stays
 * until the thread next calls into Shunt.
 */
SHUNT_API const char *shunt_last_error(void);

/**
 * Sets this thread's last error and returns `status`. An interceptor or a hook returns this to
 * refuse. The arguments may include shunt_last_error() itself. Text past 1023 bytes is cut.
 */
SHUNT_API shunt_status shunt_error(shunt_status status, const char *format, ...) SHUNT_PRINTF(2, 3);

#ifdef __cplusplus
}
#endif
#endif
