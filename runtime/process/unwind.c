#include "process/unwind.h"

#include <unwind.h>

#include "process/log.h"

_Unwind_Reason_Code barrier_personality(int version, _Unwind_Action actions, uint64_t language,
                                        struct _Unwind_Exception *exception,
                                        struct _Unwind_Context *context);

/*
 * pthread_exit() and pthread_cancel() unwind by force, which must go on. Both messages bypass the
 * log's handler, since that may be what is being unwound.
 */
__attribute__((used)) _Unwind_Reason_Code barrier_personality(int version, _Unwind_Action actions,
                                                              uint64_t language,
                                                              struct _Unwind_Exception *exception,
                                                              struct _Unwind_Context *context)
{
    static _Thread_local bool has_reported_end;

    (void)version, (void)language, (void)exception, (void)context;
    if (actions & _UA_SEARCH_PHASE) {
        log_to_stderr(SHUNT_LOG_ERROR, "an exception left a handler or a callback, which ends the "
                                       "process; catch it there, and fail the call with a status");
        return _URC_FATAL_PHASE1_ERROR;
    }
    if (!has_reported_end)
        log_to_stderr(SHUNT_LOG_ERROR,
                      "a thread was cancelled or called pthread_exit() inside Shunt, so its worker "
                      "serves nobody any more; use shunt_server_stop() or shunt_call_cancel()");
    has_reported_end = true;
    return _URC_CONTINUE_UNWIND;
}
